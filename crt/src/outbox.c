#include "outbox.h"

#include "frame.h"

mr_session_state mr_session;

static struct {
  mr_frame_writer frame;
  uint32_t crc32;
  bool has_crc32;
} message;

static void write_bytes(const void *data, size_t size) {
  if (size > 0) mr_port->write(mr_port->context, data, size);
}

void mr_resynchronize(void) {
  static const uint8_t idle = MR_FRAME_IDLE;
  if (!mr_session.raw) write_bytes(&idle, 1);
}

void mr_message_begin(mr_kind kind, size_t body_bytes) {
  uint16_t id = kind == MR_TERMINATE || kind == MR_LOG ? 0 : mr_session.id;
  const uint8_t header[MR_SESSION_HEADER_BYTES] = {(uint8_t)id, (uint8_t)(id >> 8), (uint8_t)kind};
  if (mr_session.raw) {
    uint64_t length = body_bytes;
    write_bytes(&header[2], 1);
    /* A packet begins with a length of its own. */
    if (kind != MR_PACKET) write_bytes(&length, sizeof length);
    return;
  }
  message.frame.write = mr_port->write;
  message.frame.context = mr_port->context;
  message.has_crc32 = kind == MR_STATUS || kind == MR_ANSWER;
  message.crc32 = MR_CRC32_START;
  size_t size = sizeof header + body_bytes + (message.has_crc32 ? MR_CRC32_BYTES : 0);
  mr_frame_begin(&message.frame, (uint32_t)size);
  mr_message_put(header, sizeof header);
}

void mr_message_put(const void *data, size_t size) {
  if (mr_session.raw) {
    write_bytes(data, size);
    return;
  }
  for (size_t i = 0; message.has_crc32 && i < size; i++) {
    message.crc32 = mr_crc32(message.crc32, ((const uint8_t *)data)[i]);
  }
  mr_frame_put(&message.frame, data, size);
}

void mr_message_end(void) {
  if (!mr_session.raw) {
    uint32_t crc32 = ~message.crc32;
    if (message.has_crc32) mr_frame_put(&message.frame, &crc32, sizeof crc32);
    mr_frame_end(&message.frame);
  }
  if (mr_port->flush) mr_port->flush(mr_port->context);
}

void mr_send(mr_kind kind, const void *body, size_t size) {
  mr_message_begin(kind, size);
  mr_message_put(body, size);
  mr_message_end();
}
