// What happens to a sum on its way out: scaling, rounding, zero point, clamp and activation.
#pragma once

#include "feature_map.h"

namespace ethosu {

__extension__ typedef __int128 Int128;

enum class Rounding {
  kDouble,    // as TensorFlow Lite: first to 31 bits, then half away from zero
  kTruncate,  // towards zero
  kNatural,   // half up
};

// From the two top bits of a precision register.
Rounding rounding_of(uint64_t precision);

template <typename Integer>
int32_t saturate(Integer value) {
  return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : int32_t(value);
}

// value * multiplier / 2^shift, rounded and saturated to 32 bits.
class Scale {
 public:
  // Double rounding treats the value as if it had been shifted left by `headroom` first.
  Scale(uint32_t multiplier, int shift, Rounding rounding, int headroom = 0)
      : multiplier_(multiplier), shift_(shift) {
    const int64_t half = shift ? int64_t(1) << (shift - 1) : 0;
    if (rounding == Rounding::kTruncate) {
      nudge_[1] = shift ? half - 1 + half : 0;
    } else {
      const bool twice = rounding == Rounding::kDouble && shift + headroom > 31;
      const int64_t first = twice ? int64_t(1) << (30 - headroom) : 0;
      nudge_[0] = half + first;
      nudge_[1] = half - first;
    }
  }

  int32_t operator()(int64_t value) const {
    const int64_t nudge = nudge_[value < 0];
    constexpr int64_t kFitsIn64Bits = int64_t(1) << 29;
    if (value > -kFitsIn64Bits && value < kFitsIn64Bits) {
      return saturate((value * multiplier_ + nudge) >> shift_);
    }
    return saturate((Int128(value) * multiplier_ + nudge) >> shift_);
  }

 private:
  int64_t multiplier_;
  int shift_;
  int64_t nudge_[2] = {0, 0};  // for values from zero up, and for negative ones
};

// A register with a multiplier in its data word and a shift in its parameter.
struct ScaleRegister {
  ScaleRegister(const Machine& machine, Reg reg);
  uint32_t multiplier;
  int shift;
};

struct ChannelScale {
  int64_t bias;
  Scale scale;
  int32_t operator()(int64_t sum) const { return scale(sum + bias); }
};

// Refuses sums that the NPU's accumulators cannot hold: whether they wrap is not public.
class AccumulatorRange {
 public:
  explicit AccumulatorRange(const Machine& machine);
  int64_t operator()(int64_t sum) const {
    if (sum != sign_extend(uint64_t(sum), bits_)) fail("a sum overflows %d bits", bits_);
    return sum;
  }

 private:
  int bits_;
};

class Output {
 public:
  explicit Output(Machine& machine);

  // One for each channel, from the scale streams.
  std::vector<ChannelScale> channel_scales() const;
  // Where the operation puts its scaled results, in height, width, depth order.
  int32_t* results();
  // Applies the zero point, the clamp and the activation, and writes to memory.
  void finish();

  const FeatureMap map;
  const Shape shape;
  const Rounding rounding;
  const bool has_global_scale;

 private:
  void clamp(ElementType range, int32_t zero_point);
  void look_up(ElementType range, int slot);
  void squash(bool is_tanh);

  Machine& machine_;
};

}  // namespace ethosu
