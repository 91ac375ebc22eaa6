/* QEMU's RISC-V "virt" machine: a 16550 UART behind a PLIC. */
#include "board.h"

#include "board_config.h"

#define UART ((volatile uint8_t*)0x10000000u)
#define PLIC(offset) (*(volatile uint32_t*)(0x0C000000u + (offset)))

enum { DATA = 0, INTERRUPT_ENABLE = 1, FIFO_CONTROL = 2, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { RECEIVED = 0x01, CAN_SEND = 0x20, DIVISOR_ACCESS = 0x80, EIGHT_BITS = 0x03 };
enum { FIFO_ON_WAKE_AT_14 = 0xC1, UART_INTERRUPT = 10, UART_HZ = 3686400 };
enum { PLIC_ENABLE = 0x2000, PLIC_THRESHOLD = 0x200000, PLIC_CLAIM = 0x200004 };

void board_init(void) {
  const uint32_t divisor = UART_HZ / 16 / BOARD_BAUD;
  UART[LINE_CONTROL] = DIVISOR_ACCESS;
  UART[0] = (uint8_t)divisor;
  UART[1] = (uint8_t)(divisor >> 8);
  UART[LINE_CONTROL] = EIGHT_BITS;
  UART[FIFO_CONTROL] = FIFO_ON_WAKE_AT_14;
  UART[INTERRUPT_ENABLE] = RECEIVED;
  PLIC(4 * UART_INTERRUPT) = 1; /* Its priority. */
  PLIC(PLIC_ENABLE) = 1u << UART_INTERRUPT;
  PLIC(PLIC_THRESHOLD) = 0;
}

size_t board_read(uint8_t* data, size_t capacity) {
  size_t count = 0;
  while (count < capacity && (UART[LINE_STATUS] & RECEIVED)) data[count++] = UART[DATA];
  return count;
}

void board_write(const uint8_t* data, size_t size) {
  for (size_t index = 0; index < size; index++) {
    while ((UART[LINE_STATUS] & CAN_SEND) == 0) continue;
    UART[DATA] = data[index];
  }
}

void board_sleep(void) {
  const uint32_t claimed = PLIC(PLIC_CLAIM);
  if (claimed != 0) PLIC(PLIC_CLAIM) = claimed;
  if ((UART[LINE_STATUS] & RECEIVED) == 0) cpu_sleep_until(UART_INTERRUPT);
}
