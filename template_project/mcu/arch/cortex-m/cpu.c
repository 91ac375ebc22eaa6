/* Start-up, sleep, time and faults for Armv7-M and Armv8-M Mainline. */
#include "cpu.h"

#include "board.h"

#if __ARM_ARCH_PROFILE != 'M' || __ARM_ARCH_ISA_THUMB < 2
#error "cpu.flags must name a Cortex-M3 or later with -mcpu. The M0, M0+ and M23 are not supported."
#endif

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010u)
#define SYSTICK_RELOAD REGISTER(0xE000E014u)
#define SYSTICK_VALUE REGISTER(0xE000E018u)
#define NVIC_ENABLE(line) REGISTER(0xE000E100u + (line) / 32 * 4)
#define NVIC_DISABLE(line) REGISTER(0xE000E180u + (line) / 32 * 4)
#define NVIC_UNPEND(line) REGISTER(0xE000E280u + (line) / 32 * 4)
#define VTOR REGISTER(0xE000ED08u)
#define AIRCR REGISTER(0xE000ED0Cu)
#define CCR REGISTER(0xE000ED14u)
#define CFSR REGISTER(0xE000ED28u)
#define MMFAR REGISTER(0xE000ED34u)
#define BFAR REGISTER(0xE000ED38u)
#define CPACR REGISTER(0xE000ED88u)
#define MPU_TYPE REGISTER(0xE000ED90u)
#define MPU_CONTROL REGISTER(0xE000ED94u)
#define MPU_REGION REGISTER(0xE000ED98u)
#define MPU_BASE REGISTER(0xE000ED9Cu)
#define MPU_EXTENT REGISTER(0xE000EDA0u)
#define MPU_MAIR0 REGISTER(0xE000EDC0u)
#define FPCCR REGISTER(0xE000EF34u)

enum {
  CFSR_FETCH = 1u << 0 | 1u << 8,
  CFSR_STACKING = 1u << 4 | 1u << 12,
  CFSR_MMFAR_VALID = 1u << 7,
  CFSR_BFAR_VALID = 1u << 15,
  CFSR_UNDEFINED = 1u << 16,
  CFSR_UNALIGNED = 1u << 24,
  SYSTICK_MAX = 0xFFFFFF,
  SYSTEM_VECTORS = 16,
};

void cpu_entry(void);
void cpu_describe_fault(const uint32_t* frame, uint32_t exception_return);

static volatile uint32_t systick_wraps;

static void synchronize(void) { __asm__ volatile("dsb\n isb" ::: "memory"); }

/* The faulting stack may be unusable, and the host wants to see it unchanged. */
__attribute__((naked)) static void on_fault(void) {
  __asm__ volatile(
      "mrs r0, msp\n"
      "mov r1, lr\n"
      "movw r2, #:lower16:ld_packet_end\n"
      "movt r2, #:upper16:ld_packet_end\n"
      "mov sp, r2\n"
      "b cpu_describe_fault");
}

static void on_systick(void) { systick_wraps++; }

__attribute__((weak)) void board_interrupt(uint32_t number) {
  (void)number;
  __builtin_trap();
}

__attribute__((unused)) static void on_interrupt(void) {
  uint32_t exception;
  __asm__ volatile("mrs %0, ipsr" : "=r"(exception));
  board_interrupt(exception - SYSTEM_VECTORS);
}

__extension__ __attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*handlers[SYSTEM_VECTORS - 1 + BOARD_INTERRUPTS])(void);
} vectors = {
    ld_stack_top,
    {
        cpu_entry,
        [1 ... 13] = on_fault,
        on_systick,
#if BOARD_INTERRUPTS > 0
        [15 ... 14 + BOARD_INTERRUPTS] = on_interrupt,
#endif
    },
};

/* A debugger that starts the image at its entry point has not loaded the stack pointer. */
__attribute__((naked)) void cpu_entry(void) {
  __asm__ volatile(
      "movw r0, #:lower16:ld_stack_top\n"
      "movt r0, #:upper16:ld_stack_top\n"
      "mov sp, r0\n"
      "b cpu_prepare");
}

__attribute__((used)) static void cpu_prepare(void) {
  VTOR = (uintptr_t)&vectors;
  CPACR |= 0xFu << 20; /* Full access to the FPU and to Helium. */
#ifdef __ARM_FEATURE_MVE
  CCR |= 1u << 19; /* Lets low-overhead loops skip their branches. */
#endif
  synchronize();
  firmware_start();
}

void cpu_guard_stack(void) {
  if (BOARD_GUARD_BYTES == 0 || (MPU_TYPE & 0xFF00) == 0) return;
  const uintptr_t end = (uintptr_t)ld_stack_limit;
  MPU_REGION = 0;
#if __ARM_ARCH >= 8
  MPU_MAIR0 = 0xAA;                               /* Normal memory. */
  MPU_BASE = (end - BOARD_GUARD_BYTES) | 3u << 1; /* Read-only. */
  MPU_EXTENT = (end - 32) | 1;
#else
  const uint32_t normal_read_only = 6u << 24 | 1u << 17;
  MPU_BASE = end - BOARD_GUARD_BYTES;
  MPU_EXTENT = normal_read_only | (uint32_t)(__builtin_ctz(BOARD_GUARD_BYTES) - 1) << 1 | 1;
#endif
  MPU_CONTROL = 5; /* On, with the default map behind the one region. */
  synchronize();
}

/* SysTick starts at the first reading, so that its interrupt never disturbs a board that counts
 * instructions instead. */
__attribute__((weak)) uint64_t board_nanoseconds(void) {
  uint32_t wraps, value;
  if ((SYSTICK_CONTROL & 1) == 0) {
    SYSTICK_RELOAD = SYSTICK_MAX;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* On, at the core's clock, with its interrupt. */
  }
  do {
    wraps = systick_wraps;
    value = SYSTICK_VALUE;
  } while (wraps != systick_wraps || value == 0); /* At 0 it is unclear which lap this is. */
  return cpu_cycles_to_nanoseconds((uint64_t)wraps << 24 | (SYSTICK_MAX - value));
}

__attribute__((weak)) uint64_t board_instructions(void) { return 0; }

void cpu_spin(uint32_t rounds) { __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(rounds)::"cc"); }

void cpu_sleep_until(uint32_t interrupt) {
  const uint32_t bit = 1u << interrupt % 32;
  __asm__ volatile("cpsid i" ::: "memory");
  NVIC_UNPEND(interrupt) = bit; /* A line that is still raised stays pending. */
  NVIC_ENABLE(interrupt) = bit;
  __asm__ volatile("dsb\n wfi" ::: "memory");
  NVIC_DISABLE(interrupt) = bit;
  synchronize();
  __asm__ volatile("cpsie i" ::: "memory");
}

void cpu_reset(void) {
  synchronize();
  AIRCR = 0x05FA0004u;
  for (;;) __asm__ volatile("wfi");
}

static const char* fault_name(uint32_t status) {
  if (status & CFSR_UNDEFINED) return "undefined instruction";
  if (status & CFSR_UNALIGNED) return "unaligned access";
  if (status & CFSR_FETCH) return "jump to a bad address";
  return status & 0xFFFF ? "bad memory access" : "unexpected exception";
}

void cpu_describe_fault(const uint32_t* frame, uint32_t exception_return) {
  const uint32_t status = CFSR;
  const bool saved_fpu = (exception_return & 0x10) == 0;
  cpu_fault fault = {
      .name = fault_name(status),
      .sp = (uintptr_t)frame + (saved_fpu ? 104 : 32),
      .address = status & CFSR_MMFAR_VALID ? MMFAR : BFAR,
      .has_address = (status & (CFSR_MMFAR_VALID | CFSR_BFAR_VALID)) != 0,
  };
  if ((status & CFSR_STACKING) == 0 && frame >= ld_stack_limit) {
    fault.caller = frame[5];
    fault.pc = frame[6];
  } else if (!fault.has_address) { /* An interrupt found no room to save the registers. */
    fault.address = (uintptr_t)frame;
    fault.has_address = true;
  }
  if (saved_fpu) FPCCR &= ~1u; /* Cancels the lazy save of FPU registers to that stack. */
  firmware_fault(&fault);
}
