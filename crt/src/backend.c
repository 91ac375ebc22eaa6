/* The functions that generated kernels link against. */
#include "handles.h"
#include "heap.h"

void *TVMBackendAllocWorkspace(int device_type MR_UNUSED, int device_id MR_UNUSED, uint64_t size,
                               int type_code MR_UNUSED, int type_bits MR_UNUSED) {
  return mr_allocate(size, MR_WORKSPACE, 0);
}

int TVMBackendFreeWorkspace(int device_type MR_UNUSED, int device_id MR_UNUSED, void *memory) {
  return mr_free(memory, MR_WORKSPACE);
}

int TVMBackendGetFuncFromEnv(void *module MR_UNUSED, const char *name,
                             TVMFunctionHandle *function) {
  mr_handle found = mr_find_function(mr_make_handle(MR_LIBRARY, MR_WHOLE), name);
  *function = (TVMFunctionHandle)(found ? found : mr_find_global(name));
  return *function ? 0 : mr_fail("the firmware has no function %s", name);
}

int TVMFuncCall(TVMFunctionHandle function, TVMValue *args, int *codes, int count,
                TVMValue *result, int *result_code) {
  mr_callable callable;
  if (mr_resolve((mr_handle)function, &callable)) return -1;
  return mr_invoke(&callable, args, codes, count, result, result_code);
}

int TVMBackendParallelLaunch(FTVMParallelLambda body, void *closure, int tasks MR_UNUSED) {
  TVMParallelGroupEnv group = {.num_task = 1};
  return body(0, &group, closure);
}

int TVMBackendParallelBarrier(int task MR_UNUSED, TVMParallelGroupEnv *group MR_UNUSED) {
  return 0;
}
