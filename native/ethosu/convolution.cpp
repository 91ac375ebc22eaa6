// Convolution and depthwise convolution. The inner loops are plain, for compilers to vectorise.
#include <algorithm>

#include "output.h"

namespace ethosu {
namespace {

// With inputs and weights of nine bits, this many products cannot overflow 32 bits.
constexpr size_t kNarrowTerms = 32768;
constexpr int kRows = WeightLayout::kRowsAtOnce;

struct Job {
  Window window;
  WeightLayout layout;
  Shape shape;
  const int16_t* weights;
  std::vector<ChannelScale> scales;
  AccumulatorRange range;
  int32_t* results;

  int32_t result(int channel, int32_t sum) const { return scales[channel](sum); }
  int32_t result(int channel, int64_t sum) const { return scales[channel](range(sum)); }
};

// The first input channel under a tap of the kernel, for one output position.
template <typename Value>
const Value* under_tap(const Window& window, const Value* input, int depth, int y, int x, int tap_y,
                       int tap_x) {
  const size_t row = size_t(y) * window.y.stride + size_t(tap_y) * window.y.dilation;
  const size_t column = size_t(x) * window.x.stride + size_t(tap_x) * window.x.dilation;
  return input + (row * window.x.padded + column) * depth;
}

// Kept out of line: inside the loops that call it, compilers no longer see the dot products.
template <typename Value, typename Sum>
__attribute__((noinline)) void dot_rows(const Value* __restrict patch,
                                        const int16_t* __restrict rows, size_t length, Sum* sums) {
  static_assert(kRows == 4);
  Sum first = 0, second = 0, third = 0, fourth = 0;
  for (size_t i = 0; i < length / 8 * 8; ++i) {
    first += Sum(patch[i]) * rows[i];
    second += Sum(patch[i]) * rows[length + i];
    third += Sum(patch[i]) * rows[2 * length + i];
    fourth += Sum(patch[i]) * rows[3 * length + i];
  }
  sums[0] = first, sums[1] = second, sums[2] = third, sums[3] = fourth;
}

template <typename Value, typename Sum>
void dense(const Job& job, const Value* input) {
  const Window& window = job.window;
  const int inputs = job.layout.inputs, outputs = job.shape.depth;
  const size_t length = job.layout.row_length();
  const int taps_at_once = window.x.dilation == 1 ? window.x.taps : 1;
  std::vector<Value> patch(length);
  std::vector<Sum> sums(size_t(outputs) + kRows);
  int32_t* result = job.results;
  for (int y = 0; y < job.shape.height; ++y) {
    for (int x = 0; x < job.shape.width; ++x) {
      Value* next = patch.data();
      for (int tap_y = 0; tap_y < window.y.taps; ++tap_y) {
        for (int tap_x = 0; tap_x < window.x.taps; tap_x += taps_at_once) {
          next = std::copy_n(under_tap(window, input, inputs, y, x, tap_y, tap_x),
                             size_t(taps_at_once) * inputs, next);
        }
      }
      for (int channel = 0; channel < outputs; channel += kRows) {
        dot_rows(patch.data(), job.weights + channel * length, length, &sums[channel]);
      }
      for (int channel = 0; channel < outputs; ++channel) {
        *result++ = job.result(channel, sums[channel]);
      }
    }
  }
}

template <typename Value, typename Sum>
void per_channel(const Job& job, const Value* input) {
  const Window& window = job.window;
  const int depth = job.shape.depth;
  std::vector<Sum> storage(static_cast<size_t>(depth));
  Sum* __restrict sums = storage.data();
  int32_t* result = job.results;
  for (int y = 0; y < job.shape.height; ++y) {
    for (int x = 0; x < job.shape.width; ++x) {
      std::fill_n(sums, depth, 0);
      const int16_t* weights = job.weights;
      for (int tap_y = 0; tap_y < window.y.taps; ++tap_y) {
        for (int tap_x = 0; tap_x < window.x.taps; ++tap_x, weights += depth) {
          const Value* values = under_tap(window, input, depth, y, x, tap_y, tap_x);
          for (int c = 0; c < depth; ++c) sums[c] += Sum(values[c]) * weights[c];
        }
      }
      for (int c = 0; c < depth; ++c) *result++ = job.result(c, sums[c]);
    }
  }
}

template <typename Value, typename Sum>
void compute(Machine& machine, const Job& job, const FeatureMap& map, std::vector<Value>& input) {
  const bool depthwise = job.layout.depthwise;
  load_padded(machine, map, job.window, depthwise ? job.shape.depth : job.layout.inputs, input);
  (depthwise ? per_channel<Value, Sum> : dense<Value, Sum>)(job, input.data());
}

const int16_t* fetch_weights(Machine& machine, const WeightLayout& layout) {
  Bytes streams[2];
  for (int core = 0; core < std::min(layout.cores, layout.outputs); ++core) {
    const int64_t start = int64_t(machine.registers[core ? Reg::WEIGHT1_BASE : Reg::WEIGHT_BASE]);
    const uint32_t size =
        uint32_t(machine.registers[core ? Reg::WEIGHT1_LENGTH : Reg::WEIGHT_LENGTH]);
    if ((start | size) % 16) fail("its weight stream is not aligned to 16 bytes");
    const int region = machine.region(Reg::WEIGHT_REGION);
    streams[core] = {machine.memory.read("weight stream", region, start, start + size, size), size};
  }
  return machine.weights.find(layout, streams);
}

}  // namespace

void convolve(Machine& machine, bool depthwise) {
  Output output(machine);
  const FeatureMap input(machine, Role::kInput);
  const Window window(machine, output.shape);
  if (input.type.bytes == 4) fail("its input must have 8 or 16 bits, not 32");
  if (output.has_global_scale) fail("it must be scaled by channel, not globally");
  if (depthwise && window.kernel_first) fail("depthwise weights have no kernel-first order");

  WeightLayout layout{};
  layout.outputs = output.shape.depth;
  layout.inputs = depthwise ? 1 : machine.registers.count(Reg::IFM_DEPTH_M1);
  layout.height = window.y.taps;
  layout.width = window.x.taps;
  layout.dilation_y = window.y.dilation;
  layout.dilation_x = window.x.dilation;
  layout.depthwise = depthwise;
  layout.kernel_first = window.kernel_first;
  layout.input_bytes = input.type.bytes;
  layout.block_depth = machine.registers.count(Reg::OFM_BLK_DEPTH_M1);
  layout.channel_group = machine.accelerator.channel_group;
  layout.cores = machine.active_cores();

  const double taps = double(layout.height) * layout.width, terms = taps * layout.inputs;
  machine.check_work(terms * output.shape.elements());
  // The streams pad both kinds of channel to whole groups.
  machine.checked_size(taps * (layout.inputs + (depthwise ? 0 : 31)) * (layout.outputs + 15));
  const int16_t* weights = fetch_weights(machine, layout);
  if (machine.weights_only) return;
  const Job job{window,
                layout,
                output.shape,
                weights,
                output.channel_scales(),
                AccumulatorRange(machine),
                output.results()};

  const bool nine_bits = input.type.bytes == 1 && input.zero_point >= input.type.lowest() &&
                         input.zero_point <= input.type.highest();
  if (nine_bits && terms <= kNarrowTerms) {
    compute<int16_t, int32_t>(machine, job, input, machine.narrow_input);
  } else {
    compute<int32_t, int64_t>(machine, job, input, machine.wide_input);
  }
  output.finish();
  machine.counters.multiply_accumulates += uint64_t(terms * output.shape.elements());
}

}  // namespace ethosu
