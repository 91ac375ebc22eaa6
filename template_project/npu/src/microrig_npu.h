/* The NPU's driver, as a compiled model calls it. Offsets of memory count from the arena. */
#ifndef MICRORIG_NPU_H
#define MICRORIG_NPU_H

#include <stddef.h>
#include <stdint.h>

#define MICRORIG_NPU_NO_COMMAND UINT32_MAX

/* Asks for the output of one command, so that the host can read the layer that it belongs to. */
typedef struct {
  uint32_t command;
  uint32_t offset;
  uint32_t room_bytes;
  uint32_t row_bytes;
  uint32_t pixel_bytes;
} microrig_npu_copy;

/* One command stream and its three regions. */
typedef struct {
  const uint8_t* payload;
  size_t payload_bytes;
  const uint8_t* constants;
  size_t constant_bytes;
  size_t scratch_offset, scratch_bytes;
  size_t fast_offset, fast_bytes;
  /* In the order of their commands, and ended by MICRORIG_NPU_NO_COMMAND. */
  const microrig_npu_copy* copies;

  /* The driver's own. They start as zero. */
  struct ethosu_simulator* simulator;
  const microrig_npu_copy* next_copy;
} microrig_npu_job;

/* Before main: sets the job up, so that the first inference takes no longer than the others. */
void microrig_npu_load(microrig_npu_job* job, uint8_t* arena);

/* Both return 0, or -1 after giving the cause to TVMAPISetLastError. */

/* Goes to the start of the stream. */
int32_t microrig_npu_start(microrig_npu_job* job, uint8_t* arena);
/* Goes on through the command at this offset. */
int32_t microrig_npu_advance(microrig_npu_job* job, uint8_t* arena, uint32_t last_command);

#endif
