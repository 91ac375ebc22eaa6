#ifndef MICRORIG_TIMER_H
#define MICRORIG_TIMER_H

#include "base.h"

/* runtime.RPCTimeEvaluator(module, name, device type, device id, number, repeat, minimum ms, ...)
 * gives a function that returns `repeat` doubles: the seconds that one call takes. */
int mr_create_timer(MR_PACKED_PARAMETERS);

/* microrig.measure(function, args...) calls it once and returns two u64: nanoseconds, and
 * instructions or all ones. */
int mr_measure(MR_PACKED_PARAMETERS);

#endif
