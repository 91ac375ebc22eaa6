# `make` builds build/firmware: the host platform's program, with the Ethos-U simulator linked in.
# Generating a project adds src/main.c, src/workspace.c and the simulator's sources in ethosu/.
include config.mk

ifeq ($(MODEL_NATIVE),1)
NATIVE_FLAGS := $(shell $(CC) -march=native -E -x c /dev/null >/dev/null 2>&1 && echo -march=native)
endif
ifeq ($(DEBUG_INFO),1)
ARCH_FLAGS = -gdwarf-4
endif

INCLUDES = -Isrc
RUNTIME_CFLAGS = -O2
RUNTIME_CXXFLAGS = -O3
MODEL_CFLAGS = -O3 $(NATIVE_FLAGS)
LIBRARY_SOURCES = src/main.c src/microrig_npu.c $(sort $(wildcard ethosu/*.cpp))
FIRMWARE_SOURCES = src/workspace.c
LINKER = $(CXX)
LDLIBS = -lm

include firmware.mk
