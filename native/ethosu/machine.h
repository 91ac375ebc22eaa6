// The state that operations work on, and the operations themselves.
#pragma once

#include "regions.h"
#include "weights.h"

namespace ethosu {

struct Machine {
  explicit Machine(const Accelerator& npu) : accelerator(npu), memory(npu, counters) {}

  // The cores that share the output channels.
  int active_cores() const;
  // A register that holds a region's number.
  int region(Reg reg) const;
  // A register that holds a distance in bytes, which may be negative.
  int64_t distance(Reg reg) const {
    return sign_extend(registers[reg], accelerator.is_u65 ? 40 : 32);
  }
  // Refuses absurd sizes before time or memory is spent on them. Doubles cannot overflow.
  void check_work(double steps) const;
  size_t checked_size(double elements) const;

  const Accelerator& accelerator;
  Registers registers;
  Counters counters;
  Memory memory;
  WeightCache weights;
  uint64_t work_limit = uint64_t(1) << 36;
  bool weights_only = false;  // operations decode their weights, and compute nothing
  Block output;
  // Kept between operations, to spare the allocator.
  std::vector<int16_t> narrow_input;
  std::vector<int32_t> wide_input, second_input;
};

void convolve(Machine& machine, bool depthwise);
void pool(Machine& machine, unsigned mode);
void elementwise(Machine& machine, unsigned mode);
void transfer(Machine& machine);

}  // namespace ethosu
