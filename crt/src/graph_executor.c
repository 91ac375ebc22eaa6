/* Turns a graph's JSON into an executor's steps. The JSON is not kept. */
#include "graph.h"
#include "json.h"

static const microrig_function methods[] = MR_EXECUTOR_METHODS(mr_load_params);

typedef struct {
  const char *json;
  size_t first_entry, entry_count;
} node;

typedef struct {
  mr_graph graph;
  node *nodes;
  size_t node_count;
} loader;

static int index_nodes(loader *self) {
  const char *nodes = mr_json_member(self->graph.json, "nodes");
  self->node_count = mr_json_count(nodes);
  if (self->node_count == 0) return mr_bad_graph("nodes");
  self->nodes = mr_graph_scratch(self->node_count, sizeof(node));
  if (!self->nodes) return -1;

  const char *json = mr_json_first(nodes);
  const char *row = mr_json_first(mr_json_member(self->graph.json, "node_row_ptr"));
  for (size_t i = 0, start = 0, end; i < self->node_count; i++, start = end) {
    row = mr_json_next(row);
    if (!mr_json_index(row, self->graph.entry_count + 1, &end) || end <= start) {
      return mr_bad_graph("node_row_ptr");
    }
    self->nodes[i] = (node){json, start, end - start};
    json = mr_json_next(json);
  }
  return 0;
}

/* A reference is [node, output, version]. NULL if it points nowhere. */
static DLTensor *referenced_entry(const loader *self, const char *reference) {
  const char *first = mr_json_first(reference);
  size_t id, output;
  if (!mr_json_index(first, self->node_count, &id)) return NULL;
  if (!mr_json_index(mr_json_next(first), self->nodes[id].entry_count, &output)) return NULL;
  return &self->graph.entries[self->nodes[id].first_entry + output];
}

static int load_inputs(loader *self) {
  mr_executor *executor = self->graph.executor;
  const char *ids = mr_json_member(self->graph.json, "arg_nodes");
  if (!ids) return mr_bad_graph("arg_nodes");
  executor->inputs = mr_executor_array(executor, mr_json_count(ids), sizeof(mr_binding));
  if (!executor->inputs) return -1;

  for (const char *value = mr_json_first(ids); value; value = mr_json_next(value)) {
    size_t id;
    if (!mr_json_index(value, self->node_count, &id)) return mr_bad_graph("arg_nodes");
    const char *name = mr_json_member(self->nodes[id].json, "name");
    if (mr_json_string_bytes(name) == 0) return mr_bad_graph("name");
    char *copy = mr_executor_array(executor, mr_json_string_bytes(name), 1);
    if (!copy) return -1;
    mr_json_copy_string(name, copy);
    executor->inputs[executor->input_count++] =
        (mr_binding){copy, &self->graph.entries[self->nodes[id].first_entry]};
  }
  return 0;
}

static int load_outputs(loader *self) {
  mr_executor *executor = self->graph.executor;
  const char *heads = mr_json_member(self->graph.json, "heads");
  if (!heads) return mr_bad_graph("heads");
  executor->outputs = mr_executor_array(executor, mr_json_count(heads), sizeof(mr_binding));
  if (!executor->outputs) return -1;

  for (const char *head = mr_json_first(heads); head; head = mr_json_next(head)) {
    DLTensor *entry = referenced_entry(self, head);
    if (!entry) return mr_bad_graph("heads");
    executor->outputs[executor->output_count++].tensor = entry;
  }
  return 0;
}

static int find_kernel(const char *name, mr_callable *kernel) {
  if (mr_json_string_bytes(name) == 0) return mr_bad_graph("func_name");
  char *copy = mr_graph_scratch(mr_json_string_bytes(name), 1);
  if (!copy) return -1;
  mr_json_copy_string(name, copy);
  mr_handle function = mr_find_function(mr_make_handle(MR_LIBRARY, MR_WHOLE), copy);
  if (!function) return mr_fail("the firmware has no function %s", copy);
  return mr_resolve(function, kernel);
}

/* A kernel takes its node's inputs, then its outputs. */
static int load_step(loader *self, const node *source, const char *kernel, mr_step *step) {
  const char *inputs = mr_json_member(source->json, "inputs");
  if (find_kernel(kernel, &step->function)) return -1;
  step->args = mr_executor_array(self->graph.executor,
                                 mr_json_count(inputs) + source->entry_count, sizeof(TVMValue));
  if (!step->args) return -1;

  for (const char *input = mr_json_first(inputs); input; input = mr_json_next(input)) {
    DLTensor *entry = referenced_entry(self, input);
    if (!entry) return mr_bad_graph("inputs");
    step->args[step->count++].v_handle = entry;
  }
  for (size_t i = 0; i < source->entry_count; i++) {
    step->args[step->count++].v_handle = &self->graph.entries[source->first_entry + i];
  }
  return 0;
}

static int load_steps(loader *self) {
  mr_executor *executor = self->graph.executor;
  executor->steps = mr_executor_array(executor, self->node_count, sizeof(mr_step));
  if (!executor->steps) return -1;

  int most_arguments = 0;
  for (size_t i = 0; i < self->node_count; i++) {
    const node *source = &self->nodes[i];
    const char *kernel = mr_json_member(mr_json_member(source->json, "attrs"), "func_name");
    /* Inputs have no kernel, and "__nop" is a reshape that shares its input's storage. */
    if (mr_json_equals(mr_json_member(source->json, "op"), "null")) continue;
    if (mr_json_equals(kernel, "__nop")) continue;
    mr_step *step = &executor->steps[executor->step_count++];
    if (load_step(self, source, kernel, step)) return -1;
    if (step->count > most_arguments) most_arguments = step->count;
  }
  return mr_executor_set_codes(executor, (size_t)most_arguments);
}

int microrig_create_graph_executor(MR_PACKED_PARAMETERS) {
  if (mr_expect("sm", codes, count)) return -1;
  mr_executor *executor = mr_new_object(sizeof *executor, methods);
  if (!executor) return -1;
  loader self = {.graph = {.executor = executor, .json = mr_json_root(args[0].v_str)}};
  int status = mr_load_entries(&self.graph) || index_nodes(&self) || load_inputs(&self) ||
               load_outputs(&self) || load_steps(&self);
  return mr_executor_finish(executor, status, result, result_code);
}
