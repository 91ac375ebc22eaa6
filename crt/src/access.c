#include "access.h"

#include "heap.h"

enum { SHARED_REGION, FIRST_TENSOR_REGION, REGION_COUNT = FIRST_TENSOR_REGION + 4 };

typedef struct {
  const void *start;
  size_t size;
} region;

static region regions[REGION_COUNT];

void mr_access_reset(void) { memset(regions, 0, sizeof regions); }

static bool holds(region outer, const void *start, uint64_t size) {
  uintptr_t offset = (uintptr_t)start - (uintptr_t)outer.start;
  return outer.start && offset <= outer.size && size <= outer.size - offset;
}

static bool is_exposed(const void *start, uint64_t size) {
  for (size_t i = 0; i < REGION_COUNT; i++) {
    if (holds(regions[i], start, size)) return true;
  }
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    bool is_data = block->use == MR_HOST_DATA || block->use == MR_EXECUTOR_DATA;
    if (is_data && holds((region){mr_block_data(block), block->size}, start, size)) return true;
  }
  return false;
}

static bool is_linked_param(const void *address) {
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    if (block->use == MR_LINKED_PARAM && *(void **)mr_block_data(block) == address) return true;
  }
  return false;
}

int mr_expose_tensor(const DLTensor *tensor) {
  size_t size;
  if (mr_tensor_bytes(tensor, &size)) return -1;
  const void *start = (const void *)((uintptr_t)tensor->data + (uintptr_t)tensor->byte_offset);
  /* A function may hand back its argument, whose size is only what the host claimed. */
  if (is_exposed(start, size) || is_linked_param(start)) return 0;
  for (size_t i = FIRST_TENSOR_REGION; i < REGION_COUNT; i++) {
    if (regions[i].start) continue;
    regions[i] = (region){start, size};
    return 0;
  }
  return mr_fail("functions may return at most 4 different tensors in a session");
}

void mr_expose_shared(void *start, size_t size) { regions[SHARED_REGION] = (region){start, size}; }

int mr_expose_linked_param(void *address) {
  if (is_linked_param(address)) return 0;
  void **record = mr_allocate(sizeof *record, MR_LINKED_PARAM, 0);
  if (!record) return -1;
  *record = address;
  return 0;
}

int mr_check_range(const void *start, uint64_t size) {
  if (is_exposed(start, size)) return 0;
  return mr_fail("bad address: %zu bytes at 0x%zx are not inside a tensor", (size_t)size,
                 (size_t)(uintptr_t)start);
}

int mr_check_argument(const void *start, size_t size) {
  return is_linked_param(start) ? 0 : mr_check_range(start, size);
}

int mr_tensor_bytes(const DLTensor *tensor, size_t *size) {
  *size = ((size_t)tensor->dtype.bits * tensor->dtype.lanes + 7) / 8;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) {
    int64_t extent = tensor->shape[axis];
    if (extent < 0 || extent != (ptrdiff_t)extent ||
        __builtin_mul_overflow(*size, (size_t)extent, size)) {
      return mr_fail("bad tensor: its shape is negative or too large");
    }
  }
  return 0;
}

int mr_copy_tensor(const DLTensor *from, const DLTensor *to) {
  size_t size, room;
  if (mr_tensor_bytes(from, &size) || mr_tensor_bytes(to, &room)) return -1;
  if (size != room) return mr_fail("bad tensor: %zu bytes cannot fill %zu", size, room);
  if (mr_check_range(from->data, size) || mr_check_range(to->data, size)) return -1;
  memmove(to->data, from->data, size);
  return 0;
}
