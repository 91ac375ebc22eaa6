#include <string.h>
#include <tvm/runtime/crt/aot_executor_module.h>
#include <tvm/runtime/crt/graph_executor_module.h>
#include <tvm/runtime/crt/logging.h>
#include <tvm/runtime/crt/microtvm_rpc_server.h>
#include <tvm/runtime/crt/page_allocator.h>
#include <unistd.h>

#include "crt_config.h"

extern MemoryManagerInterface *pages;
extern int measurements;

#define PACKED(name) \
  static int name(TVMValue *args, int *, int count, TVMValue *result, int *result_code, void *)

PACKED(report) {
  CHECK_EQ(count, 1, "got %d arguments", count);
  LOG_INFO("asked for %s\n", args[0].v_str);
  LOG_DEBUG("too detailed to show");
  result->v_int64 = strcmp(args[0].v_str, "blocks") == 0 ? pages->vleak_size : measurements;
  *result_code = kTVMArgInt;
  return 0;
}

// Like a UART's driver, it may take only a part.
static ssize_t send(void *fd, const uint8_t *data, size_t size) {
  return write(*static_cast<int *>(fd), data, size < 50 ? size : 50);
}

int main() {
  static int output = STDOUT_FILENO;
  CHECK(TVMPlatformInitialize() == kTvmErrorNoError);
  microtvm_rpc_server_t server = MicroTVMRpcServerInit(send, &output);
  CHECK_EQ(TVMGraphExecutorModule_Register(), kTvmErrorNoError, "no graph executor");

  char name[] = "port.report";
  CHECK(TVMFuncRegisterGlobal(name, (TVMFunctionHandle)report, 0) == 0);
  CHECK(TVMFuncRegisterGlobal(name, nullptr, 0) == kTvmErrorFunctionAlreadyDefined);
  name[0] = '?';

  uint8_t chunk[300];
  for (ssize_t got; (got = read(STDIN_FILENO, chunk, sizeof chunk)) > 0;) {
    uint8_t *next = chunk;
    for (size_t left = got; left > 0;) {
      if (MicroTVMRpcServerLoop(server, &next, &left) != kTvmErrorNoError) return 0;
    }
  }
}
