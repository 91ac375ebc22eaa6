/* Functions and modules, as the host names them. A handle is never an address: its high half
 * says whose it is, and its low half which function, so every one can be checked. */
#ifndef MICRORIG_HANDLES_H
#define MICRORIG_HANDLES_H

#include "base.h"

typedef uintptr_t mr_handle;

enum { MR_BUILT_IN = 1, MR_PLATFORM, MR_LIBRARY, MR_FIRST_OBJECT };
/* In place of a function's index: the module itself, or one of its tensors. */
#define MR_WHOLE 0xFFFFu

static inline mr_handle mr_make_handle(unsigned owner, size_t index) {
  return (mr_handle)owner << 16 | index;
}
static inline uintptr_t mr_owner(mr_handle handle) { return handle >> 16; }

/* An executor or a timer. It lives while the host holds any handle into it. */
typedef struct {
  const microrig_function *methods;
  size_t references;
  mr_handle retained; /* Released with it. */
  uint16_t id;
} mr_object;

typedef struct {
  const char *name;
  TVMBackendPackedCFunc call;
  void *resource;
} mr_callable;

extern const microrig_function mr_built_ins[];

void mr_handles_reset(void);

/* Zeroed, with one reference. NULL, with the error set, when there is no room. */
void *mr_new_object(uint64_t size, const microrig_function *methods);
void mr_retain(mr_handle handle);
int mr_release(mr_handle handle);

/* These give 0 for an unknown name. */
mr_handle mr_find_function(mr_handle module, const char *name);
mr_handle mr_find_global(const char *name);

int mr_check_module(mr_handle module);
int mr_resolve(mr_handle function, mr_callable *callable);
/* Checks the host's arguments, if the port has the function's signature. */
int mr_check_signature(const mr_callable *callable, const TVMValue *args, const int *codes,
                       int count);
/* Returns 0, or -1 with an error even if the function set none. */
int mr_invoke(const mr_callable *callable, TVMValue *args, int *codes, int count,
              TVMValue *result, int *result_code);

/* Checks the leading arguments against one letter each: int, handle, device, tensor, module,
 * function, string, bytes. */
int mr_expect(const char *types, const int *codes, int count);

#endif
