# Builds bare-metal firmware as the ELF file build/firmware. config.mk holds the board's flags.
include config.mk

# With -g1, microrig can name the function of a fault. It takes no flash.
RUNTIME_CFLAGS = -Os -g1
MODEL_CFLAGS = -O2 -g1
INCLUDES = -Isrc
FIRMWARE_CFLAGS = $(FIRMWARE_INCLUDES) $(FIRMWARE_DEFINES)

LIBRARY_SOURCES = src/main.c src/fault.c src/text.c arch/$(ARCHITECTURE)/cpu.c
FIRMWARE_SOURCES = src/model.c $(wildcard board/*.c board/*.S)

LDFLAGS = -nostartfiles -Wl,--defsym=STACK_BYTES=$(LD_STACK_BYTES) -Tsrc/firmware.ld
LDLIBS = -lm
LINK_INPUTS = src/firmware.ld memory.ld

include firmware.mk

# A model called "board" must not hide board.h from the port.
$(FIRMWARE_OBJECTS): model_includes =
