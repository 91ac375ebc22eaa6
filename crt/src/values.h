/* The arguments of a request. */
#ifndef MICRORIG_VALUES_H
#define MICRORIG_VALUES_H

#include "cursor.h"

typedef struct {
  TVMValue *args;
  int *codes;
  int count;
} mr_values;

/* A handle or an address. One too wide for this machine fails the cursor. */
uintptr_t mr_take_address(mr_cursor *cursor);

/* Reads a tensor, adding its offset to its address. The shape is left where it is in the packet,
 * unaligned, and returned. */
uint8_t *mr_take_tensor(mr_cursor *cursor, DLTensor *tensor);

/* Decodes the rest of the packet, partly in place. The arrays go in the `spare` bytes after it
 * when they fit, and otherwise in workspace. */
int mr_take_values(mr_cursor *cursor, size_t spare, mr_values *values);

/* Checks every address and handle, before a function may see them. */
int mr_check_values(const mr_values *values);

int mr_malformed(void);

#endif
