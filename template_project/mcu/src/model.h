/* The part of the firmware that depends on the model. */
#ifndef MICRORIG_MODEL_H
#define MICRORIG_MODEL_H

#include <microrig/runtime.h>

/* Gives the port its model, its executor and its heap. */
void model_attach(microrig_port* port);

#endif
