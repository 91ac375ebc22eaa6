# The rules of every firmware project. A Makefile includes config.mk, sets what it needs of these
# variables, and includes this file.
#
#   ARCH_FLAGS        for every compile and the link
#   INCLUDES          for every compile
#   RUNTIME_CFLAGS    for C and assembly other than the model's; RUNTIME_CXXFLAGS for C++
#   LIBRARY_SOURCES   sources that do not depend on the model; they join the runtime library
#   FIRMWARE_SOURCES  sources that do, or that must be linked as objects; they get FIRMWARE_CFLAGS
#                     and the macros MICRORIG_WORKSPACE_BYTES and MICRORIG_SIGNATURES
#   MODEL_CFLAGS      for the model
#   LINKER, LDFLAGS, LDLIBS, LINK_INPUTS (files that the link depends on)

.DEFAULT_GOAL := build/firmware
.DELETE_ON_ERROR:
.SUFFIXES:
MAKEFLAGS += --no-builtin-rules

LINKER ?= $(CC)
ifeq ($(origin AR),default)
AR = "$$($(CC) -print-prog-name=ar)"
endif

# Only a native build on macOS makes Mach-O files, which have no ELF section names.
MACH_O := $(if $(wildcard /System/Library),$(findstring apple,$(shell $(CC) $(ARCH_FLAGS) -dumpmachine)))
comma := ,
DROP_UNUSED = -Wl$(comma)$(if $(MACH_O),-dead_strip,--gc-sections)

MODEL_DIR := model/codegen/host
MODEL_SOURCES := $(sort $(wildcard $(addprefix $(MODEL_DIR)/src/*.,c cc cpp)))
MODEL_OBJECTS := $(MODEL_SOURCES:%=build/objects/%.o)
FIRMWARE_OBJECTS := $(FIRMWARE_SOURCES:%=build/objects/%.o)
LIBRARY_OBJECTS := $(patsubst %,build/library/%.o,$(sort $(wildcard crt/src/*.c)) $(LIBRARY_SOURCES))
LINKED := $(FIRMWARE_OBJECTS) $(MODEL_OBJECTS) $(sort $(wildcard $(MODEL_DIR)/lib/*.o)) build/libmicrorig.a
SETTINGS := Makefile firmware.mk config.mk

is_cxx = $(filter %.cc %.cpp,$<)
# The prefix map keeps the project's place out of the firmware, so that the cache can share it.
compile = $(if $(is_cxx),$(CXX),$(CC)) $(ARCH_FLAGS) -Icrt/include $(INCLUDES) \
  -ffunction-sections -fdata-sections -fno-common "-fdebug-prefix-map=$$PWD=." -pipe -MMD -MP \
  $(if $(filter 1,$(WARNINGS_AS_ERRORS)),-Werror)
own_flags = -Wall -Wextra $(if $(is_cxx),-std=c++17 $(RUNTIME_CXXFLAGS),$(RUNTIME_CFLAGS))
# A model called "math" must not hide <math.h>. TVM's headers all start with tvmgen_.
model_includes = $(if $(filter 1,$(MODEL_FROM_OLD_TVM)),-I,-iquote) $(MODEL_DIR)/include
# Relay-era TVM reuses buffers under other types, and names ELF sections.
old_tvm_flags = -fno-strict-aliasing $(if $(MACH_O),'-Dsection(name)=unused')
model_flags = -ffp-contract=off $(if $(filter 1,$(MODEL_FROM_OLD_TVM)),$(old_tvm_flags))

# The model takes longest to compile, so a parallel build starts with it.
build/firmware: $(MODEL_OBJECTS) $(LINKED) $(LINK_INPUTS) $(SETTINGS)
	$(LINKER) $(ARCH_FLAGS) $(USER_CFLAGS) $(DROP_UNUSED) $(LDFLAGS) -o $@ $(LINKED) $(LDFLAGS_USER) $(LDLIBS)

$(MODEL_OBJECTS): build/objects/%.o: % $(SETTINGS) | object-folders
	$(compile) $(model_includes) $(model_flags) $(MODEL_CFLAGS) $(USER_CFLAGS) -c $< -o $@

$(FIRMWARE_OBJECTS): build/objects/%.o: % $(SETTINGS) | object-folders
	$(compile) $(model_includes) $(own_flags) -DMICRORIG_WORKSPACE_BYTES=$(FIRMWARE_WORKSPACE_BYTES) \
	  -DMICRORIG_SIGNATURES=$(FIRMWARE_SIGNATURES) $(FIRMWARE_CFLAGS) $(USER_CFLAGS) -c $< -o $@

# microrig sets LIBRARY_IS_BUILT when it has taken the library from its cache.
ifndef LIBRARY_IS_BUILT
build/libmicrorig.a: $(LIBRARY_OBJECTS)
	@rm -f $@
	$(AR) qcs $@ $^

$(LIBRARY_OBJECTS): build/library/%.o: % $(SETTINGS) | library-folders
	$(compile) $(own_flags) $(USER_CFLAGS) -c $< -o $@
endif

# One command for all folders, and none if they are there: a short build is mostly start-up.
make_folders = $(if $(filter-out $(wildcard $(1)),$(1)),@mkdir -p $(1))
object-folders:
	$(call make_folders,$(sort $(dir $(MODEL_OBJECTS) $(FIRMWARE_OBJECTS))))
library-folders:
	$(call make_folders,$(sort $(dir $(LIBRARY_OBJECTS))))

.PHONY: clean object-folders library-folders
clean:
	rm -rf build

-include $(wildcard $(patsubst %.o,%.d,$(MODEL_OBJECTS) $(FIRMWARE_OBJECTS) $(LIBRARY_OBJECTS)))
