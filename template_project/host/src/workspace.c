/* What in the port depends on the model. Apart, it lets main.c be cached. */
#include <microrig/runtime.h>

const size_t host_workspace_bytes = MICRORIG_WORKSPACE_BYTES;
const microrig_signature host_signatures[] = {MICRORIG_SIGNATURES{NULL, 0, 0}};
