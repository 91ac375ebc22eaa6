/* The device runtime as a process: requests on stdin, replies on stdout, all else on stderr. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <microrig/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

extern const size_t host_workspace_bytes;
extern const microrig_signature host_signatures[];

static int link_in, link_out;
static uint8_t received[256 * 1024];
static uint8_t unsent[64 * 1024];
static size_t unsent_bytes;
static uint64_t packet[64 * 1024 / sizeof(uint64_t)];
static microrig_port port;

static void send_all(const uint8_t *data, size_t size) {
  while (size > 0) {
    ssize_t sent = write(link_out, data, size);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) exit(EXIT_SUCCESS); /* The host has gone. */
    data += sent;
    size -= (size_t)sent;
  }
}

static void flush_link(void *context) {
  (void)context;
  send_all(unsent, unsent_bytes);
  unsent_bytes = 0;
}

static void write_link(void *context, const uint8_t *data, size_t size) {
  if (size > sizeof unsent - unsent_bytes) flush_link(context);
  if (size >= sizeof unsent) {
    send_all(data, size);
  } else if (size > 0) {
    memcpy(unsent + unsent_bytes, data, size);
    unsent_bytes += size;
  }
}

static uint64_t clock_ns(void *context) {
  struct timespec now;
  (void)context;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static void *map_shared(void *context, const char *path, size_t size) {
  static void *mapping;
  static size_t mapped_bytes;
  struct stat status;
  (void)context;
  if (mapping != NULL) munmap(mapping, mapped_bytes);
  mapping = NULL;
  int file = open(path, O_RDWR);
  if (file < 0) return NULL;
  if (fstat(file, &status) == 0 && (uint64_t)status.st_size >= size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory != MAP_FAILED) mapping = memory;
    mapped_bytes = size;
  }
  close(file);
  return mapping;
}

/* TVM's tests call this to see what a reset in the middle of a session looks like. */
static int reset(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code,
                 void *resource) {
  (void)args, (void)codes, (void)count, (void)result, (void)result_code, (void)resource;
  microrig_start(&port); /* This ends the session, so the call is never answered. */
  return 0;
}

/* Page-aligned, and backed by memory only where it is touched. */
static void *map_workspace(size_t size) {
  if (size == 0) return NULL;
  int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) {
    fprintf(stderr, "A workspace of %zu bytes cannot be mapped: %s. Lower workspace_size_bytes.\n",
            size, strerror(errno));
    exit(EXIT_FAILURE);
  }
  return memory;
}

/* Whatever a model prints must stay off the link, and must not be lost in a crash. */
static void take_standard_streams(void) {
  link_in = STDIN_FILENO;
  link_out = dup(STDOUT_FILENO);
  if (link_out < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) exit(EXIT_FAILURE);
  setvbuf(stdout, NULL, _IONBF, 0);
}

int main(void) {
  static const microrig_function functions[] = {
      MICRORIG_AOT_EXECUTOR,
      MICRORIG_GRAPH_EXECUTOR,
      {"tvm.testing.reset_server", reset},
      {NULL, NULL},
  };
  port = (microrig_port){
      .write = write_link,
      .flush = flush_link,
      .clock_ns = clock_ns,
      .map_shared = map_shared,
      .packet_buffer = packet,
      .packet_bytes = sizeof packet,
      .functions = functions,
  };
  take_standard_streams();
  port.heap = map_workspace(host_workspace_bytes);
  port.heap_bytes = host_workspace_bytes;
  port.system_lib = TVMSystemLibEntryPoint();
  port.signatures = host_signatures;
  microrig_start(&port);
  for (;;) {
    ssize_t size = read(link_in, received, sizeof received);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0 || !microrig_receive(received, (size_t)size)) return EXIT_SUCCESS;
  }
}
