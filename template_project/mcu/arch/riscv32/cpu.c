/* Start-up, sleep, time and faults for RV32 in machine mode. */
#include "cpu.h"

#include "board.h"

/* Naming Zicsr in -march would stop GCC 12 from finding the matching C library. */
#define CSR(text) ".option push\n .option arch, +zicsr\n" text "\n .option pop\n"
#define READ_CSR(name, value) __asm__ volatile(CSR("csrr %0, " name) : "=r"(value))
#define WRITE_CSR(name, value) __asm__ volatile(CSR("csrw " name ", %0")::"r"(value) : "memory")

enum {
  CAUSE_FETCH = 1,
  CAUSE_BREAKPOINT = 3,
  CAUSE_LOAD_UNALIGNED = 4,
  CAUSE_STORE_UNALIGNED = 6,
  CAUSE_STORE = 7,
  EXTERNAL_INTERRUPTS = 1 << 11,
  PMP_LOCKED_READ_EXECUTE = 0x9D,
};

void cpu_entry(void) __attribute__((noreturn));
void cpu_describe_fault(uintptr_t sp, uintptr_t caller);

__attribute__((naked, section(".vectors"))) void cpu_entry(void) {
  __asm__ volatile(CSR(
      "la sp, ld_stack_top\n"
      "la t0, 1f\n"
      "csrw mtvec, t0\n"
      "li t0, 0x2000\n" /* Interrupts off; the FPU on, if there is one. */
      "csrw mstatus, t0\n"
      "tail firmware_start\n"
      ".balign 4\n"
      "1: mv a0, sp\n"
      "mv a1, ra\n"
      "la sp, ld_packet_end\n"
      "tail cpu_describe_fault"));
}

void cpu_guard_stack(void) {
  if (BOARD_GUARD_BYTES == 0) return;
  const uintptr_t start = (uintptr_t)ld_stack_limit - BOARD_GUARD_BYTES;
  WRITE_CSR("pmpaddr0", (start + BOARD_GUARD_BYTES / 2 - 1) >> 2);
  WRITE_CSR("pmpcfg0", PMP_LOCKED_READ_EXECUTE);
}

__attribute__((weak)) uint64_t board_nanoseconds(void) {
  uint32_t high, low, high_again;
  do {
    READ_CSR("mcycleh", high);
    READ_CSR("mcycle", low);
    READ_CSR("mcycleh", high_again);
  } while (high != high_again);
  return cpu_cycles_to_nanoseconds((uint64_t)high << 32 | low);
}

/* No retry loop and no branch, so that a reading always costs the same. */
__attribute__((weak)) uint64_t board_instructions(void) {
  uint32_t before, low, after;
  READ_CSR("minstreth", before);
  READ_CSR("minstret", low);
  READ_CSR("minstreth", after);
  const uint32_t read_before_the_carry = low >> 31;
  return (uint64_t)(after - (after - before) * read_before_the_carry) << 32 | low;
}

void cpu_spin(uint32_t rounds) {
  __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(rounds));
}

void cpu_sleep_until(uint32_t interrupt) {
  (void)interrupt;
  WRITE_CSR("mie", EXTERNAL_INTERRUPTS);
  __asm__ volatile("wfi" ::: "memory");
}

/* RISC-V has no standard reset request, so the firmware starts over. */
void cpu_reset(void) { cpu_entry(); }

static const char* fault_name(uint32_t cause) {
  if (cause <= CAUSE_FETCH) return "jump to a bad address";
  if (cause <= CAUSE_BREAKPOINT) return "undefined instruction";
  if (cause == CAUSE_LOAD_UNALIGNED || cause == CAUSE_STORE_UNALIGNED) return "unaligned access";
  return cause <= CAUSE_STORE ? "bad memory access" : "unexpected exception";
}

void cpu_describe_fault(uintptr_t sp, uintptr_t caller) {
  uint32_t cause;
  cpu_fault fault = {.sp = sp, .caller = caller};
  READ_CSR("mcause", cause);
  READ_CSR("mepc", fault.pc);
  READ_CSR("mtval", fault.address);
  fault.name = fault_name(cause);
  fault.has_address = cause >= CAUSE_LOAD_UNALIGNED && cause <= CAUSE_STORE;
  firmware_fault(&fault);
}
