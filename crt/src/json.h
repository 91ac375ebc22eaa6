/* Finds values in NUL-terminated JSON without building anything. A value is a pointer to its
 * first character. NULL means "absent or malformed", and every function passes it on. */
#ifndef MICRORIG_JSON_H
#define MICRORIG_JSON_H

#include "base.h"

const char *mr_json_root(const char *text);
const char *mr_json_member(const char *object, const char *key);
const char *mr_json_first(const char *array);
const char *mr_json_next(const char *element);
size_t mr_json_count(const char *array);

/* Reads the digits at `*text`, and moves past them. False without any, or on overflow. */
bool mr_read_digits(const char **text, size_t *number);
/* Whether the value is a whole number below `limit`. */
bool mr_json_index(const char *value, size_t limit, size_t *number);
bool mr_json_equals(const char *value, const char *text);
/* Room that the string needs with its NUL, or 0 if the value is not a string. */
size_t mr_json_string_bytes(const char *value);
void mr_json_copy_string(const char *value, char *destination);

#endif
