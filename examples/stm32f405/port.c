/* STM32F405: USART1 on PA9 and PA10. */
#include "board.h"
#include "board_config.h"

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define RCC_AHB1ENR REGISTER(0x40023830u)
#define RCC_APB2ENR REGISTER(0x40023844u)
#define GPIOA_MODER REGISTER(0x40020000u)
#define GPIOA_AFRH REGISTER(0x40020024u)
#define USART_SR REGISTER(0x40011000u)
#define USART_DR REGISTER(0x40011004u)
#define USART_BRR REGISTER(0x40011008u)
#define USART_CR1 REGISTER(0x4001100Cu)

enum { SR_RXNE = 1 << 5, SR_TXE = 1 << 7 };
enum { CR1_RE = 1 << 2, CR1_TE = 1 << 3, CR1_RXNEIE = 1 << 5, CR1_UE = 1 << 13 };
enum { USART1_INTERRUPT = 37 };

void board_init(void) {
  RCC_AHB1ENR |= 1u << 0;   /* Clock GPIOA... */
  RCC_APB2ENR |= 1u << 4;   /* ...and USART1. */
  (void)RCC_APB2ENR;        /* The clocks need a moment to arrive. */
  GPIOA_AFRH |= 0x770;      /* PA9 and PA10: function 7... */
  GPIOA_MODER |= 0xA << 18; /* ...in alternate mode. */
  USART_BRR = (BOARD_CLOCK_HZ + BOARD_BAUD / 2) / BOARD_BAUD;
  USART_CR1 = CR1_UE | CR1_TE | CR1_RE | CR1_RXNEIE;
}

size_t board_read(uint8_t* data, size_t capacity) {
  size_t count = 0;
  while (count < capacity && (USART_SR & SR_RXNE)) data[count++] = (uint8_t)USART_DR;
  return count;
}

void board_write(const uint8_t* data, size_t size) {
  for (size_t index = 0; index < size; index++) {
    while ((USART_SR & SR_TXE) == 0) continue;
    USART_DR = data[index];
  }
}

void board_sleep(void) { cpu_sleep_until(USART1_INTERRUPT); }
