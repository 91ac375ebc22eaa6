#include "../common/globals.h"

tvm_crt_error_t TVMAotExecutorModule_Register(void) {
  return mr_legacy_register((microrig_function)MICRORIG_AOT_EXECUTOR, true);
}
