/* Frames and checksums. This part keeps no state of its own, and the host binds it too. */
#ifndef MICRORIG_FRAME_H
#define MICRORIG_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MR_CRC16_START 0xFFFFu
#define MR_CRC32_START 0xFFFFFFFFu
/* What the running CRC-32 is after a message and its own, inverted, CRC. */
#define MR_CRC32_INTACT 0xDEBB20E3u

uint16_t mr_crc16(uint16_t crc, uint8_t byte);
uint32_t mr_crc32(uint32_t crc, uint8_t byte);

typedef struct {
  void (*write)(void *context, const uint8_t *data, size_t size);
  void *context;
  uint16_t crc;
} mr_frame_writer;

/* Makes a reader forget a dangling escape byte. Send it before the first frame. */
#define MR_FRAME_IDLE 0xFE

void mr_frame_begin(mr_frame_writer *writer, uint32_t payload_bytes);
void mr_frame_put(mr_frame_writer *writer, const void *data, size_t size);
void mr_frame_end(mr_frame_writer *writer);

/* All zeros is a reader that looks for its first frame. */
typedef struct {
  uint32_t length;   /* Of the payload. */
  uint32_t received; /* Bytes of the current field, the latest included. */
  uint16_t crc;
  uint8_t field;
  bool escaped;
} mr_frame_reader;

typedef enum {
  MR_FRAME_NOTHING,
  MR_FRAME_STARTED, /* Any unfinished frame is abandoned. */
  MR_FRAME_PAYLOAD, /* The byte just passed in belongs to the payload. */
  MR_FRAME_INTACT,
  MR_FRAME_DAMAGED
} mr_frame_event;

mr_frame_event mr_frame_read(mr_frame_reader *reader, uint8_t byte);
/* The fewest bytes that could complete a frame. */
uint32_t mr_frame_missing(const mr_frame_reader *reader);

#endif
