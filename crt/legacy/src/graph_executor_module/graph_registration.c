#include "../common/globals.h"

tvm_crt_error_t TVMGraphExecutorModule_Register(void) {
  return mr_legacy_register((microrig_function)MICRORIG_GRAPH_EXECUTOR, true);
}
