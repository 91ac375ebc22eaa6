#include <stdio.h>
#include <tvm/runtime/crt/logging.h>
#include <tvm/runtime/crt/page_allocator.h>

#include <chrono>

using Clock = std::chrono::steady_clock;

MemoryManagerInterface *pages;
int measurements;
static bool measuring, timing;
static Clock::time_point since;

static tvm_crt_error_t turn(bool *state, bool to) {
  CHECK_NE(*state, to, "hooks were called out of turn");
  *state = to;
  return kTvmErrorNoError;
}

tvm_crt_error_t TVMPlatformInitialize() {
  static uint8_t pool[POOL_BYTES];
  return PageMemoryManagerCreate(&pages, pool + 1, sizeof pool - 1, 7);
}

void TVMPlatformAbort(tvm_crt_error_t status) {
  fprintf(stderr, "abort 0x%x\n", status);
  exit(3);
}

size_t TVMPlatformFormatMessage(char *text, size_t room, const char *format, va_list values) {
  return vsnprintf(text, room, format, values);
}

tvm_crt_error_t TVMPlatformMemoryAllocate(size_t size, DLDevice device, void **memory) {
  return pages->Allocate(pages, size, device, memory);
}

tvm_crt_error_t TVMPlatformMemoryFree(void *memory, DLDevice device) {
  CHECK(pages->Free(pages, memory, device) == kTvmErrorNoError);
  return kTvmErrorNoError;
}

tvm_crt_error_t TVMPlatformBeforeMeasurement() { return turn(&measuring, true); }

tvm_crt_error_t TVMPlatformAfterMeasurement() {
  measurements++;
  return turn(&measuring, false);
}

tvm_crt_error_t TVMPlatformTimerStart() {
  since = Clock::now();
  return turn(&timing, true);
}

// It counts whole microseconds, as microTVM's host port does.
tvm_crt_error_t TVMPlatformTimerStop(double *seconds) {
  *seconds = (Clock::now() - since) / std::chrono::microseconds(1) * 1e-6;
  return turn(&timing, false);
}
