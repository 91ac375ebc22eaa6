#include <microrig/runtime.h>
#include <tvm/runtime/crt/logging.h>

void TVMLogf(const char *format, ...) {
  char line[256];
  va_list values;
  va_start(values, format);
  size_t length = TVMPlatformFormatMessage(line, sizeof line, format, values);
  va_end(values);
  if (length >= sizeof line) length = sizeof line - 1;
  if (length > 0 && line[length - 1] == '\n') length--;
  line[length] = '\0';
  microrig_log(line);
}
