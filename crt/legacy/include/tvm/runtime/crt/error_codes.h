/* The statuses that microTVM's ports return and compare with. The high byte is a category. */
#ifndef MICRORIG_LEGACY_ERROR_CODES_H
#define MICRORIG_LEGACY_ERROR_CODES_H

#include <limits.h>

typedef enum {
  kTvmErrorNoError,

  kTvmErrorFunctionNameNotFound = 0x100, kTvmErrorFunctionIndexInvalid,
  kTvmErrorFunctionRegistryFull, kTvmErrorFunctionAlreadyDefined, kTvmErrorBufferTooSmall,

  kTvmErrorFramingInvalidState = 0x200, kTvmErrorFramingShortPacket, kTvmErrorFramingInvalidEscape,
  kTvmErrorFramingPayloadOverflow, kTvmErrorFramingPayloadIncomplete,

  kTvmErrorWriteStreamShortWrite = 0x300, kTvmErrorWriteStreamLongWrite,

  kTvmErrorSessionInvalidState = 0x400, kTvmErrorSessionReceiveBufferBusy,
  kTvmErrorSessionReceiveBufferShortWrite,

  kTvmErrorPlatformCheckFailure = 0x500, kTvmErrorPlatformMemoryManagerInitialized,
  kTvmErrorPlatformShutdown, kTvmErrorPlatformNoMemory, kTvmErrorPlatformTimerBadState,
  kTvmErrorPlatformStackAllocBadFree,

  kTvmErrorGeneratedInvalidStorageId = 0x600,

  kTvmErrorExecutorModuleAlreadyCreated = 0x700, kTvmErrorExecutorModuleBadContext,
  kTvmErrorExecutorModuleNoSuchInput,

  kTvmErrorFunctionCallNumArguments = 0x800, kTvmErrorFunctionCallWrongArgType,
  kTvmErrorFunctionCallNotImplemented, kTvmErrorFunctionCallInvalidArg,

  kTvmErrorTimeEvaluatorBadHandle = 0x900,

  /* Marks a code of the port's own. It also keeps the type as wide as an int. */
  kTvmErrorSystemErrorMask = INT_MIN
} tvm_crt_error_t;

#endif
