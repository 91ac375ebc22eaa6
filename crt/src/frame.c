#include "frame.h"

enum { ESCAPE = 0xFF, START = 0xFD };
enum { BETWEEN_FRAMES, IN_LENGTH, IN_PAYLOAD, IN_CRC };

/* Polynomial 0x1021, a byte at a time without a table. */
uint16_t mr_crc16(uint16_t crc, uint8_t byte) {
  unsigned top = (unsigned)(crc >> 8) ^ byte;
  top ^= top >> 4;
  return (uint16_t)((unsigned)crc << 8 ^ top << 12 ^ top << 5 ^ top);
}

/* zlib's polynomial. Two lookups in 64 bytes keep up with any UART. */
uint32_t mr_crc32(uint32_t crc, uint8_t byte) {
  static const uint32_t by_nibble[16] = {
      0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
      0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
      0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
  crc ^= byte;
  crc = crc >> 4 ^ by_nibble[crc & 15];
  return crc >> 4 ^ by_nibble[crc & 15];
}

static uint16_t crc_of_start(void) { return mr_crc16(mr_crc16(MR_CRC16_START, ESCAPE), START); }

static uint16_t crc_as_sent(uint16_t crc, uint8_t byte) {
  crc = mr_crc16(crc, byte);
  return byte == ESCAPE ? mr_crc16(crc, byte) : crc;
}

static void put_number(mr_frame_writer *writer, uint32_t number, size_t size) {
  const uint8_t bytes[] = {(uint8_t)number, (uint8_t)(number >> 8), (uint8_t)(number >> 16),
                           (uint8_t)(number >> 24)};
  mr_frame_put(writer, bytes, size);
}

void mr_frame_begin(mr_frame_writer *writer, uint32_t payload_bytes) {
  static const uint8_t start[] = {ESCAPE, START};
  writer->write(writer->context, start, sizeof start);
  writer->crc = crc_of_start();
  put_number(writer, payload_bytes, 4);
}

void mr_frame_put(mr_frame_writer *writer, const void *data, size_t size) {
  const uint8_t *bytes = data;
  size_t unsent = 0;
  for (size_t i = 0; i < size; i++) {
    writer->crc = crc_as_sent(writer->crc, bytes[i]);
    if (bytes[i] == ESCAPE) {
      /* The escape ends this run and also begins the next, which doubles it. */
      writer->write(writer->context, bytes + unsent, i + 1 - unsent);
      unsent = i;
    }
  }
  if (size > 0) writer->write(writer->context, bytes + unsent, size - unsent);
}

void mr_frame_end(mr_frame_writer *writer) { put_number(writer, writer->crc, 2); }

static void enter(mr_frame_reader *reader, uint8_t field) {
  reader->field = field;
  reader->received = 0;
}

static mr_frame_event read_field(mr_frame_reader *reader, uint8_t byte) {
  if (reader->field == IN_LENGTH && reader->received == 4) enter(reader, IN_PAYLOAD);
  if (reader->field == IN_PAYLOAD && reader->received == reader->length) enter(reader, IN_CRC);

  uint32_t index = reader->received++;
  if (reader->field == IN_CRC) {
    reader->crc ^= (uint16_t)(byte << 8 * index);
    if (index == 0) return MR_FRAME_NOTHING;
    enter(reader, BETWEEN_FRAMES);
    return reader->crc == 0 ? MR_FRAME_INTACT : MR_FRAME_DAMAGED;
  }
  reader->crc = crc_as_sent(reader->crc, byte);
  if (reader->field == IN_PAYLOAD) return MR_FRAME_PAYLOAD;
  reader->length |= (uint32_t)byte << 8 * index;
  return MR_FRAME_NOTHING;
}

mr_frame_event mr_frame_read(mr_frame_reader *reader, uint8_t byte) {
  bool escaped = reader->escaped;
  bool in_frame = reader->field != BETWEEN_FRAMES;
  /* Outside a frame nothing is doubled, so noise that ends in FF cannot hide a start. */
  reader->escaped = byte == ESCAPE && !(escaped && in_frame);

  if (escaped && byte == START) {
    enter(reader, IN_LENGTH);
    reader->length = 0;
    reader->crc = crc_of_start();
    return MR_FRAME_STARTED;
  }
  if (!in_frame || reader->escaped || (escaped && byte == MR_FRAME_IDLE)) return MR_FRAME_NOTHING;
  if (escaped && byte != ESCAPE) {
    enter(reader, BETWEEN_FRAMES);
    return MR_FRAME_DAMAGED;
  }
  return read_field(reader, byte);
}

uint32_t mr_frame_missing(const mr_frame_reader *reader) {
  switch (reader->field) {
    case IN_LENGTH:
      return 4 - reader->received + 2;
    case IN_PAYLOAD:
      return reader->length - reader->received + 2;
    case IN_CRC:
      return 1;
    default:
      return 1 + 4 + 2;
  }
}
