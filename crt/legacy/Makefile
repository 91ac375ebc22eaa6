# The Makefile of the standalone_crt layout, not of this folder. Each folder of src/runtime/crt
# is a goal, and becomes $(BUILD_DIR)/libFOLDER.a:
#   make CRT_CONFIG=/path/to/crt_config.h EXTRA_CFLAGS=-Os common memory

BUILD_DIR ?= build
QUIET ?= @
INCLUDES ?= -isystem include -iquote $(dir $(CRT_CONFIG))

ROOT := src/runtime/crt
FOLDERS := $(notdir $(patsubst %/,%,$(sort $(dir $(wildcard $(ROOT)/*/*.c)))))
objects = $(patsubst $(ROOT)/%.c,$(BUILD_DIR)/objects/%.o,$(wildcard $(ROOT)/$(1)/*.c))

all: $(FOLDERS)

$(FOLDERS): %: $(BUILD_DIR)/lib%.a

$(BUILD_DIR)/objects/%.o: $(ROOT)/%.c $(CRT_CONFIG) $(wildcard $(ROOT)/*/*.h)
	$(if $(CRT_CONFIG),,$(error Name the port's crt_config.h with CRT_CONFIG=PATH))
	$(QUIET)mkdir -p $(@D)
	$(QUIET)$(CC) $(INCLUDES) -g $(CFLAGS) $(EXTRA_CFLAGS) -c $< -o $@

.SECONDEXPANSION:
$(FOLDERS:%=$(BUILD_DIR)/lib%.a): $(BUILD_DIR)/lib%.a: $$(call objects,$$*)
	$(QUIET)rm -f $@
	$(QUIET)$(AR) rcs $@ $^

clean:
	rm -rf $(BUILD_DIR)/objects $(FOLDERS:%=$(BUILD_DIR)/lib%.a)

.PHONY: all clean $(FOLDERS)
.DELETE_ON_ERROR:
