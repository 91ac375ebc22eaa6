#include "handles.h"

#include "access.h"
#include "heap.h"

/* Ids keep rising through a session, so that a stale handle does not reach a newer object. */
static uint16_t latest_id;

void mr_handles_reset(void) { latest_id = 0; }

static mr_object *find_object(uintptr_t id) {
  for (mr_block *block = NULL; (block = mr_next_block(block));) {
    if (block->use == MR_OBJECT && block->owner == id) return mr_block_data(block);
  }
  return NULL;
}

void *mr_new_object(uint64_t size, const microrig_function *methods) {
  for (unsigned tries = 0; ++latest_id < MR_FIRST_OBJECT || find_object(latest_id); tries++) {
    if (tries < UINT16_MAX) continue;
    mr_fail("too many objects");
    return NULL;
  }
  mr_object *object = mr_allocate(size, MR_OBJECT, latest_id);
  if (!object) return NULL;
  memset(object, 0, (size_t)size);
  *object = (mr_object){.methods = methods, .references = 1, .id = latest_id};
  return object;
}

static int bad_handle(mr_handle handle) { return mr_fail("bad handle 0x%zx", (size_t)handle); }

void mr_retain(mr_handle handle) {
  mr_object *object = find_object(mr_owner(handle));
  if (object) object->references++;
}

int mr_release(mr_handle handle) {
  if (mr_owner(handle) < MR_FIRST_OBJECT) return 0;
  mr_object *object = find_object(mr_owner(handle));
  if (!object) return bad_handle(handle);
  if (--object->references > 0) return 0;
  mr_handle retained = object->retained;
  mr_free_owned(object->id);
  return mr_release(retained);
}

/* A cursor over any owner's functions: the library's packed names, or a table. */
typedef struct {
  const microrig_function *table;
  const char *names;
  size_t names_left, index;
  mr_callable current;
} listing;

static listing list_functions(uintptr_t owner) {
  listing list = {0};
  if (owner == MR_BUILT_IN) {
    list.table = mr_built_ins;
  } else if (owner == MR_PLATFORM) {
    list.table = mr_port->functions;
  } else if (owner != MR_LIBRARY) {
    mr_object *object = find_object(owner);
    list.table = object ? object->methods : NULL;
    list.current.resource = object;
  } else if (mr_port->system_lib) {
    const uint8_t *table = (const uint8_t *)mr_port->system_lib->registry->names;
    /* Where TVM 0.9 put the count's high byte, 0.8 has a name's first letter. */
    bool wide = table[1] < ' ';
    list.names_left = table[0] + (wide ? table[1] * 256u : 0);
    list.names = (const char *)table + 1 + wide;
  }
  return list;
}

static bool advance(listing *list) {
  if (list->table && list->table[list->index].name) {
    list->current.name = list->table[list->index].name;
    list->current.call = list->table[list->index].call;
  } else if (list->names_left > 0) {
    const TVMBackendPackedCFunc *slot = &mr_port->system_lib->registry->funcs[list->index];
    list->current = (mr_callable){list->names, *slot, (void *)(uintptr_t)slot};
    list->names += strlen(list->names) + 1;
    list->names_left--;
  } else {
    return false;
  }
  list->index++;
  return true;
}

mr_handle mr_find_function(mr_handle module, const char *name) {
  for (listing list = list_functions(mr_owner(module)); advance(&list);) {
    if (strcmp(list.current.name, name) != 0) continue;
    return mr_make_handle((unsigned)mr_owner(module), list.index - 1);
  }
  return 0;
}

mr_handle mr_find_global(const char *name) {
  mr_handle function = mr_find_function(mr_make_handle(MR_PLATFORM, MR_WHOLE), name);
  return function ? function : mr_find_function(mr_make_handle(MR_BUILT_IN, MR_WHOLE), name);
}

int mr_check_module(mr_handle module) {
  bool exists = mr_owner(module) == MR_LIBRARY || find_object(mr_owner(module));
  return exists && (module & MR_WHOLE) == MR_WHOLE ? 0 : bad_handle(module);
}

int mr_resolve(mr_handle function, mr_callable *callable) {
  for (listing list = list_functions(mr_owner(function)); advance(&list);) {
    if (list.index - 1 != (function & MR_WHOLE)) continue;
    *callable = list.current;
    return 0;
  }
  return bad_handle(function);
}

int mr_check_signature(const mr_callable *callable, const TVMValue *args, const int *codes,
                       int count) {
  const microrig_signature *wanted = mr_port->signatures;
  while (wanted && wanted->name && strcmp(wanted->name, callable->name) != 0) wanted++;
  if (!wanted || !wanted->name) return 0;
  size_t tensors = 0, total = 0, size;
  for (int i = 0; i < count; i++) {
    if (codes[i] != kTVMDLTensorHandle || mr_tensor_bytes(args[i].v_handle, &size)) continue;
    tensors++;
    total += size;
  }
  if (tensors == wanted->tensor_count && total >= wanted->total_bytes) return 0;
  return mr_fail("bad arguments: %s takes %zu tensors, of %zu bytes in all", wanted->name,
                 wanted->tensor_count, wanted->total_bytes);
}

int mr_invoke(const mr_callable *callable, TVMValue *args, int *codes, int count,
              TVMValue *result, int *result_code) {
  *result_code = kTVMNullptr;
  int status = callable->call(args, codes, count, result, result_code, callable->resource);
  if (status == 0) return 0;
  if (*TVMGetLastError() != '\0') return -1;
  return mr_fail("%s failed with status %s%zu", callable->name, status < 0 ? "-" : "",
                 (size_t)(status < 0 ? 0u - (unsigned)status : (unsigned)status));
}

int mr_expect(const char *types, const int *codes, int count) {
  /* Indexed by type code. Unsigned and bool count as int, and null as a handle. */
  static const char letters[] = "ii.hh.dt.mfsb..i";
  for (int i = 0; types[i] != '\0'; i++) {
    if (i < count && (unsigned)codes[i] < sizeof letters && letters[codes[i]] == types[i]) continue;
    return mr_fail("bad arguments: number %zu is missing or has the wrong type", (size_t)i + 1);
  }
  return 0;
}
