/* A user's firmware, with nothing of microrig's but the model. It reads the file "arena" through
 * semihosting. After each layer it adds the arena to "arenas" and SysTick's count to "ticks". */
#include <stdint.h>

#include "model.h"

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYSTICK(index) REGISTER(0xE000E010 + 4 * (index))

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, READING = 1, WRITING = 5, SUCCESS = 0x20026 };

static uint32_t ask_host(uint32_t operation, uint32_t argument) {
  register uint32_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static uint32_t transfer(uint32_t operation, uint32_t file, void* data, uint32_t size) {
  const uint32_t block[] = {file, (uint32_t)data, size};
  return ask_host(operation, (uint32_t)block);
}

static uint32_t open_file(const char* name, uint32_t mode) {
  const uint32_t block[] = {(uint32_t)name, mode, __builtin_strlen(name)};
  return ask_host(OPEN, (uint32_t)block);
}

static void fail(void) { ask_host(EXIT, 0); }

void start(void) {
  CPACR = 0xF << 20;
  SYSTICK(1) = 0xFFFFFF;
  SYSTICK(0) = 5;
  const uint32_t arenas = open_file("arenas", WRITING), ticks = open_file("ticks", WRITING);
  if (transfer(READ, open_file("arena", READING), model_arena, sizeof model_arena)) fail();
  for (int32_t layer = 0; layer < MODEL_LAYER_COUNT; ++layer) {
    uint32_t count = SYSTICK(2);
    if (model_run_layer(layer)) fail();
    count = (count - SYSTICK(2)) & 0xFFFFFF;
    transfer(WRITE, arenas, model_arena, sizeof model_arena);
    transfer(WRITE, ticks, &count, sizeof count);
  }
  ask_host(EXIT, SUCCESS);
}

static uint64_t stack[1024];

__attribute__((section(".vectors"), used)) static const struct {
  void* stack_top;
  void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack + 1024, start, fail, fail};
