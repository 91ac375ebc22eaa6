#include "executor.h"

#include "access.h"
#include "heap.h"

static void *allocate_zeros(mr_executor *executor, uint64_t size, mr_use use) {
  void *memory = mr_allocate(size, use, executor->object.id);
  return memory ? memset(memory, 0, (size_t)size) : NULL;
}

void *mr_executor_array(mr_executor *executor, size_t count, size_t item_bytes) {
  size_t size;
  if (__builtin_mul_overflow(count, item_bytes, &size)) size = SIZE_MAX;
  return allocate_zeros(executor, size, MR_PRIVATE);
}

uint8_t *mr_executor_data(mr_executor *executor, uint64_t size) {
  return allocate_zeros(executor, size, MR_EXECUTOR_DATA);
}

uint64_t mr_add_place(uint64_t total, size_t size) {
  if (total > SIZE_MAX / 4 || size > SIZE_MAX / 4) return UINT64_MAX;
  return total + (size + MR_ALIGNMENT - 1) / MR_ALIGNMENT * MR_ALIGNMENT;
}

int mr_executor_set_codes(mr_executor *executor, size_t count) {
  executor->codes = mr_executor_array(executor, count, sizeof(int));
  if (!executor->codes) return -1;
  for (size_t i = 0; i < count; i++) executor->codes[i] = kTVMDLTensorHandle;
  return 0;
}

int mr_executor_finish(mr_executor *executor, int status, TVMValue *result, int *result_code) {
  if (status != 0) {
    mr_free_owned(executor->object.id);
    return -1;
  }
  result->v_handle = (void *)mr_make_handle(executor->object.id, MR_WHOLE);
  *result_code = kTVMModuleHandle;
  return 0;
}

mr_binding *mr_find_input(const mr_executor *executor, const char *name, size_t length) {
  for (size_t i = 0; i < executor->input_count; i++) {
    mr_binding *input = &executor->inputs[i];
    if (strlen(input->name) == length && memcmp(input->name, name, length) == 0) return input;
  }
  return NULL;
}

static mr_binding *numbered(mr_binding *bindings, size_t total, const TVMValue *args,
                            const int *codes, int count) {
  if (mr_expect("i", codes, count)) return NULL;
  if ((uint64_t)args[0].v_int64 < total) return &bindings[args[0].v_int64];
  mr_fail("bad arguments: the index must be below %zu", total);
  return NULL;
}

/* The input that the first argument names or numbers. */
static mr_binding *chosen_input(const mr_executor *executor, const TVMValue *args,
                                const int *codes, int count) {
  if (count == 0 || codes[0] != kTVMStr) {
    return numbered(executor->inputs, executor->input_count, args, codes, count);
  }
  mr_binding *input = mr_find_input(executor, args[0].v_str, strlen(args[0].v_str));
  if (input) return input;
  mr_fail("the model has no input '%s'. Its inputs: ", args[0].v_str);
  for (size_t i = 0; i < executor->input_count; i++) {
    if (i > 0) mr_extend_error(", ");
    mr_extend_error(executor->inputs[i].name);
  }
  return NULL;
}

static int return_tensor(const mr_binding *binding, TVMValue *result, int *result_code) {
  if (!binding) return -1;
  result->v_handle = binding->tensor;
  *result_code = kTVMNDArrayHandle;
  return 0;
}

static int return_count(size_t number, TVMValue *result, int *result_code) {
  result->v_int64 = (int64_t)number;
  *result_code = kTVMArgInt;
  return 0;
}

int mr_get_input(MR_PACKED_PARAMETERS) {
  return return_tensor(chosen_input(resource, args, codes, count), result, result_code);
}

int mr_get_input_index(MR_PACKED_PARAMETERS) {
  const mr_executor *executor = resource;
  const mr_binding *input = chosen_input(executor, args, codes, count);
  return input ? return_count((size_t)(input - executor->inputs), result, result_code) : -1;
}

int mr_get_input_name(MR_PACKED_PARAMETERS) {
  const mr_binding *input = chosen_input(resource, args, codes, count);
  if (!input) return -1;
  result->v_str = input->name;
  *result_code = kTVMStr;
  return 0;
}

int mr_get_num_inputs(MR_PACKED_PARAMETERS) {
  return return_count(((const mr_executor *)resource)->input_count, result, result_code);
}

int mr_get_num_outputs(MR_PACKED_PARAMETERS) {
  return return_count(((const mr_executor *)resource)->output_count, result, result_code);
}

/* get_output(index) returns the tensor; get_output(index, destination) copies it. */
int mr_get_output(MR_PACKED_PARAMETERS) {
  const mr_executor *executor = resource;
  mr_binding *output = numbered(executor->outputs, executor->output_count, args, codes, count);
  if (!output || count == 1) return return_tensor(output, result, result_code);
  return mr_expect("it", codes, count) ? -1 : mr_copy_tensor(output->tensor, args[1].v_handle);
}

int mr_set_input(MR_PACKED_PARAMETERS) {
  const mr_binding *input = chosen_input(resource, args, codes, count);
  if (!input || mr_expect(codes[0] == kTVMStr ? "st" : "it", codes, count)) return -1;
  return mr_copy_tensor(args[1].v_handle, input->tensor);
}

int mr_run(MR_PACKED_PARAMETERS) {
  const mr_executor *executor = resource;
  for (size_t i = 0; i < executor->step_count; i++) {
    const mr_step *step = &executor->steps[i];
    TVMValue ignored;
    int ignored_code;
    if (mr_invoke(&step->function, step->args, executor->codes, step->count, &ignored,
                  &ignored_code)) {
      return -1;
    }
  }
  return 0;
}

int mr_unsupported(MR_PACKED_PARAMETERS) {
  return mr_fail("this executor method is not available on a device");
}
