#include "json.h"

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

static const char *skip_space(const char *text) {
  while (text && is_space(*text)) text++;
  return text;
}

/* What follows `mark`, if the text starts with it. */
static const char *after(const char *text, char mark) {
  text = skip_space(text);
  return text && *text == mark ? skip_space(text + 1) : NULL;
}

static const char *skip_string(const char *text) {
  if (!text || *text != '"') return NULL;
  for (text++; *text != '"'; text++) {
    if (*text == '\\') text++;
    if (*text == '\0') return NULL;
  }
  return text + 1;
}

/* Counts brackets and does not recurse, so nesting costs no stack. */
static const char *skip_value(const char *text) {
  for (size_t depth = 0; text && *text != '\0';) {
    bool closes = *text == ']' || *text == '}';
    if (depth == 0 && (closes || *text == ',')) return text;
    depth += *text == '[' || *text == '{';
    depth -= closes;
    text = *text == '"' ? skip_string(text) : text + 1;
  }
  return NULL;
}

const char *mr_json_root(const char *text) { return skip_space(text); }

const char *mr_json_member(const char *object, const char *key) {
  for (const char *name = after(object, '{'); name;) {
    const char *value = after(skip_string(name), ':');
    if (mr_json_equals(name, key)) return value;
    name = mr_json_next(value);
  }
  return NULL;
}

const char *mr_json_first(const char *array) {
  const char *element = after(array, '[');
  return element && *element != ']' ? element : NULL;
}

const char *mr_json_next(const char *element) { return after(skip_value(element), ','); }

size_t mr_json_count(const char *array) {
  size_t count = 0;
  for (const char *element = mr_json_first(array); element; element = mr_json_next(element)) {
    count++;
  }
  return count;
}

bool mr_read_digits(const char **text, size_t *number) {
  const char *start = *text;
  for (*number = 0; **text >= '0' && **text <= '9'; ++*text) {
    if (*number >= SIZE_MAX / 10) return false;
    *number = *number * 10 + (size_t)(**text - '0');
  }
  return *text != start;
}

bool mr_json_index(const char *value, size_t limit, size_t *number) {
  if (!value || !mr_read_digits(&value, number)) return false;
  return *number < limit && skip_value(value) == skip_space(value);
}

bool mr_json_equals(const char *value, const char *text) {
  size_t length = strlen(text);
  return mr_json_string_bytes(value) == length + 1 && memcmp(value + 1, text, length) == 0;
}

size_t mr_json_string_bytes(const char *value) {
  const char *end = skip_string(value);
  return end ? (size_t)(end - value) - 1 : 0;
}

/* TVM's writer escapes only the quote, the backslash and these three. */
static char unescape(char c) { return c == 'n' ? '\n' : c == 'r' ? '\r' : c == 't' ? '\t' : c; }

void mr_json_copy_string(const char *value, char *destination) {
  for (value++; *value != '"'; value++) {
    *destination++ = *value == '\\' ? unescape(*++value) : *value;
  }
  *destination = '\0';
}
