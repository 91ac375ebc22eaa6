// Maximum and average over a window, and the sum over channels.
#include <algorithm>

#include "output.h"

namespace ethosu {
namespace {

enum Mode { kMaximum, kAverage, kChannelSum };

// The part of a window that is not padding.
struct Span {
  Span(const Axis& axis, int output)
      : first(std::max(output * axis.stride, axis.before)),
        stop(std::min(output * axis.stride + axis.taps, axis.padded - axis.after)) {
    if (first >= stop) fail("one of its windows holds nothing but padding");
  }
  int first, stop;
};

// A little more than 1 / count, like the scale that Vela gives a window without padding. Ties then
// go away from zero under both of the rounding modes that Vela's cores choose.
Scale reciprocal(int64_t count, Rounding rounding) {
  int bits = 0;
  while ((int64_t(1) << bits) < count) ++bits;
  const uint64_t numerator = ((uint64_t(1) << 31) + 1) << bits;
  return Scale(uint32_t(numerator / uint64_t(count)), 31 + bits, rounding);
}

// Combines the values under each window by channel, and calls emit(totals, number of positions).
template <typename Combine, typename Emit>
void slide(const Window& window, Shape output, int depth, const int32_t* input, int64_t initial,
           Combine combine, Emit emit) {
  std::vector<int64_t> totals(static_cast<size_t>(depth));
  for (int y = 0; y < output.height; ++y) {
    const Span rows(window.y, y);
    for (int x = 0; x < output.width; ++x) {
      const Span columns(window.x, x);
      std::fill(totals.begin(), totals.end(), initial);
      for (int row = rows.first; row < rows.stop; ++row) {
        for (int column = columns.first; column < columns.stop; ++column) {
          const int32_t* values = input + (size_t(row) * window.x.padded + column) * depth;
          for (int c = 0; c < depth; ++c) totals[c] = combine(totals[c], values[c]);
        }
      }
      emit(totals, int64_t(rows.stop - rows.first) * (columns.stop - columns.first));
    }
  }
}

std::vector<ChannelScale> scales_of(const Machine& machine, const Output& output) {
  if (!output.has_global_scale) return output.channel_scales();
  const ScaleRegister global(machine, Reg::OFM_SCALE);
  const ChannelScale scale{0, Scale(global.multiplier, global.shift, output.rounding)};
  return std::vector<ChannelScale>(size_t(output.shape.depth), scale);
}

}  // namespace

void pool(Machine& machine, unsigned mode) {
  if (mode > kChannelSum) fail("the pooling mode %u is unknown", mode);
  Output output(machine);
  const FeatureMap map(machine, Role::kInput);
  const Window window(machine, output.shape);
  if (window.y.dilation != 1 || window.x.dilation != 1) fail("pooling cannot be dilated");
  if (mode == kChannelSum && output.shape.depth != 1) fail("a sum over channels has one channel");
  const int depth =
      mode == kChannelSum ? machine.registers.count(Reg::IFM_DEPTH_M1) : output.shape.depth;
  machine.check_work(Shape{output.shape.height, output.shape.width, depth}.elements() *
                     window.y.taps * window.x.taps);
  load_padded(machine, map, window, depth, machine.wide_input);
  const int32_t* input = machine.wide_input.data();
  int32_t* result = output.results();

  if (mode == kMaximum) {
    const auto larger = [](int64_t a, int64_t b) { return std::max(a, b); };
    slide(window, output.shape, depth, input, INT32_MIN, larger, [&](const auto& totals, int64_t) {
      for (int64_t total : totals) *result++ = int32_t(total);
    });
    return output.finish();
  }

  // With padding, windows differ in size. The NPU then divides by itself, and uses no scale.
  const bool divides = mode == kAverage && window.has_padding();
  if (divides && output.has_global_scale) {
    const ScaleRegister scale(machine, Reg::OFM_SCALE);
    if (scale.multiplier != uint64_t(1) << scale.shift) {
      fail("what a scale other than 1 does to an average with padding is not known");
    }
  }
  const std::vector<ChannelScale> scales =
      divides ? std::vector<ChannelScale>() : scales_of(machine, output);
  const AccumulatorRange range(machine);
  const auto add = [](int64_t a, int64_t b) { return a + b; };
  slide(window, output.shape, depth, input, 0, add, [&](const auto& totals, int64_t count) {
    if (mode == kChannelSum) {
      int64_t sum = 0;
      for (int64_t total : totals) sum += total;
      *result++ = scales[0](range(sum));
      return;
    }
    const ChannelScale own{0, reciprocal(count, output.rounding)};
    for (int c = 0; c < depth; ++c) *result++ = (divides ? own : scales[c])(range(totals[c]));
  });
  output.finish();
}

}  // namespace ethosu
