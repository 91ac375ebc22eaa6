/* Assembles one request from pieces, in the packet buffer or, if it is too large, in the heap. */
#ifndef MICRORIG_INBOX_H
#define MICRORIG_INBOX_H

#include "rpc.h"

/* Forgets everything. Call it when the heap is reset. */
void mr_inbox_reset(void);

/* With `trusted`, the bytes cannot have been damaged, so a large copy goes straight to its
 * destination. */
void mr_inbox_add(const uint8_t *data, size_t size, bool trusted);
/* Keeps, or drops, what was added since the last mr_inbox_commit. */
void mr_inbox_commit(void);
void mr_inbox_roll_back(void);

/* Bytes that are certainly still to come; 0 when the request is whole. */
uint64_t mr_inbox_missing(void);
/* The request stays valid until the next mr_inbox_add. */
const mr_request *mr_inbox_take(void);

#endif
