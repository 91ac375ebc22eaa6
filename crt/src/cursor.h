/* Reads untrusted bytes. Past the end it yields zeros and remembers, so one check at the end
 * covers a run of reads. */
#ifndef MICRORIG_CURSOR_H
#define MICRORIG_CURSOR_H

#include "base.h"

typedef struct {
  uint8_t *next;
  size_t left;
  bool failed;
} mr_cursor;

/* Skips `size` bytes and returns where they start, or NULL. */
uint8_t *mr_take(mr_cursor *cursor, uint64_t size);
/* An unsigned number of up to 8 bytes. */
uint64_t mr_take_number(mr_cursor *cursor, size_t size);

#endif
