/* Makes functions and executors known to the host. */
#ifndef MICRORIG_LEGACY_CRT_H
#define MICRORIG_LEGACY_CRT_H

#include <inttypes.h>
#include <tvm/runtime/crt/module.h>
#include <tvm/runtime/crt/platform.h>

#ifdef __cplusplus
extern "C" {
#endif

/* There is nothing to set up, so it always succeeds. */
tvm_crt_error_t TVMInitializeRuntime(void);

/* MicroTVMRpcServerInit registers the AOT executor. Registering one again does no harm. */
tvm_crt_error_t TVMAotExecutorModule_Register(void);
tvm_crt_error_t TVMGraphExecutorModule_Register(void);

/* `function` is a TVMBackendPackedCFunc. The name is copied. There is room for 16. */
int TVMFuncRegisterGlobal(const char *name, TVMFunctionHandle function, int replace);

#ifdef __cplusplus
}
#endif
#endif
