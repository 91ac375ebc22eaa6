#include <string.h>
#include <tvm/runtime/crt/page_allocator.h>

enum { ALIGNMENT = 16 };
enum { PAGE_FREE, PAGE_FIRST, PAGE_LATER };

typedef struct {
  MemoryManagerInterface methods;
  uint8_t *pages;
  size_t count, shift;
  uint8_t states[];
} page_manager;

static size_t padding(const uint8_t *address) { return (0 - (uintptr_t)address) % ALIGNMENT; }

static tvm_crt_error_t take_pages(MemoryManagerInterface *methods, size_t size, DLDevice device,
                                  void **memory) {
  (void)device;
  page_manager *self = (page_manager *)methods;
  size_t wanted = size == 0 ? 1 : ((size - 1) >> self->shift) + 1;
  for (size_t first = 0, page = 0; page < self->count; page++) {
    if (self->states[page] != PAGE_FREE) {
      first = page + 1;
    } else if (page + 1 - first == wanted) {
      memset(self->states + first, PAGE_LATER, wanted);
      self->states[first] = PAGE_FIRST;
      methods->vleak_size++;
      *memory = self->pages + (first << self->shift);
      return kTvmErrorNoError;
    }
  }
  *memory = NULL;
  return kTvmErrorPlatformNoMemory;
}

static tvm_crt_error_t return_pages(MemoryManagerInterface *methods, void *memory,
                                    DLDevice device) {
  (void)device;
  page_manager *self = (page_manager *)methods;
  size_t offset = (uintptr_t)memory - (uintptr_t)self->pages, page = offset >> self->shift;
  if (page >= self->count || page << self->shift != offset || self->states[page] != PAGE_FIRST) {
    return kTvmErrorPlatformCheckFailure;
  }
  do {
    self->states[page++] = PAGE_FREE;
  } while (page < self->count && self->states[page] == PAGE_LATER);
  methods->vleak_size--;
  return kTvmErrorNoError;
}

tvm_crt_error_t PageMemoryManagerCreate(MemoryManagerInterface **manager, uint8_t *pool,
                                        size_t pool_bytes, size_t page_shift) {
  size_t reserved = padding(pool) + sizeof(page_manager) + ALIGNMENT;
  if (pool_bytes < reserved || page_shift >= 8 * sizeof(size_t)) return kTvmErrorPlatformNoMemory;
  page_manager *self = (page_manager *)(void *)(pool + padding(pool));
  self->methods = (MemoryManagerInterface){take_pages, return_pages, 0};
  self->shift = page_shift;
  self->count = (pool_bytes - reserved) / (((size_t)1 << page_shift) + 1);
  self->pages = self->states + self->count + padding(self->states + self->count);
  memset(self->states, PAGE_FREE, self->count);
  *manager = &self->methods;
  return kTvmErrorNoError;
}
