/* libFuzzer's view of the device runtime. fuzz/firmware.py builds and runs it.
 *
 * An input is a mode, then records: a u16 length and that many bytes. Random bytes would never
 * get past a CRC, so all modes but the first wrap each record for the fuzzer. */
#define _DEFAULT_SOURCE

#include <microrig/runtime.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "frame.h"
#include "outbox.h"

enum { BARE_BYTES, PLAIN_PACKETS, RAW_PACKETS, RAW_BYTES, RELIABLE_MESSAGES, MODE_COUNT };
enum { PACKET_BYTES = 300, HEAP_BYTES = 1 << 15 };

/* At a fixed address, so that the addresses in an input mean the same in every run. */
#define HEAP ((void *)0x20000000)

extern long model_calls_left;

static mr_frame_reader output;
static size_t frames_sent;

/* Reads every byte, and insists that the device's own frames are whole. */
static void check_output(void *context, const uint8_t *data, size_t size) {
  for (size_t i = 0; i < size; i++) {
    mr_frame_event event = mr_frame_read(&output, data[i]);
    if (mr_session.raw) output = (mr_frame_reader){0};
    if (!mr_session.raw && event == MR_FRAME_DAMAGED) abort();
    frames_sent += event == MR_FRAME_INTACT;
  }
}

/* Fast enough to end any cool-down at once. */
static uint64_t read_clock(void *context) {
  static uint64_t nanoseconds;
  return nanoseconds += UINT64_C(1) << 52;
}

static void to_device(void *context, const uint8_t *data, size_t size) {
  microrig_receive(data, size);
}

static void send_message(uint16_t session, uint8_t kind, const void *prefix, size_t prefix_bytes,
                         const uint8_t *body, size_t size) {
  const uint8_t header[] = {(uint8_t)session, (uint8_t)(session >> 8), kind};
  bool has_crc32 = kind == MR_FRAGMENT || kind == MR_POLL;
  uint32_t crc = MR_CRC32_START;
  for (size_t i = 0; has_crc32 && i < sizeof header + size; i++) {
    crc = mr_crc32(crc, i < sizeof header ? header[i] : body[i - sizeof header]);
  }
  crc = ~crc;

  mr_frame_writer writer = {.write = to_device};
  mr_frame_begin(&writer, (uint32_t)(sizeof header + prefix_bytes + size + 4 * has_crc32));
  mr_frame_put(&writer, header, sizeof header);
  mr_frame_put(&writer, prefix, prefix_bytes);
  mr_frame_put(&writer, body, size);
  mr_frame_put(&writer, &crc, 4 * has_crc32);
  mr_frame_end(&writer);
}

static void start_session(int mode) {
  bool raw = mode == RAW_PACKETS || mode == RAW_BYTES;
  uint8_t offers = raw ? MR_OFFER_RAW : mode == RELIABLE_MESSAGES ? MR_OFFER_RELIABLE : 0;
  const uint8_t version = 1;
  microrig_receive("\xFE", 1);
  send_message((uint16_t)(offers << 8 | 7), MR_START, NULL, 0, &version, 1);
  if (raw) send_message(mr_session.id, MR_GO_RAW, NULL, 0, NULL, 0);
}

static void send_record(int mode, const uint8_t *record, size_t size) {
  uint64_t length = size;
  if (mode == PLAIN_PACKETS) {
    send_message(mr_session.id, MR_PACKET, &length, sizeof length, record, size);
  } else if (mode == RELIABLE_MESSAGES) {
    if (size > 0) send_message(mr_session.id, record[0], NULL, 0, record + 1, size - 1);
  } else {
    if (mode == RAW_PACKETS) microrig_receive("\x10", 1);
    if (mode == RAW_PACKETS) microrig_receive(&length, sizeof length);
    microrig_receive(record, size);
  }
}

static void boot(void) {
  static const microrig_function functions[] = {MICRORIG_AOT_EXECUTOR, MICRORIG_GRAPH_EXECUTOR,
                                                {NULL, NULL}};
  static microrig_port port = {.write = check_output,
                               .clock_ns = read_clock,
                               .packet_bytes = PACKET_BYTES,
                               .heap_bytes = HEAP_BYTES,
                               .functions = functions};
  if (!port.heap) {
    port.heap = mmap(HEAP, HEAP_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    port.packet_buffer = malloc(PACKET_BYTES);
    port.system_lib = TVMSystemLibEntryPoint();
  }
  output = (mr_frame_reader){0};
  model_calls_left = 200;
  microrig_start(&port);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 0) return 0;
  int mode = data[0] % MODE_COUNT;
  boot();
  start_session(mode);
  for (size_t at = 1; size - at >= 2;) {
    size_t length = data[at] | data[at + 1] << 8;
    at += 2;
    if (length > size - at) length = size - at;
    send_record(mode, data + at, length);
    at += length;
  }

  /* Whatever came before, a new host must be answered. Only half a raw packet may block it. */
  if (mr_session.raw && mode != RAW_PACKETS) return 0;
  size_t before = frames_sent;
  start_session(PLAIN_PACKETS);
  if (frames_sent == before || mr_session.id == 0) abort();
  return 0;
}
