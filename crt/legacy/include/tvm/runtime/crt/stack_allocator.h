/* The workspace of an AOT model that runs without a host: last allocated, first freed. */
#ifndef MICRORIG_LEGACY_STACK_ALLOCATOR_H
#define MICRORIG_LEGACY_STACK_ALLOCATOR_H

#include <tvm/runtime/crt/platform.h>

#include "crt_config.h"

#ifndef TVM_RUNTIME_ALLOC_ALIGNMENT_BYTES
#define TVM_RUNTIME_ALLOC_ALIGNMENT_BYTES 16
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  uint8_t *next_alloc, *workspace;
  size_t workspace_size;
} tvm_workspace_t;

tvm_crt_error_t StackMemoryManager_Init(tvm_workspace_t *stack, uint8_t *pool, size_t pool_bytes);
tvm_crt_error_t StackMemoryManager_Allocate(tvm_workspace_t *stack, int32_t size, void **memory);
/* Also frees all that was allocated after `memory`. */
tvm_crt_error_t StackMemoryManager_Free(tvm_workspace_t *stack, void *memory);

#ifdef __cplusplus
}
#endif
#endif
