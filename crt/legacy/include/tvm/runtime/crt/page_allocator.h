/* An allocator for a port that has no other. */
#ifndef MICRORIG_LEGACY_PAGE_ALLOCATOR_H
#define MICRORIG_LEGACY_PAGE_ALLOCATOR_H

#include <stdlib.h>
#include <tvm/runtime/crt/platform.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MemoryManagerInterface {
  tvm_crt_error_t (*Allocate)(struct MemoryManagerInterface *self, size_t size, DLDevice device,
                              void **memory);
  tvm_crt_error_t (*Free)(struct MemoryManagerInterface *self, void *memory, DLDevice device);
  int vleak_size; /* Allocations that are not yet freed. */
} MemoryManagerInterface;

/* The manager lives in the pool, and takes one byte of it for each page. */
tvm_crt_error_t PageMemoryManagerCreate(MemoryManagerInterface **manager, uint8_t *pool,
                                        size_t pool_bytes, size_t page_shift);

#ifdef __cplusplus
}
#endif
#endif
