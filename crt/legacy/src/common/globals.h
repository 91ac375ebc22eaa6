#ifndef MICRORIG_LEGACY_GLOBALS_H
#define MICRORIG_LEGACY_GLOBALS_H

#include <microrig/runtime.h>
#include <tvm/runtime/crt/crt.h>

#define MR_LEGACY_DEVICE ((DLDevice){kDLCPU, 0})

/* What has been registered, in the form that a microrig_port takes. */
extern microrig_function mr_legacy_globals[];

tvm_crt_error_t mr_legacy_register(microrig_function function, bool replace);

#endif
