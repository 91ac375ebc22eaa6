/* The port's heap. Each block says what it is for, so an address from the wire can be checked. */
#ifndef MICRORIG_HEAP_H
#define MICRORIG_HEAP_H

#include "base.h"

/* LLVM's kernels assume 64 on a host. Helium's widest access is 16. */
#define MR_ALIGNMENT (sizeof(void *) > 4 ? 64u : 16u)

typedef enum {
  MR_FREE,
  MR_HOST_DATA,     /* The host allocated it, and may copy to it and free it. */
  MR_EXECUTOR_DATA, /* The host may copy to it. */
  MR_WORKSPACE,     /* A kernel's; it lasts no longer than the request. */
  MR_OBJECT,        /* Begins with an mr_object. */
  MR_LINKED_PARAM,  /* Holds the address of a constant that the host was given. */
  MR_PRIVATE
} mr_use;

typedef struct {
  size_t span;    /* Bytes from this header to the next. */
  size_t size;    /* Bytes that were asked for. */
  uint16_t owner; /* The object that it is freed with, or 0. */
  uint8_t use;
} mr_block;

void mr_heap_reset(void);
/* Returns NULL, with the error set, when there is no room. */
void *mr_allocate(uint64_t size, mr_use use, uint16_t owner);
/* Returns -1, with the error set, unless `memory` starts a block of this use. */
int mr_free(void *memory, mr_use use);
void mr_free_workspace(void);
void mr_free_owned(uint16_t owner);
size_t mr_free_bytes(void);

/* Walks the blocks: pass NULL for the first; NULL comes after the last. */
mr_block *mr_next_block(mr_block *block);
static inline void *mr_block_data(mr_block *block) { return (uint8_t *)block + MR_ALIGNMENT; }

#endif
