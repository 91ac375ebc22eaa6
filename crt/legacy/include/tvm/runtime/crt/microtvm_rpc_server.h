/* The runtime, behind the two calls of microTVM's main loops. */
#ifndef MICRORIG_LEGACY_RPC_SERVER_H
#define MICRORIG_LEGACY_RPC_SERVER_H

#include <stdlib.h>
#include <sys/types.h>
#include <tvm/runtime/crt/crt.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void *microtvm_rpc_server_t;
/* Returns how many bytes it sent. Sending none aborts the firmware. */
typedef ssize_t (*microtvm_rpc_channel_write_t)(void *context, const uint8_t *data, size_t size);

/* TVMPlatformMemoryAllocate must work by now. */
microtvm_rpc_server_t MicroTVMRpcServerInit(microtvm_rpc_channel_write_t send, void *context);

/* Takes all the bytes, and moves `data` and `size` past them. The only other status than success
 * is kTvmErrorPlatformShutdown, after which the server can still be used. */
tvm_crt_error_t MicroTVMRpcServerLoop(microtvm_rpc_server_t server, uint8_t **data, size_t *size);

#ifdef __cplusplus
}
#endif
#endif
