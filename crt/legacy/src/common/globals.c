#include "globals.h"

#include <string.h>

enum { MAX_GLOBALS = 16 };

microrig_function mr_legacy_globals[MAX_GLOBALS + 1];

tvm_crt_error_t mr_legacy_register(microrig_function function, bool replace) {
  microrig_function *slot = mr_legacy_globals;
  while (slot->name && strcmp(slot->name, function.name) != 0) slot++;
  if (slot->name && !replace) return kTvmErrorFunctionAlreadyDefined;
  if (slot == mr_legacy_globals + MAX_GLOBALS) return kTvmErrorFunctionRegistryFull;
  if (!slot->name) {
    size_t size = strlen(function.name) + 1;
    void *copy;
    tvm_crt_error_t status = TVMPlatformMemoryAllocate(size, MR_LEGACY_DEVICE, &copy);
    if (status != kTvmErrorNoError) return status;
    slot->name = memcpy(copy, function.name, size);
  }
  slot->call = function.call;
  return kTvmErrorNoError;
}

int TVMFuncRegisterGlobal(const char *name, TVMFunctionHandle function, int replace) {
  TVMBackendPackedCFunc call = (TVMBackendPackedCFunc)(uintptr_t)function;
  return mr_legacy_register((microrig_function){name, call}, replace != 0);
}

tvm_crt_error_t TVMInitializeRuntime(void) { return kTvmErrorNoError; }
