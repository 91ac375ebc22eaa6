/* What generated kernels ask of the runtime. */
#ifndef MICRORIG_TVM_C_BACKEND_API_H
#define MICRORIG_TVM_C_BACKEND_API_H

#include <tvm/runtime/c_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int (*TVMBackendPackedCFunc)(TVMValue *args, int *codes, int count, TVMValue *result,
                                     int *result_code, void *resource);

/* Heap memory until the host's call returns, or NULL. Only `size` matters. */
void *TVMBackendAllocWorkspace(int device_type, int device_id, uint64_t size, int type_code,
                               int type_bits);
int TVMBackendFreeWorkspace(int device_type, int device_id, void *memory);

/* Looks in the system library, then among the global functions. */
int TVMBackendGetFuncFromEnv(void *module, const char *name, TVMFunctionHandle *function);

/* A parallel loop runs as a single task. */
typedef struct TVMParallelGroupEnv {
  void *sync_handle;
  int32_t num_task;
} TVMParallelGroupEnv;
typedef int (*FTVMParallelLambda)(int task, TVMParallelGroupEnv *group, void *closure);
int TVMBackendParallelLaunch(FTVMParallelLambda body, void *closure, int tasks);
int TVMBackendParallelBarrier(int task, TVMParallelGroupEnv *group);

#ifdef __cplusplus
}
#endif
#endif
