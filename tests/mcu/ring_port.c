/* An STM32F405 port whose interrupt fills a small ring, and loses what does not fit. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define USART_SR REGISTER(0x40011000u)
#define USART_DR REGISTER(0x40011004u)

enum { USART1_INTERRUPT = 37, RING_BYTES = 64 };

static volatile uint8_t ring[RING_BYTES];
static volatile uint32_t stored, taken;

void board_init(void) {
  REGISTER(0x4001100Cu) = 0x202C;
  REGISTER(0xE000E104u) = 1u << (USART1_INTERRUPT - 32);
}

void board_interrupt(uint32_t number) {
  if (number != USART1_INTERRUPT || (USART_SR & 0x20) == 0) return;
  const uint8_t byte = (uint8_t)USART_DR;
  if (stored - taken < RING_BYTES) ring[stored++ % RING_BYTES] = byte;
}

/* Lets the ring fill first, as a slow core would. */
size_t board_read(uint8_t* data, size_t capacity) {
  for (uint32_t seen = taken; seen != stored;) {
    seen = stored;
    for (volatile int delay = 0; delay < 50000; delay++) continue;
  }
  size_t count = 0;
  while (count < capacity && taken != stored) data[count++] = ring[taken++ % RING_BYTES];
  return count;
}

void board_write(const uint8_t* data, size_t size) {
  for (size_t index = 0; index < size; index++) USART_DR = data[index];
}

void board_sleep(void) {
  __asm__ volatile("cpsid i" ::: "memory");
  if (taken == stored) __asm__ volatile("wfi");
  __asm__ volatile("cpsie i" ::: "memory");
}
