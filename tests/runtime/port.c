/* The runtime as a process on stdin and stdout: port PACKET_BYTES HEAP_BYTES WINDOW READ_BYTES.
 * Its clock advances only when it is read or when "work" is called, so timings are exact. */
#define _DEFAULT_SOURCE

#include <fcntl.h>
#include <microrig/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FUNCTION(name)                                                                \
  static int name(TVMValue *args, int *codes, int count, TVMValue *result, int *code, \
                  void *resource)

static microrig_port port;
static uint64_t nanoseconds, clock_step;

static void write_out(void *context, const uint8_t *data, size_t size) {
  fwrite(data, 1, size, stdout);
}

static void flush_out(void *context) { fflush(stdout); }
static uint64_t read_clock(void *context) { return nanoseconds += clock_step; }
static uint64_t read_instructions(void *context) { return 3 * nanoseconds; }

static void *map_shared(void *context, const char *path, size_t size) {
  int file = open(path, O_RDWR);
  if (file < 0) return NULL;
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return memory == MAP_FAILED ? NULL : memory;
}

FUNCTION(set_clock_step) {
  clock_step = (uint64_t)args[0].v_int64;
  return 0;
}

FUNCTION(get_clock) {
  result->v_int64 = (int64_t)nanoseconds;
  *code = kTVMArgInt;
  return 0;
}

FUNCTION(work) {
  nanoseconds += (uint64_t)args[0].v_int64;
  return 0;
}

FUNCTION(sleep_ms) {
  for (int64_t left = args[0].v_int64; left > 0; left -= 10) usleep(10000);
  return 0;
}

FUNCTION(reset) {
  microrig_start(&port);
  return 0;
}

FUNCTION(crash) {
  fputs("last words\n", stderr);
  abort();
}

int main(int argc, char **argv) {
  static const microrig_function functions[] = {
      MICRORIG_AOT_EXECUTOR, MICRORIG_GRAPH_EXECUTOR, {"set_clock_step", set_clock_step},
      {"get_clock", get_clock}, {"work", work}, {"sleep_ms", sleep_ms}, {"reset", reset},
      {"crash", crash}, {NULL, NULL}};
  if (argc != 5) return EXIT_FAILURE;
  port = (microrig_port){.write = write_out,
                         .flush = flush_out,
                         .clock_ns = read_clock,
                         .instructions = read_instructions,
                         .map_shared = map_shared,
                         .packet_bytes = strtoul(argv[1], NULL, 10),
                         .heap_bytes = strtoul(argv[2], NULL, 10),
                         .receive_window = strtoul(argv[3], NULL, 10),
                         .system_lib = TVMSystemLibEntryPoint(),
                         .functions = functions};
  /* A port need not align its buffer. */
  port.packet_buffer = (uint8_t *)malloc(port.packet_bytes + 1) + 1;
  if (posix_memalign(&port.heap, 64, port.heap_bytes)) return EXIT_FAILURE;
  microrig_start(&port);

  size_t read_bytes = strtoul(argv[4], NULL, 10);
  uint8_t *received = malloc(read_bytes);
  for (ssize_t size; (size = read(STDIN_FILENO, received, read_bytes)) > 0;) {
    if (!microrig_receive(received, (size_t)size)) break;
  }
  free(received);
  return EXIT_SUCCESS;
}
