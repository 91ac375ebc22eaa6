#include "inbox.h"

#include "heap.h"

static struct {
  mr_request request;
  uint64_t committed;
  uint8_t *stream; /* Where bytes beyond the capacity go. */
  bool taken;
} inbox;

void mr_inbox_reset(void) {
  memset(&inbox, 0, sizeof inbox);
  inbox.request.data = mr_port->packet_buffer;
  inbox.request.capacity = mr_port->packet_bytes;
}

static bool is_in_heap(void) { return inbox.request.data != mr_port->packet_buffer; }

static void return_to_buffer(void) {
  if (is_in_heap()) mr_free(inbox.request.data, MR_PRIVATE);
  inbox.request.data = mr_port->packet_buffer;
  inbox.request.capacity = mr_port->packet_bytes;
}

/* Until now the previous reply could point into its arguments. This also collects what a failed
 * kernel left behind. */
static void begin_request(void) {
  mr_free_workspace();
  return_to_buffer();
  mr_inbox_reset();
}

static uint64_t declared_size(void) {
  uint64_t length;
  memcpy(&length, inbox.request.data, sizeof length);
  return length > UINT64_MAX - sizeof length ? UINT64_MAX : length + sizeof length;
}

/* When this fails the excess is dropped, and the request is answered with the error. */
static void outgrow_buffer(bool trusted) {
  mr_request *request = &inbox.request;
  uint64_t size = declared_size();
  if (size <= request->capacity) return;
  inbox.stream = trusted ? mr_stream_target(request) : NULL;
  request->streamed = inbox.stream != NULL;
  uint8_t *larger = request->streamed ? NULL : mr_allocate(size, MR_PRIVATE, 0);
  if (!larger) return;
  request->data = memcpy(larger, request->data, request->capacity);
  request->capacity = (size_t)size;
}

void mr_inbox_add(const uint8_t *data, size_t size, bool trusted) {
  mr_request *request = &inbox.request;
  if (inbox.taken) begin_request();
  while (size > 0) {
    if (request->size == request->capacity && !is_in_heap()) outgrow_buffer(trusted);
    size_t part = size;
    if (request->size < request->capacity) {
      size_t room = request->capacity - (size_t)request->size;
      if (part > room) part = room;
      memcpy(request->data + (size_t)request->size, data, part);
    } else if (inbox.stream) {
      memcpy(inbox.stream + (size_t)(request->size - request->capacity), data, part);
    }
    request->size += part;
    data += part;
    size -= part;
  }
}

void mr_inbox_commit(void) { inbox.committed = inbox.request.size; }

void mr_inbox_roll_back(void) {
  if (inbox.taken) return;
  inbox.request.size = inbox.committed;
  /* The length that sized a heap block may itself have been damaged. */
  if (inbox.committed < sizeof(uint64_t)) return_to_buffer();
}

uint64_t mr_inbox_missing(void) {
  uint64_t size = inbox.taken ? 0 : inbox.request.size;
  uint64_t needed = size < sizeof(uint64_t) ? sizeof(uint64_t) : declared_size();
  return size < needed ? needed - size : 0;
}

const mr_request *mr_inbox_take(void) {
  if (inbox.taken) begin_request();
  inbox.taken = true;
  return &inbox.request;
}
