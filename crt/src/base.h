/* What every part of the runtime uses: the port, and the text of the latest error. */
#ifndef MICRORIG_BASE_H
#define MICRORIG_BASE_H

#include <microrig/runtime.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The runtime copies numbers to and from the wire as they are, so it needs little-endian."
#endif

extern const microrig_port *mr_port;

/* Sets the error and returns -1. The format knows %s, %zu and %zx. */
int mr_fail(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
void mr_extend_error(const char *text);

/* The parameters of a function that the host can call. */
#define MR_UNUSED __attribute__((unused))
#define MR_PACKED_PARAMETERS                                                 \
  TVMValue *args MR_UNUSED, int *codes MR_UNUSED, int count MR_UNUSED,       \
      TVMValue *result MR_UNUSED, int *result_code MR_UNUSED, void *resource MR_UNUSED

#endif
