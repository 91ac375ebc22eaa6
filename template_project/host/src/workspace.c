/* The one thing in the port that depends on the model. Apart, it lets main.c be cached. */
#include <stddef.h>

const size_t host_workspace_bytes = MICRORIG_WORKSPACE_BYTES;
