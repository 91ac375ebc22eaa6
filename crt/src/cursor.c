#include "cursor.h"

uint8_t *mr_take(mr_cursor *cursor, uint64_t size) {
  if (size > cursor->left) cursor->failed = true;
  if (cursor->failed) return NULL;
  uint8_t *start = cursor->next;
  cursor->next += (size_t)size;
  cursor->left -= (size_t)size;
  return start;
}

uint64_t mr_take_number(mr_cursor *cursor, size_t size) {
  uint64_t number = 0;
  const uint8_t *bytes = mr_take(cursor, size);
  if (bytes) memcpy(&number, bytes, size);
  return number;
}
