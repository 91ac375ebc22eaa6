/* Only a few short names are ever compared, and newlib's fast versions take 950 bytes of flash. */
#include <string.h>

int strcmp(const char* first, const char* second) {
  for (; *first && *first == *second; first++) second++;
  return (unsigned char)*first - (unsigned char)*second;
}

size_t strlen(const char* text) {
  const volatile char* end = text; /* Or the compiler would turn this loop into a call to strlen. */
  while (*end) end++;
  return (size_t)(end - text);
}
