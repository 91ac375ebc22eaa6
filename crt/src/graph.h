/* The parts of the graph executor. Each returns 0, or -1 with the error set. */
#ifndef MICRORIG_GRAPH_H
#define MICRORIG_GRAPH_H

#include "executor.h"

/* A graph that is being loaded. Only what the executor owns outlasts the loading. */
typedef struct {
  mr_executor *executor;
  const char *json;
  DLTensor *entries; /* Every node's outputs, in order. */
  size_t entry_count;
} mr_graph;

int mr_bad_graph(const char *part);
/* Zeroed memory for the rest of this call, or NULL with the error set. */
void *mr_graph_scratch(size_t count, size_t item_bytes);

/* Makes the entries from the graph's "attrs", and gives each its storage. */
int mr_load_entries(mr_graph *graph);

/* load_params(bytes): fills inputs from a parameter dictionary that TVM saved. */
int mr_load_params(MR_PACKED_PARAMETERS);

#endif
