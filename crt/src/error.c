#include <stdarg.h>

#include "base.h"

/* The larger size still fits a frame that TVM can receive. */
static char message[sizeof(void *) > 4 ? 2000 : 160];

const char *TVMGetLastError(void) { return message; }

static void append(const char *text, size_t size) {
  size_t used = strlen(message);
  size_t room = sizeof message - 1 - used;
  if (size > room) size = room;
  memcpy(message + used, text, size);
  message[used + size] = '\0';
}

void mr_extend_error(const char *text) { append(text, strlen(text)); }

void TVMAPISetLastError(const char *text) {
  if (text == message) return;
  message[0] = '\0';
  mr_extend_error(text);
}

static void append_number(size_t number, unsigned base) {
  char digits[3 * sizeof number];
  size_t first = sizeof digits;
  do {
    digits[--first] = "0123456789abcdef"[number % base];
    number /= base;
  } while (number != 0);
  append(digits + first, sizeof digits - first);
}

int mr_fail(const char *format, ...) {
  va_list values;
  va_start(values, format);
  message[0] = '\0';
  for (; *format != '\0'; format++) {
    if (*format != '%') {
      append(format, 1);
    } else if (*++format == 's') {
      mr_extend_error(va_arg(values, const char *));
    } else {
      append_number(va_arg(values, size_t), *++format == 'x' ? 16 : 10);
    }
  }
  va_end(values);
  return -1;
}
