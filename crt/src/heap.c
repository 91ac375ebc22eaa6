#include "heap.h"

/* Under AddressSanitizer, overrunning a block or using a freed one is reported. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MR_SANITIZED
#endif
#endif
#if defined(MR_SANITIZED) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

/* Blocks lie back to back in the first `used` bytes. The rest is never touched, so a host's
 * operating system need not commit it. */
static struct {
  uint8_t *base;
  size_t capacity, used;
  size_t workspace_blocks;
} heap;

void mr_heap_reset(void) {
  size_t padding = (0 - (uintptr_t)mr_port->heap) % MR_ALIGNMENT;
  memset(&heap, 0, sizeof heap);
  if (mr_port->heap_bytes <= padding) return;
  heap.base = (uint8_t *)mr_port->heap + padding;
  heap.capacity = mr_port->heap_bytes - padding;
}

static mr_block *block_at(size_t offset) { return (mr_block *)(void *)(heap.base + offset); }

mr_block *mr_next_block(mr_block *block) {
  size_t offset = block ? (size_t)((uint8_t *)block - heap.base) + block->span : 0;
  return offset < heap.used ? block_at(offset) : NULL;
}

static mr_block *make_block(size_t offset, size_t span) {
  mr_block *block = block_at(offset);
  ASAN_POISON_MEMORY_REGION(block, span);
  ASAN_UNPOISON_MEMORY_REGION(block, sizeof *block);
  *block = (mr_block){.span = span, .use = MR_FREE};
  return block;
}

/* Finds the first run of free blocks that holds `span`, and splits off what is left of it.
 * Without one, it gives the end of the last block in use. */
static size_t find_room(size_t span) {
  size_t start = 0;
  for (size_t end = 0; end < heap.used;) {
    const mr_block *block = block_at(end);
    end += block->span;
    if (block->use != MR_FREE) {
      start = end;
    } else if (end - start >= span) {
      if (end - start > span) make_block(start + span, end - start - span);
      return start;
    }
  }
  heap.used = start;
  return start;
}

void *mr_allocate(uint64_t size, mr_use use, uint16_t owner) {
  if (size > SIZE_MAX / 2) {
    mr_fail("workspace too small: more than %zu bytes are needed", (size_t)(SIZE_MAX / 2));
    return NULL;
  }
  size_t span = ((size_t)size + 2 * MR_ALIGNMENT - 1) / MR_ALIGNMENT * MR_ALIGNMENT;
  size_t offset = find_room(span);
  if (span > heap.capacity - offset) {
    mr_fail("workspace too small: at least %zu bytes are needed, and there are %zu. "
            "Raise workspace_size_bytes.",
            offset + span + (mr_port->heap_bytes - heap.capacity), mr_port->heap_bytes);
    return NULL;
  }
  if (offset == heap.used) heap.used += span;
  mr_block *block = make_block(offset, span);
  block->size = (size_t)size;
  block->owner = owner;
  block->use = (uint8_t)use;
  heap.workspace_blocks += use == MR_WORKSPACE;
  ASAN_UNPOISON_MEMORY_REGION(mr_block_data(block), block->size);
  return mr_block_data(block);
}

static void release(mr_block *block) {
  heap.workspace_blocks -= block->use == MR_WORKSPACE;
  block->use = MR_FREE;
  block->owner = 0;
  ASAN_POISON_MEMORY_REGION(mr_block_data(block), block->span - MR_ALIGNMENT);
}

int mr_free(void *memory, mr_use use) {
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    if (mr_block_data(block) == memory && block->use == use) {
      release(block);
      return 0;
    }
  }
  return mr_fail("bad address: 0x%zx is not allocated", (size_t)(uintptr_t)memory);
}

void mr_free_workspace(void) {
  for (mr_block *block = NULL; heap.workspace_blocks > 0 && (block = mr_next_block(block));) {
    if (block->use == MR_WORKSPACE) release(block);
  }
}

void mr_free_owned(uint16_t owner) {
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    if (block->owner == owner) release(block);
  }
}

size_t mr_free_bytes(void) {
  size_t bytes = heap.capacity;
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    if (block->use != MR_FREE) bytes -= block->span;
  }
  return bytes;
}
