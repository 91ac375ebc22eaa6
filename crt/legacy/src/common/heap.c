/* Takes the place of the runtime's heap: each block comes from the port's allocator. */
#include "heap.h"

#include "globals.h"

/* Lies just before a block's header. */
typedef struct {
  mr_block *next;
  void *allocation;
} chain_link;

enum { OVERHEAD_BYTES = sizeof(chain_link) + 2 * MR_ALIGNMENT - 1 };

static mr_block *newest;

static chain_link *link_of(mr_block *block) { return (chain_link *)(void *)block - 1; }

mr_block *mr_next_block(mr_block *block) { return block ? link_of(block)->next : newest; }

void *mr_allocate(uint64_t size, mr_use use, uint16_t owner) {
  size_t wanted = size > SIZE_MAX / 2 ? SIZE_MAX / 2 : (size_t)size + OVERHEAD_BYTES;
  void *allocation = NULL;
  if (size > SIZE_MAX / 2 ||
      TVMPlatformMemoryAllocate(wanted, MR_LEGACY_DEVICE, &allocation) != kTvmErrorNoError ||
      !allocation) {
    mr_fail("workspace too small: TVMPlatformMemoryAllocate cannot give %zu more bytes. "
            "Give the template more memory.", wanted);
    return NULL;
  }
  uint8_t *start = (uint8_t *)allocation + sizeof(chain_link);
  mr_block *block = (mr_block *)(void *)(start + (0 - (uintptr_t)start) % MR_ALIGNMENT);
  *block = (mr_block){.span = wanted, .size = (size_t)size, .owner = owner, .use = (uint8_t)use};
  *link_of(block) = (chain_link){newest, allocation};
  newest = block;
  return mr_block_data(block);
}

/* Afterwards `place` holds the block that followed. */
static void release(mr_block **place) {
  chain_link link = *link_of(*place);
  *place = link.next;
  TVMPlatformMemoryFree(link.allocation, MR_LEGACY_DEVICE);
}

int mr_free(void *memory, mr_use use) {
  for (mr_block **place = &newest; *place; place = &link_of(*place)->next) {
    if (mr_block_data(*place) == memory && (*place)->use == use) {
      release(place);
      return 0;
    }
  }
  return mr_fail("bad address: 0x%zx is not allocated", (size_t)(uintptr_t)memory);
}

void mr_free_workspace(void) {
  for (mr_block **place = &newest; *place;) {
    if ((*place)->use == MR_WORKSPACE) {
      release(place);
    } else {
      place = &link_of(*place)->next;
    }
  }
}

void mr_free_owned(uint16_t owner) {
  for (mr_block **place = &newest; *place;) {
    if ((*place)->owner == owner) {
      release(place);
    } else {
      place = &link_of(*place)->next;
    }
  }
}

void mr_heap_reset(void) {
  while (newest) release(&newest);
}

/* The port's allocator has no way to say. */
size_t mr_free_bytes(void) { return 0; }
