/* Carries out one RPC packet. */
#ifndef MICRORIG_RPC_H
#define MICRORIG_RPC_H

#include "reply.h"

enum { MR_SHUTDOWN = 1, MR_CALL = 3, MR_PACKET_HEADER_BYTES = 12 };

typedef struct {
  uint8_t *data;
  size_t capacity;
  uint64_t size; /* Beyond the capacity, bytes were dropped or streamed. */
  bool streamed;
} mr_request;

/* The packet's code, or 0 if it is too short to have one. */
uint32_t mr_request_code(const mr_request *request);

/* For a valid copy to the device that has filled its buffer: where the remaining bytes belong.
 * Otherwise NULL. */
uint8_t *mr_stream_target(const mr_request *request);

void mr_serve(const mr_request *request, mr_reply *reply);

#endif
