/* The hooks that a microTVM port defines. */
#ifndef MICRORIG_LEGACY_PLATFORM_H
#define MICRORIG_LEGACY_PLATFORM_H

#include <stdarg.h>
#include <tvm/runtime/c_runtime_api.h>
#include <tvm/runtime/crt/error_codes.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The port's own main calls this; the runtime does not. */
tvm_crt_error_t TVMPlatformInitialize(void);
__attribute__((noreturn)) void TVMPlatformAbort(tvm_crt_error_t status);
/* As vsnprintf. */
size_t TVMPlatformFormatMessage(char *text, size_t room, const char *format, va_list values);

/* Any alignment will do. */
tvm_crt_error_t TVMPlatformMemoryAllocate(size_t size, DLDevice device, void **memory);
tvm_crt_error_t TVMPlatformMemoryFree(void *memory, DLDevice device);

/* A stopwatch. Starts and stops alternate, and it never runs between requests. */
tvm_crt_error_t TVMPlatformTimerStart(void);
tvm_crt_error_t TVMPlatformTimerStop(double *seconds);

/* These three are optional. The first two surround each request that uses the stopwatch. */
tvm_crt_error_t TVMPlatformBeforeMeasurement(void);
tvm_crt_error_t TVMPlatformAfterMeasurement(void);
tvm_crt_error_t TVMPlatformGenerateRandom(uint8_t *bytes, size_t size);

#ifdef __cplusplus
}
#endif
#endif
