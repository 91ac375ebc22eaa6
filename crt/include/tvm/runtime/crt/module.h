/* A system library: the functions of a model, by name. */
#ifndef MICRORIG_TVM_CRT_MODULE_H
#define MICRORIG_TVM_CRT_MODULE_H

#include <tvm/runtime/c_backend_api.h>

typedef struct TVMFuncRegistry {
  /* A little-endian count (two bytes; one in TVM 0.8), then each name with its NUL. */
  const char *names;
  const TVMBackendPackedCFunc *funcs;
} TVMFuncRegistry;

typedef struct TVMModule {
  const TVMFuncRegistry *registry;
} TVMModule;

/* Defined by the model. */
#ifdef __cplusplus
extern "C"
#endif
const TVMModule *TVMSystemLibEntryPoint(void);

#endif
