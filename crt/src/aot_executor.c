/* An executor with one step: a packed AOT model's entry point, on the tensors that the model's
 * metadata lists. */
#include <tvm/runtime/metadata_types.h>

#include "access.h"
#include "executor.h"
#include "heap.h"

static const microrig_function methods[] = MR_EXECUTOR_METHODS(mr_unsupported);

static int find_joined(const char *prefix, const char *middle, const char *suffix,
                       mr_callable *callable) {
  const char *parts[] = {prefix, middle, suffix};
  char *name = mr_allocate(strlen(prefix) + strlen(middle) + strlen(suffix) + 1, MR_WORKSPACE, 0);
  if (!name) return -1;
  for (size_t i = 0, used = 0; i < 3; used += strlen(parts[i++])) {
    memcpy(name + used, parts[i], strlen(parts[i]) + 1);
  }
  mr_handle function = mr_find_function(mr_make_handle(MR_LIBRARY, MR_WHOLE), name);
  int status = function ? mr_resolve(function, callable)
                        : mr_fail("the firmware has no function %s", name);
  mr_free(name, MR_WORKSPACE);
  return status;
}

static const TVMMetadata *read_metadata(const char *model_name) {
  mr_callable getter;
  TVMValue metadata;
  int code;
  if (find_joined("tvmgen_", model_name, "_get_c_metadata", &getter)) return NULL;
  return mr_invoke(&getter, NULL, NULL, 0, &metadata, &code) ? NULL : metadata.v_handle;
}

/* The entry point takes the inputs, then the outputs, then the workspace pools. */
static const TVMTensorInfo *argument_info(const TVMMetadata *model, size_t index) {
  if (index < (size_t)model->num_inputs) return &model->inputs[index];
  index -= (size_t)model->num_inputs;
  if (index < (size_t)model->num_outputs) return &model->outputs[index];
  return &model->workspace_pools[index - (size_t)model->num_outputs];
}

static int make_tensors(mr_executor *executor, const TVMMetadata *model, size_t count) {
  DLTensor *tensors = mr_executor_array(executor, count, sizeof *tensors);
  if (!tensors) return -1;
  uint64_t total = 0;
  for (size_t i = 0; i < count; i++) {
    const TVMTensorInfo *info = argument_info(model, i);
    tensors[i] = (DLTensor){.device = {kDLCPU, 0},
                            .ndim = (int32_t)info->num_shape,
                            .dtype = info->dtype,
                            .shape = (int64_t *)(uintptr_t)info->shape,
                            .byte_offset = total};
    size_t size;
    if (mr_tensor_bytes(&tensors[i], &size)) return -1;
    total = mr_add_place(total, size);
    executor->inputs[i] = (mr_binding){info->name, &tensors[i]};
    executor->steps->args[i].v_handle = &tensors[i];
  }
  /* One block, so that an error can give the whole size. */
  uint8_t *data = mr_executor_data(executor, total);
  if (!data) return -1;
  for (size_t i = 0; i < count; i++) {
    tensors[i].data = data + (size_t)tensors[i].byte_offset;
    tensors[i].byte_offset = 0;
  }
  return 0;
}

static int build(mr_executor *executor, const TVMMetadata *model) {
  executor->input_count = (size_t)model->num_inputs;
  executor->output_count = (size_t)model->num_outputs;
  size_t count = executor->input_count + executor->output_count;
  count += (size_t)model->num_workspace_pools;

  mr_step *step = executor->steps = mr_executor_array(executor, 1, sizeof *step);
  if (!step || find_joined("", model->mod_name, "_run", &step->function)) return -1;
  executor->step_count = 1;
  step->count = (int)count;
  step->args = mr_executor_array(executor, count, sizeof(TVMValue));
  executor->inputs = mr_executor_array(executor, count, sizeof(mr_binding));
  if (!step->args || !executor->inputs) return -1;
  executor->outputs = executor->inputs + executor->input_count;

  /* The entry point appends its constant pools to the arguments, but reads their codes here. */
  if (mr_executor_set_codes(executor, count + (size_t)model->num_constant_pools)) return -1;
  return make_tensors(executor, model, count);
}

int microrig_create_aot_executor(MR_PACKED_PARAMETERS) {
  /* Early releases of TVM do not pass the model's name. */
  if (mr_expect(count > 2 ? "mds" : "md", codes, count)) return -1;
  const TVMMetadata *model = read_metadata(count > 2 ? args[2].v_str : "default");
  mr_executor *executor = model ? mr_new_object(sizeof *executor, methods) : NULL;
  if (!executor) return -1;
  return mr_executor_finish(executor, build(executor, model), result, result_code);
}
