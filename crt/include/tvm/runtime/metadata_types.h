/* How a packed AOT model describes itself, through tvmgen_NAME_get_c_metadata.
 * Generated code initialises these structs by position. */
#ifndef MICRORIG_TVM_METADATA_TYPES_H
#define MICRORIG_TVM_METADATA_TYPES_H

#include <tvm/runtime/c_runtime_api.h>

typedef struct TVMTensorInfo {
  const char *name;
  const int64_t *shape;
  int64_t num_shape; /* The rank. */
  DLDataType dtype;
} TVMTensorInfo;

typedef struct TVMConstantInfo {
  const char *name_hint;
  int64_t byte_offset, data_len;
  const void *data_bytes;
} TVMConstantInfo;

typedef struct TVMMetadata {
  int64_t version;
  const TVMTensorInfo *inputs;
  int64_t num_inputs;
  const TVMTensorInfo *outputs;
  int64_t num_outputs;
  const TVMTensorInfo *workspace_pools;
  int64_t num_workspace_pools;
  const TVMConstantInfo *constant_pools;
  int64_t num_constant_pools;
  const char *mod_name; /* "tvmgen_NAME". The executor calls this name with "_run" added. */
} TVMMetadata;

#endif
