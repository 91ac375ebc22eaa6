/* Arm's MPS2 and MPS3 boards: a CMSDK UART, and the counters of the FPGA's I/O block. */
#include "board.h"

#include "board_config.h"

typedef volatile struct {
  uint32_t data, state, control, interrupts, baud_divider;
} uart_registers;

typedef volatile struct {
  uint32_t unused[5], centiseconds, ticks;
} fpga_registers;

#define UART ((uart_registers*)UART_ADDRESS)
#define FPGA ((fpga_registers*)FPGA_ADDRESS)

enum { SENDING = 1, RECEIVED = 2, ENABLE_BOTH_WAYS = 3, INTERRUPT_ON_RECEIVE = 8 };

void board_init(void) {
  UART->baud_divider = BOARD_CLOCK_HZ / BOARD_BAUD;
  UART->control = ENABLE_BOTH_WAYS | INTERRUPT_ON_RECEIVE;
  (void)UART->data; /* QEMU offers no first byte until this is read. */
}

size_t board_read(uint8_t* data, size_t capacity) {
  size_t count = 0;
  while (count < capacity && (UART->state & RECEIVED)) data[count++] = (uint8_t)UART->data;
  return count;
}

void board_write(const uint8_t* data, size_t size) {
  for (size_t index = 0; index < size; index++) {
    while (UART->state & SENDING) continue;
    UART->data = data[index];
  }
}

void board_sleep(void) {
  UART->interrupts = RECEIVED;
  if ((UART->state & RECEIVED) == 0) cpu_sleep_until(UART_INTERRUPT);
}

/* QEMU's clock means nothing, so let an instruction take one nanosecond, as on riscv32-virt. */
uint64_t board_nanoseconds(void) { return board_instructions(); }

/* The board file runs QEMU with -icount shift=8: every instruction takes 256 ns, which is several
 * ticks, so rounding an interval gives its exact count. The 100 Hz counter tells how often the
 * ticks wrapped, so no interrupt adds instructions. The arithmetic between the two pairs of
 * readings is left out of the count. */
uint64_t board_instructions(void) {
  static uint64_t total;
  static uint32_t last_ticks, last_centiseconds;
  const uint32_t tick_ns = 1000000000u / FPGA_HZ;

  const uint32_t fine = FPGA->ticks - last_ticks;
  const uint64_t coarse = (uint64_t)(FPGA->centiseconds - last_centiseconds) * (FPGA_HZ / 100);
  const uint64_t ticks = coarse + (uint64_t)(int64_t)(int32_t)(fine - (uint32_t)coarse);
  total += (ticks * tick_ns + 128) >> 8;
  last_centiseconds = FPGA->centiseconds;
  last_ticks = FPGA->ticks;
  return total;
}
