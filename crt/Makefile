# Builds the device runtime as $(BUILD_DIR)/libmicrorig_crt.a:
#   make -C crt CC=arm-none-eabi-gcc AR=arm-none-eabi-ar CFLAGS="-Os -mcpu=cortex-m4 -mthumb"
# Link with --gc-sections (-dead_strip on macOS) to drop the functions that nothing uses.

BUILD_DIR ?= build
CFLAGS ?= -O2

REQUIRED_FLAGS := -std=c99 -Wall -Wextra -ffunction-sections -fdata-sections -Iinclude
HEADERS := $(wildcard src/*.h include/*/*.h include/tvm/runtime/*.h include/tvm/runtime/crt/*.h)
OBJECTS := $(patsubst src/%.c,$(BUILD_DIR)/%.o,$(sort $(wildcard src/*.c)))

$(BUILD_DIR)/libmicrorig_crt.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD_DIR)/%.o: src/%.c $(HEADERS) | $(BUILD_DIR)
	$(CC) $(REQUIRED_FLAGS) $(CFLAGS) -c $< -o $@

$(BUILD_DIR):
	mkdir -p $@

clean:
	rm -f $(OBJECTS) $(BUILD_DIR)/libmicrorig_crt.a

.PHONY: clean
.DELETE_ON_ERROR:
