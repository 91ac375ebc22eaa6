# `make` builds build/firmware, which speaks the microTVM device protocol on stdin and stdout.
include config.mk

# The usual compilers of an x86-64 machine need no probing, which takes time.
IS_X86 := $(if $(filter-out cc gcc clang,$(CC)),,$(filter x86_64-%,$(MAKE_HOST)))
ifeq ($(MODEL_NATIVE),1)
TAKES_NATIVE = $(shell $(CC) -march=native -E -x c /dev/null >/dev/null 2>&1 && echo yes)
NATIVE_FLAGS := $(if $(or $(IS_X86),$(TAKES_NATIVE)),-march=native)
endif
ifeq ($(DEBUG_INFO),1)
ARCH_FLAGS = -gdwarf-4
endif

# Most of the runtime is cold, and compiles faster at -O1. These three touch every byte.
RUNTIME_CFLAGS = -O1
$(patsubst %,build/library/crt/src/%.c.o,frame inbox outbox): RUNTIME_CFLAGS = -O2
MODEL_CFLAGS = -O3 $(NATIVE_FLAGS)
LIBRARY_SOURCES = src/main.c
FIRMWARE_SOURCES = src/workspace.c
LDLIBS = -lm
# gold links this sooner. A user's own flags get the linker that they expect.
HAS_GOLD := $(and $(IS_X86),$(wildcard /usr/bin/ld.gold))
LDFLAGS = $(if $(USER_CFLAGS)$(LDFLAGS_USER),,$(if $(HAS_GOLD),-fuse-ld=gold))

include firmware.mk
