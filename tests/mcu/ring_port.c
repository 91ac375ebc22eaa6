/* An STM32F405 port that receives in an interrupt handler, and loses all but the first 64 bytes of
 * each frame, as a slow core with a buffer of that size would. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define USART_SR REGISTER(0x40011000u)
#define USART_DR REGISTER(0x40011004u)

enum { USART1_INTERRUPT = 37, RING_BYTES = 256, FRAME_BYTES = 64 };

static volatile uint8_t ring[RING_BYTES];
static volatile uint32_t stored, taken;

void board_init(void) {
  REGISTER(0x4001100Cu) = 0x202C;
  REGISTER(0xE000E104u) = 1u << (USART1_INTERRUPT - 32);
}

void board_interrupt(uint32_t number) {
  static uint8_t previous;
  static uint32_t length;
  if (number != USART1_INTERRUPT || (USART_SR & 0x20) == 0) return;
  const uint8_t byte = (uint8_t)USART_DR;
  length = previous == 0xFF && byte == 0xFD ? 2 : length + 1;
  previous = byte;
  if ((length <= FRAME_BYTES || byte == 0xFF) && stored - taken < RING_BYTES) {
    ring[stored++ % RING_BYTES] = byte;
  }
}

size_t board_read(uint8_t* data, size_t capacity) {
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
