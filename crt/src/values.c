#include "values.h"

#include "access.h"
#include "handles.h"
#include "heap.h"

/* What a value points to, if it is a tensor or bytes. */
typedef union {
  DLTensor tensor;
  TVMByteArray bytes;
} referent;

int mr_malformed(void) { return mr_fail("bad packet: its contents do not match its length"); }

uintptr_t mr_take_address(mr_cursor *cursor) {
  uint64_t address = mr_take_number(cursor, 8);
  if (address != (uintptr_t)address) cursor->failed = true;
  return (uintptr_t)address;
}

uint8_t *mr_take_tensor(mr_cursor *cursor, DLTensor *tensor) {
  uintptr_t data = mr_take_address(cursor);
  mr_take(cursor, sizeof(DLDevice));
  uint32_t rank = (uint32_t)mr_take_number(cursor, 4);
  uint32_t dtype = (uint32_t)mr_take_number(cursor, 4);
  uint8_t *shape = mr_take(cursor, (uint64_t)rank * sizeof(int64_t));
  if (__builtin_add_overflow(data, mr_take_address(cursor), &data)) cursor->failed = true;
  *tensor = (DLTensor){.data = (void *)data, .device = {kDLCPU, 0}, .ndim = (int32_t)rank};
  memcpy(&tensor->dtype, &dtype, sizeof dtype);
  return cursor->failed ? NULL : shape;
}

/* Strings and shapes slide back over bytes that were already read: a string to make room for
 * its NUL, a shape to become aligned. */
static void take_value(mr_cursor *cursor, int code, TVMValue *value, referent *storage) {
  value->v_int64 = 0;
  switch (code) {
    case kTVMNullptr:
      break;
    case kTVMOpaqueHandle:
    case kTVMModuleHandle:
    case kTVMPackedFuncHandle:
      value->v_handle = (void *)mr_take_address(cursor);
      break;
    case kTVMDLTensorHandle: {
      uint8_t *shape = mr_take_tensor(cursor, &storage->tensor);
      if (!shape) break;
      storage->tensor.shape = memmove(shape - (uintptr_t)shape % sizeof(int64_t), shape,
                                      (size_t)storage->tensor.ndim * sizeof(int64_t));
      value->v_handle = storage;
      break;
    }
    case kTVMStr:
    case kTVMBytes: {
      uint64_t size = mr_take_number(cursor, 8);
      char *start = (char *)mr_take(cursor, size);
      if (!start) break;
      if (code == kTVMBytes) {
        storage->bytes = (TVMByteArray){start, (size_t)size};
        value->v_handle = storage;
      } else {
        value->v_str = memmove(start - 1, start, (size_t)size);
        *(start - 1 + (size_t)size) = '\0';
      }
      break;
    }
    default:
      value->v_int64 = (int64_t)mr_take_number(cursor, 8);
  }
}

static bool has_referent(uint32_t code) { return code == kTVMDLTensorHandle || code == kTVMBytes; }

static bool is_argument_code(uint32_t code) {
  return (code <= kTVMBytes && code != kTVMObjectHandle) || code == kTVMArgBool;
}

static void *find_scratch(const mr_cursor *cursor, size_t spare, uint64_t size) {
  uint8_t *end = cursor->next + cursor->left;
  size_t padding = (0 - (uintptr_t)end) % sizeof(int64_t);
  return padding + size <= spare ? end + padding : mr_allocate(size, MR_WORKSPACE, 0);
}

int mr_take_values(mr_cursor *cursor, size_t spare, mr_values *values) {
  uint32_t count = (uint32_t)mr_take_number(cursor, 4);
  mr_cursor codes = *cursor;
  uint32_t referents = 0;
  for (uint32_t i = 0; i < count && !cursor->failed; i++) {
    uint32_t code = (uint32_t)mr_take_number(cursor, 4);
    if (!is_argument_code(code)) return mr_fail("bad packet: type code %zu", (size_t)code);
    referents += has_referent(code);
  }
  if (cursor->failed || count > INT32_MAX) return mr_malformed();

  values->args = find_scratch(cursor, spare,
                              (uint64_t)count * (sizeof(TVMValue) + sizeof(int)) +
                                  (uint64_t)referents * sizeof(referent));
  if (!values->args) return -1;
  referent *storage = (referent *)(values->args + count);
  values->codes = memcpy(storage + referents, codes.next, count * sizeof(int));
  values->count = (int)count;
  for (uint32_t i = 0; i < count; i++) {
    take_value(cursor, values->codes[i], &values->args[i], storage);
    storage += has_referent((uint32_t)values->codes[i]);
  }
  return cursor->failed || cursor->left > 0 ? mr_malformed() : 0;
}

static int check_tensor(const DLTensor *tensor) {
  size_t size, width = tensor->dtype.bits / 8u;
  if (mr_tensor_bytes(tensor, &size) || mr_check_argument(tensor->data, size)) return -1;
  bool aligned = width == 0 || width > 8 || (uintptr_t)tensor->data % width == 0;
  return aligned ? 0 : mr_fail("bad tensor: its data is not aligned");
}

static int check_value(int code, void *handle) {
  mr_callable callable;
  switch (code) {
    case kTVMDLTensorHandle:
      return check_tensor(handle);
    case kTVMOpaqueHandle:
      return handle ? mr_check_argument(handle, 0) : 0;
    case kTVMModuleHandle:
      return mr_check_module((mr_handle)handle);
    case kTVMPackedFuncHandle:
      return mr_resolve((mr_handle)handle, &callable);
    default:
      return 0;
  }
}

int mr_check_values(const mr_values *values) {
  for (int i = 0; i < values->count; i++) {
    if (check_value(values->codes[i], values->args[i].v_handle)) return -1;
  }
  return 0;
}
