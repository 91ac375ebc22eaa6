#include <tvm/runtime/crt/stack_allocator.h>

static size_t padding(uintptr_t number) { return (0 - number) % TVM_RUNTIME_ALLOC_ALIGNMENT_BYTES; }

tvm_crt_error_t StackMemoryManager_Init(tvm_workspace_t *stack, uint8_t *pool, size_t pool_bytes) {
  size_t skipped = padding((uintptr_t)pool);
  if (skipped > pool_bytes) skipped = pool_bytes;
  *stack = (tvm_workspace_t){pool + skipped, pool + skipped, pool_bytes - skipped};
  return kTvmErrorNoError;
}

tvm_crt_error_t StackMemoryManager_Allocate(tvm_workspace_t *stack, int32_t size, void **memory) {
  size_t room = stack->workspace_size - (size_t)(stack->next_alloc - stack->workspace);
  if (size < 0 || (size_t)size > room) return kTvmErrorPlatformNoMemory;
  size_t span = (size_t)size + padding((uintptr_t)size);
  *memory = stack->next_alloc;
  stack->next_alloc += span < room ? span : room;
  return kTvmErrorNoError;
}

tvm_crt_error_t StackMemoryManager_Free(tvm_workspace_t *stack, void *memory) {
  size_t used = (size_t)(stack->next_alloc - stack->workspace);
  if ((uintptr_t)memory - (uintptr_t)stack->workspace > used) {
    return kTvmErrorPlatformStackAllocBadFree;
  }
  stack->next_alloc = memory;
  return kTvmErrorNoError;
}
