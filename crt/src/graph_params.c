/* A parameter dictionary: a magic number, all the names, then all the tensors. */
#include "access.h"
#include "cursor.h"
#include "graph.h"

#define DICTIONARY_MAGIC UINT64_C(0xF7E58D4F05049CB7)
#define TENSOR_MAGIC UINT64_C(0xDD5E40F096B4A13F)

static int damaged(void) { return mr_fail("bad parameters: not a whole parameter dictionary"); }

static const uint8_t *take_sized(mr_cursor *cursor, size_t *size) {
  uint64_t declared = mr_take_number(cursor, 8);
  *size = (size_t)declared;
  return mr_take(cursor, declared);
}

static bool take_magic(mr_cursor *cursor, uint64_t magic) {
  bool matches = mr_take_number(cursor, 8) == magic;
  return mr_take(cursor, 8) && matches; /* A reserved word follows. */
}

static const uint8_t *take_tensor_data(mr_cursor *cursor, size_t *size) {
  if (!take_magic(cursor, TENSOR_MAGIC)) return NULL;
  mr_take(cursor, sizeof(DLDevice));
  uint64_t rank = mr_take_number(cursor, 4);
  mr_take(cursor, sizeof(DLDataType) + rank * sizeof(int64_t));
  return take_sized(cursor, size);
}

static int fill_input(const mr_binding *input, const uint8_t *data, size_t size) {
  size_t room;
  if (mr_tensor_bytes(input->tensor, &room)) return -1;
  if (size != room) {
    return mr_fail("bad parameters: '%s' has %zu bytes and not %zu", input->name, size, room);
  }
  if (mr_check_range(input->tensor->data, size)) return -1;
  memcpy(input->tensor->data, data, size);
  return 0;
}

int mr_load_params(MR_PACKED_PARAMETERS) {
  if (mr_expect("b", codes, count)) return -1;
  const TVMByteArray *blob = args[0].v_handle;
  mr_cursor tensors = {(uint8_t *)(uintptr_t)blob->data, blob->size, false};
  if (!take_magic(&tensors, DICTIONARY_MAGIC)) return damaged();
  uint64_t total = mr_take_number(&tensors, 8);
  mr_cursor names = tensors;
  size_t length, size;
  for (uint64_t i = 0; i < total && !tensors.failed; i++) take_sized(&tensors, &length);
  if (mr_take_number(&tensors, 8) != total || tensors.failed) return damaged();

  for (uint64_t i = 0; i < total; i++) {
    const char *name = (const char *)take_sized(&names, &length);
    const uint8_t *data = take_tensor_data(&tensors, &size);
    if (!data) return damaged();
    /* As in TVM, parameters that the graph does not use are passed over. */
    const mr_binding *input = mr_find_input(resource, name, length);
    if (input && fill_input(input, data, size)) return -1;
  }
  return 0;
}
