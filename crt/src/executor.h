/* What the AOT and graph executors share: tensors, and a list of calls on them. */
#ifndef MICRORIG_EXECUTOR_H
#define MICRORIG_EXECUTOR_H

#include "handles.h"

typedef struct {
  const char *name;
  DLTensor *tensor;
} mr_binding;

typedef struct {
  mr_callable function;
  TVMValue *args;
  int count;
} mr_step;

typedef struct {
  mr_object object;
  mr_binding *inputs, *outputs;
  mr_step *steps;
  size_t input_count, output_count, step_count;
  int *codes; /* "Tensor", for as many arguments as any step has. */
} mr_executor;

/* Zeroed memory that is freed with the executor, or NULL with the error set. */
void *mr_executor_array(mr_executor *executor, size_t count, size_t item_bytes);
/* Zeroed memory for tensors' data, likewise. */
uint8_t *mr_executor_data(mr_executor *executor, uint64_t size);
/* Adds an aligned place of `size` bytes to a total, which stops growing before it overflows. */
uint64_t mr_add_place(uint64_t total, size_t size);
int mr_executor_set_codes(mr_executor *executor, size_t count);
/* Returns the module if `status` is 0, and otherwise frees the executor. */
int mr_executor_finish(mr_executor *executor, int status, TVMValue *result, int *result_code);

/* NULL for an unknown name. */
mr_binding *mr_find_input(const mr_executor *executor, const char *name, size_t length);

int mr_get_input(MR_PACKED_PARAMETERS);
int mr_get_input_index(MR_PACKED_PARAMETERS);
int mr_get_input_name(MR_PACKED_PARAMETERS);
int mr_get_num_inputs(MR_PACKED_PARAMETERS);
int mr_get_num_outputs(MR_PACKED_PARAMETERS);
int mr_get_output(MR_PACKED_PARAMETERS);
int mr_set_input(MR_PACKED_PARAMETERS);
int mr_run(MR_PACKED_PARAMETERS);
int mr_unsupported(MR_PACKED_PARAMETERS);

/* TVM's Python classes look up even the methods that no firmware can offer. */
#define MR_EXECUTOR_METHODS(load_params)                                                  \
  {                                                                                       \
    {"run", mr_run}, {"get_input", mr_get_input}, {"get_output", mr_get_output},          \
        {"set_input", mr_set_input}, {"get_input_index", mr_get_input_index},             \
        {"get_input_name", mr_get_input_name}, {"get_num_inputs", mr_get_num_inputs},     \
        {"get_num_outputs", mr_get_num_outputs}, {"load_params", load_params},            \
        {"get_input_info", mr_unsupported}, {"share_params", mr_unsupported}, {NULL, NULL} \
  }

#endif
