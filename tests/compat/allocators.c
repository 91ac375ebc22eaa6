/* Exercises the two allocators, and a kernel's workspace, without the RPC server. */
#include <assert.h>
#include <string.h>
#include <tvm/runtime/c_backend_api.h>
#include <tvm/runtime/crt/page_allocator.h>
#include <tvm/runtime/crt/stack_allocator.h>

static const DLDevice cpu = {kDLCPU, 0};

static void shuffle_pages(void) {
  enum { POOL = 5000, SLOTS = 16 };
  uint8_t *pool = malloc(POOL), *held[SLOTS] = {0};
  size_t sizes[SLOTS];
  MemoryManagerInterface *pages;
  void *memory;
  assert(PageMemoryManagerCreate(&pages, pool, 10, 5) == kTvmErrorPlatformNoMemory);
  assert(PageMemoryManagerCreate(&pages, pool + 3, POOL - 3, 5) == kTvmErrorNoError);
  int refusals = 0;
  for (int step = 0; step < 20000 + SLOTS; step++) {
    int slot = step < 20000 ? rand() % SLOTS : step - 20000;
    if (held[slot]) {
      for (size_t i = 0; i < sizes[slot]; i++) assert(held[slot][i] == slot);
      assert(pages->Free(pages, held[slot] + 1, cpu) != kTvmErrorNoError);
      assert(pages->Free(pages, held[slot], cpu) == kTvmErrorNoError);
      assert(pages->Free(pages, held[slot], cpu) != kTvmErrorNoError);
      held[slot] = NULL;
    } else if (step < 20000) {
      sizes[slot] = (size_t)rand() % 1200;
      refusals += pages->Allocate(pages, sizes[slot], cpu, &memory) != kTvmErrorNoError;
      assert((uintptr_t)memory % 16 == 0);
      if (memory) held[slot] = memset(memory, slot, sizes[slot]);
    }
  }
  assert(refusals > 0 && pages->vleak_size == 0);
  assert(pages->Allocate(pages, SIZE_MAX, cpu, &memory) == kTvmErrorPlatformNoMemory);
  assert(pages->Allocate(pages, POOL * 9 / 10, cpu, &memory) == kTvmErrorNoError);
  free(pool);
}

static void fill_stack(void) {
  uint8_t *pool = malloc(116);
  tvm_workspace_t stack;
  void *first, *second, *third;
  assert(StackMemoryManager_Init(&stack, pool + 1, 115) == kTvmErrorNoError);
  assert(StackMemoryManager_Allocate(&stack, 17, &first) == kTvmErrorNoError);
  assert(StackMemoryManager_Allocate(&stack, 69, &second) == kTvmErrorPlatformNoMemory);
  assert(StackMemoryManager_Allocate(&stack, 68, &second) == kTvmErrorNoError);
  assert(first == pool + 16 && second == pool + 48);
  assert(StackMemoryManager_Allocate(&stack, 1, &third) == kTvmErrorPlatformNoMemory);
  assert(StackMemoryManager_Free(&stack, pool) == kTvmErrorPlatformStackAllocBadFree);
  assert(StackMemoryManager_Free(&stack, second) == kTvmErrorNoError);
  assert(StackMemoryManager_Allocate(&stack, 1, &third) == kTvmErrorNoError && third == second);
  free(pool);
}

static void borrow_workspace(void) {
  void *workspace = TVMBackendAllocWorkspace(kDLCPU, 0, 100, kDLInt, 8);
  assert(workspace && (uintptr_t)workspace % 16 == 0);
  memset(workspace, 1, 100);
  assert(TVMBackendFreeWorkspace(kDLCPU, 0, workspace) == 0);
  assert(TVMBackendFreeWorkspace(kDLCPU, 0, workspace) != 0);
  assert(!TVMBackendAllocWorkspace(kDLCPU, 0, UINT64_MAX, kDLInt, 8));
}

int main(void) {
  shuffle_pages();
  fill_stack();
  borrow_workspace();
  return 0;
}
