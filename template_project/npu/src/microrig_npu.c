/* The driver, on the simulator. */
#include "microrig_npu.h"

#include <stdbool.h>
#include <stdio.h>
#include <tvm/runtime/c_runtime_api.h>

#include "../ethosu/ethosu.h"

enum { CONSTANT_REGION, SCRATCH_REGION, FAST_REGION };

static int32_t fail(const char* cause) {
  static char message[600];
  snprintf(message, sizeof message, "the NPU stopped: %s", cause);
  TVMAPISetLastError(message);
  return -1;
}

static bool attach(microrig_npu_job* job, uint8_t* arena) {
  /* It is kept for the life of the program, with the weights that it has decoded. */
  if (job->simulator == NULL) job->simulator = ethosu_create(job->payload, job->payload_bytes);
  ethosu_simulator* npu = job->simulator;
  return npu != NULL &&
         ethosu_map_read_only(npu, CONSTANT_REGION, job->constants, job->constant_bytes) == 0 &&
         ethosu_map(npu, SCRATCH_REGION, arena + job->scratch_offset, job->scratch_bytes) == 0 &&
         ethosu_map(npu, FAST_REGION, arena + job->fast_offset, job->fast_bytes) == 0;
}

void microrig_npu_load(microrig_npu_job* job, uint8_t* arena) {
  /* No host is listening yet. A failure comes again at the start, and is reported then. */
  if (attach(job, arena)) ethosu_prepare(job->simulator);
}

int32_t microrig_npu_start(microrig_npu_job* job, uint8_t* arena) {
  if (!attach(job, arena)) return fail(ethosu_error());
  ethosu_restart(job->simulator);
  job->next_copy = job->copies;
  return 0;
}

int32_t microrig_npu_advance(microrig_npu_job* job, uint8_t* arena, uint32_t last_command) {
  if (job->next_copy == NULL) return fail("its layers must run in order, from the first");
  while (job->next_copy->command <= last_command) {
    const microrig_npu_copy* copy = job->next_copy++;
    if (ethosu_run_through(job->simulator, copy->command) != 0 ||
        ethosu_copy_output(job->simulator, arena + copy->offset, copy->room_bytes, copy->row_bytes,
                           copy->pixel_bytes) != 0) {
      return fail(ethosu_error());
    }
    if (copy->command == last_command) return 0;
  }
  return ethosu_run_through(job->simulator, last_command) == 0 ? 0 : fail(ethosu_error());
}
