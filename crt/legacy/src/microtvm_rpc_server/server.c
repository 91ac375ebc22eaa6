/* A microrig_port made of the TVMPlatform hooks. */
#include <tvm/runtime/crt/microtvm_rpc_server.h>

#include "../common/globals.h"
#include "crt_config.h"

#if TVM_CRT_MAX_PACKET_SIZE_BYTES > MICRORIG_MIN_PACKET_BYTES
#define PACKET_BYTES (TVM_CRT_MAX_PACKET_SIZE_BYTES)
#else
#define PACKET_BYTES MICRORIG_MIN_PACKET_BYTES
#endif

/* Some templates link the model after the runtime's libraries. By then it is too late for the
 * linker to fetch what kernels call, so it is asked for here. */
__attribute__((used)) static int (*const for_kernels)(int, int, void *) = TVMBackendFreeWorkspace;

/* The runtime writes single bytes, and some ports pay a system call for each write. */
static struct {
  microtvm_rpc_channel_write_t send;
  size_t used;
  uint8_t bytes[128];
} output;

static struct {
  uint64_t total_ns;
  bool running;
} stopwatch;

TVM_WEAK tvm_crt_error_t TVMPlatformBeforeMeasurement(void) { return kTvmErrorNoError; }
TVM_WEAK tvm_crt_error_t TVMPlatformAfterMeasurement(void) { return kTvmErrorNoError; }
TVM_WEAK tvm_crt_error_t TVMPlatformGenerateRandom(uint8_t *bytes, size_t size) {
  (void)bytes, (void)size;
  return kTvmErrorFunctionCallNotImplemented;
}

static void require(tvm_crt_error_t status) {
  if (status != kTvmErrorNoError) TVMPlatformAbort(status);
}

static void flush(void *context) {
  for (size_t done = 0; done < output.used;) {
    ssize_t sent = output.send(context, output.bytes + done, output.used - done);
    if (sent <= 0) TVMPlatformAbort(kTvmErrorWriteStreamShortWrite);
    done += (size_t)sent;
  }
  output.used = 0;
}

static void gather(void *context, const uint8_t *data, size_t size) {
  while (size-- > 0) {
    output.bytes[output.used++] = *data++;
    if (output.used == sizeof output.bytes) flush(context);
  }
}

/* A wrong time is worse than none, so a hook that fails ends the session. */
static void require_of_timer(tvm_crt_error_t status) {
  if (status != kTvmErrorNoError) microrig_fault("fault: the port's timer hooks gave an error");
}

static void end_lap(void) {
  double seconds = 0;
  require_of_timer(TVMPlatformTimerStop(&seconds));
  if (seconds > 0) stopwatch.total_ns += (uint64_t)(seconds * 1e9 + 0.5);
}

/* The hooks can only time a lap, so this clock is the sum of laps. */
static uint64_t read_clock(void *context) {
  (void)context;
  if (stopwatch.running) {
    end_lap();
  } else {
    require_of_timer(TVMPlatformBeforeMeasurement());
  }
  stopwatch.running = true;
  require_of_timer(TVMPlatformTimerStart());
  return stopwatch.total_ns;
}

static uint8_t random_byte(void *context) {
  (void)context;
  uint8_t byte = 0;
  TVMPlatformGenerateRandom(&byte, 1);
  return byte;
}

microtvm_rpc_server_t MicroTVMRpcServerInit(microtvm_rpc_channel_write_t send, void *context) {
  static microrig_port port;
  if (!port.packet_buffer) {
    require(TVMPlatformMemoryAllocate(PACKET_BYTES, MR_LEGACY_DEVICE, &port.packet_buffer));
  }
  require(mr_legacy_register((microrig_function)MICRORIG_AOT_EXECUTOR, true));
  output.send = send;
  port.context = context;
  port.write = gather;
  port.flush = flush;
  port.clock_ns = read_clock;
  port.nonce = random_byte;
  port.packet_bytes = PACKET_BYTES;
  port.system_lib = TVMSystemLibEntryPoint();
  port.functions = mr_legacy_globals;
  microrig_start(&port);
  return &port;
}

tvm_crt_error_t MicroTVMRpcServerLoop(microtvm_rpc_server_t server, uint8_t **data, size_t *size) {
  (void)server;
  if (!data || !size || *size == 0) return kTvmErrorNoError;
  bool carries_on = microrig_receive(*data, *size);
  *data += *size;
  *size = 0;
  if (stopwatch.running) {
    stopwatch.running = false;
    end_lap();
    require_of_timer(TVMPlatformAfterMeasurement());
  }
  return carries_on ? kTvmErrorNoError : kTvmErrorPlatformShutdown;
}
