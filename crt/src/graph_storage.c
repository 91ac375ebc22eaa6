#include "access.h"
#include "graph.h"
#include "heap.h"
#include "json.h"

/* Entries that are never alive together share one. */
typedef struct {
  size_t size;
  uint64_t offset;
  void *linked; /* The data, if it is a parameter inside the firmware. */
} storage;

int mr_bad_graph(const char *part) {
  return mr_fail("bad graph: \"%s\" is missing or invalid", part);
}

void *mr_graph_scratch(size_t count, size_t item_bytes) {
  /* Counts are bounded by the length of the JSON, so this cannot overflow. */
  uint64_t size = (uint64_t)count * item_bytes;
  void *memory = mr_allocate(size, MR_WORKSPACE, 0);
  return memory ? memset(memory, 0, (size_t)size) : NULL;
}

/* An attribute is ["list_TYPE", [values]]. */
static const char *attribute(const mr_graph *graph, const char *name) {
  return mr_json_next(mr_json_first(mr_json_member(mr_json_member(graph->json, "attrs"), name)));
}

static bool read_dtype(const char *value, DLDataType *dtype) {
  static const char *const families[] = {"int", "uint", "float", "handle", "bfloat"};
  *dtype = (DLDataType){kDLUInt, 1, 1};
  if (mr_json_equals(value, "bool")) return true;
  if (mr_json_string_bytes(value) == 0) return false;

  for (size_t code = 0; code < sizeof families / sizeof *families; code++) {
    size_t length = strlen(families[code]), bits, lanes = 1;
    if (strncmp(value + 1, families[code], length) != 0) continue;
    const char *rest = value + 1 + length;
    if (!mr_read_digits(&rest, &bits)) return false;
    if (*rest == 'x' && (rest++, !mr_read_digits(&rest, &lanes))) return false;
    *dtype = (DLDataType){(uint8_t)code, (uint8_t)bits, (uint16_t)lanes};
    return *rest == '"' && bits <= UINT8_MAX && lanes <= UINT16_MAX;
  }
  return false;
}

static int load_shapes(mr_graph *graph, const char *shapes) {
  size_t total = 0;
  for (const char *shape = mr_json_first(shapes); shape; shape = mr_json_next(shape)) {
    total += mr_json_count(shape);
  }
  int64_t *extents = mr_executor_array(graph->executor, total, sizeof *extents);
  if (!extents) return -1;

  DLTensor *entry = graph->entries;
  for (const char *shape = mr_json_first(shapes); shape; shape = mr_json_next(shape), entry++) {
    if (*shape != '[') return mr_bad_graph("shape");
    entry->shape = extents;
    for (const char *axis = mr_json_first(shape); axis; axis = mr_json_next(axis), entry->ndim++) {
      size_t extent;
      if (!mr_json_index(axis, PTRDIFF_MAX, &extent)) return mr_bad_graph("shape");
      *extents++ = (int64_t)extent;
    }
  }
  return 0;
}

/* TVM 0.8 links parameters by storage id. Later releases put them inside the kernels. */
static int find_linked_params(storage *storages, size_t count) {
  mr_handle function =
      mr_find_function(mr_make_handle(MR_LIBRARY, MR_WHOLE), "_lookup_linked_param");
  for (size_t id = 0; function && id < count; id++) {
    TVMValue argument = {.v_int64 = (int64_t)id}, found;
    int code = kTVMArgInt, found_code;
    if (TVMFuncCall((TVMFunctionHandle)function, &argument, &code, 1, &found, &found_code)) {
      return -1;
    }
    if (found_code == kTVMOpaqueHandle) storages[id].linked = found.v_handle;
  }
  return 0;
}

static int place_entries(mr_graph *graph, storage *storages, const size_t *storage_ids) {
  uint64_t total = 0;
  for (size_t id = 0; id < graph->entry_count; id++) {
    storages[id].offset = total;
    if (!storages[id].linked) total = mr_add_place(total, storages[id].size);
  }
  uint8_t *data = mr_executor_data(graph->executor, total);
  if (!data) return -1;
  for (size_t i = 0; i < graph->entry_count; i++) {
    const storage *place = &storages[storage_ids[i]];
    graph->entries[i].data = place->linked ? place->linked : data + (size_t)place->offset;
  }
  return 0;
}

int mr_load_entries(mr_graph *graph) {
  const char *shapes = attribute(graph, "shape");
  size_t count = graph->entry_count = mr_json_count(shapes);
  if (count == 0) return mr_bad_graph("shape");
  graph->entries = mr_executor_array(graph->executor, count, sizeof(DLTensor));
  if (!graph->entries || load_shapes(graph, shapes)) return -1;
  storage *storages = mr_graph_scratch(count, sizeof *storages);
  size_t *storage_ids = mr_graph_scratch(count, sizeof *storage_ids);
  if (!storages || !storage_ids) return -1;

  const char *dtype = mr_json_first(attribute(graph, "dltype"));
  const char *id = mr_json_first(attribute(graph, "storage_id"));
  for (size_t i = 0; i < count; i++, dtype = mr_json_next(dtype), id = mr_json_next(id)) {
    DLTensor *entry = &graph->entries[i];
    size_t size;
    entry->device.device_type = kDLCPU;
    if (!read_dtype(dtype, &entry->dtype)) return mr_bad_graph("dltype");
    if (!mr_json_index(id, count, &storage_ids[i])) return mr_bad_graph("storage_id");
    if (mr_tensor_bytes(entry, &size)) return -1;
    if (size > storages[storage_ids[i]].size) storages[storage_ids[i]].size = size;
  }
  return find_linked_params(storages, count) ? -1 : place_entries(graph, storages, storage_ids);
}
