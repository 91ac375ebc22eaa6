/* A port for any system that has a C library. Replace what the board does differently. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tvm/runtime/crt/platform.h>

static clock_t started;

tvm_crt_error_t TVMPlatformInitialize(void) { return kTvmErrorNoError; }

void TVMPlatformAbort(tvm_crt_error_t status) {
  fprintf(stderr, "aborted with status 0x%x\n", (unsigned)status);
  exit(EXIT_FAILURE);
}

size_t TVMPlatformFormatMessage(char *text, size_t room, const char *format, va_list values) {
  int length = vsnprintf(text, room, format, values);
  return length < 0 ? 0 : (size_t)length;
}

tvm_crt_error_t TVMPlatformMemoryAllocate(size_t size, DLDevice device, void **memory) {
  (void)device;
  *memory = malloc(size);
  return *memory ? kTvmErrorNoError : kTvmErrorPlatformNoMemory;
}

tvm_crt_error_t TVMPlatformMemoryFree(void *memory, DLDevice device) {
  (void)device;
  free(memory);
  return kTvmErrorNoError;
}

tvm_crt_error_t TVMPlatformTimerStart(void) {
  started = clock();
  return kTvmErrorNoError;
}

tvm_crt_error_t TVMPlatformTimerStop(double *seconds) {
  *seconds = (double)(clock() - started) / CLOCKS_PER_SEC;
  return kTvmErrorNoError;
}
