// From compressed weight streams to arrays that suit this machine's vector units.
#pragma once

#include <unordered_map>

#include "commands.h"

namespace ethosu {

// Everything that decides which weight comes where in the streams.
struct WeightLayout {
  int outputs, inputs;  // channels; one input for depthwise
  int height, width, dilation_y, dilation_x;
  int depthwise, kernel_first, input_bytes;
  int block_depth, channel_group, cores;

  // A convolution's weights are [outputs, rounded up to kRowsAtOnce][height, width, inputs, and
  // zeros up to row_length()]. Depthwise weights are [height, width][outputs].
  static constexpr int kRowsAtOnce = 4;
  size_t row_length() const { return (size_t(height) * width * inputs + 7) / 8 * 8; }
};

struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;
};

// Decoding costs more than a small layer's arithmetic, and stripes and later runs repeat it.
// Entries are found by the streams' whole content, so a change in memory is never missed.
class WeightCache {
 public:
  // One stream for each core. The result lasts until the next call.
  const int16_t* find(const WeightLayout& layout, const Bytes (&streams)[2]);

 private:
  struct Entry {
    WeightLayout layout;
    std::vector<uint8_t> streams[2];
    std::vector<int16_t> weights;
  };
  std::unordered_multimap<uint64_t, Entry> entries_;
  size_t bytes_ = 0;
};

}  // namespace ethosu
