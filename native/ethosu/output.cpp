#include "output.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

namespace ethosu {
namespace {

enum Activation { kClampOnly = 0, kTanh = 3, kSigmoid = 4, kFirstTable = 16, kLastTable = 23 };
constexpr int kTableSlotBytes = 256;
constexpr int kScaleRecordBytes = 10;

// The type that results are clamped to, when it is not the output's own.
ElementType clamp_type(unsigned forced, ElementType output) {
  switch (forced) {
    case 0: return output;
    case 2: return {1, false};
    case 3: return {1, true};
    case 5: return {2, true};
  }
  fail("the activation's clipping range %u is unknown", forced);
}

// The logistic function at steps of 1/24, in units of 2^-16. Each point is moved by half the error
// that a straight line makes beside it, which gives the values that TensorFlow Lite interpolates.
std::array<int32_t, 256> make_logistic_points() {
  const auto exact = [](double step) { return 65536 / (1 + std::exp(-step / 24)); };
  std::array<int32_t, 256> points{};
  for (int i = 0; i < 255; ++i) {
    const double sag = exact(i + 0.5) - (exact(i) + exact(i + 1)) / 2;
    points[i] = int32_t(std::lround(exact(i) + sag / 2));
  }
  points[255] = 65535;
  return points;
}

}  // namespace

Rounding rounding_of(uint64_t precision) {
  if (field(precision, 14, 2) == 3) fail("the rounding mode 3 is unknown");
  return Rounding(field(precision, 14, 2));
}

ScaleRegister::ScaleRegister(const Machine& machine, Reg reg)
    : multiplier(uint32_t(machine.registers[reg])), shift(int(machine.registers[reg] >> 32)) {
  if (shift > 63) fail("%s shifts by %d, and the most is 63", name_of(uint16_t(reg)), shift);
}

AccumulatorRange::AccumulatorRange(const Machine& machine) {
  const uint64_t format = machine.registers[Reg::ACC_FORMAT];
  if (format > 1) fail("only integer accumulators are simulated, not format %u", unsigned(format));
  bits_ = format ? 40 : 32;
}

Output::Output(Machine& machine)
    : map(machine, Role::kOutput),
      shape(output_shape(machine)),
      rounding(rounding_of(machine.registers[Reg::OFM_PRECISION])),
      has_global_scale(field(machine.registers[Reg::OFM_PRECISION], 8, 1)),
      machine_(machine) {}

std::vector<ChannelScale> Output::channel_scales() const {
  const int cores = machine_.active_cores();
  const uint8_t* records[2] = {};
  for (int core = 0; core < std::min(cores, shape.depth); ++core) {
    const int64_t start = int64_t(machine_.registers[core ? Reg::SCALE1_BASE : Reg::SCALE_BASE]);
    const uint32_t length =
        uint32_t(machine_.registers[core ? Reg::SCALE1_LENGTH : Reg::SCALE_LENGTH]);
    const uint32_t needed = uint32_t(shape.depth + cores - 1 - core) / cores * kScaleRecordBytes;
    if (length < needed) fail("its scale stream has %u bytes, and it needs %u", length, needed);
    records[core] = machine_.memory.read("scale stream", machine_.region(Reg::SCALE_REGION), start,
                                         start + length, length);
  }
  std::vector<ChannelScale> scales;
  scales.reserve(size_t(shape.depth));
  for (int channel = 0; channel < shape.depth; ++channel) {
    const uint8_t*& record = records[channel & (cores - 1)];
    scales.push_back({sign_extend(little_endian(record, 5), 40),
                      Scale(uint32_t(little_endian(record + 5, 4)), record[9] & 63, rounding)});
    record += kScaleRecordBytes;
  }
  return scales;
}

int32_t* Output::results() {
  Block& block = machine_.output;
  block.values.resize(machine_.checked_size(shape.elements()));
  block.height = shape.height;
  block.width = shape.width;
  block.depth = shape.depth;
  block.element_bytes = map.type.bytes;
  block.is_signed = map.type.is_signed;
  return block.values.data();
}

void Output::finish() {
  const uint64_t bits = machine_.registers[Reg::ACTIVATION];
  const unsigned activation = field(bits, 0, 12);
  const ElementType range = clamp_type(field(bits, 12, 4), map.type);
  const bool uses_table = activation >= kFirstTable && activation <= kLastTable;
  if (activation == kTanh || activation == kSigmoid) {
    squash(activation == kTanh);
  } else if (activation != kClampOnly && !uses_table) {
    fail("the activation %u is unknown", activation);
  }
  if (!uses_table && (range.lowest() < map.type.lowest() || range.highest() > map.type.highest())) {
    fail("its activation's clipping range does not fit its output's type");
  }
  // A result that stays 32 bits wide gets neither zero point nor clamp.
  if (range.bytes < 4) clamp(range, map.zero_point);
  if (uses_table) {
    look_up(range, int(activation - kFirstTable));
  } else if (machine_.accelerator.shared_ram_kib == 16) {
    machine_.memory.overwrite_tables();
  }
  store(machine_, map);
}

void Output::clamp(ElementType range, int32_t zero_point) {
  const auto bound = [&](Reg reg) {
    const int64_t value = range.from_register(machine_.registers[reg]);
    return int32_t(std::clamp(value, range.lowest(), range.highest())) - zero_point;
  };
  const int32_t low = bound(Reg::ACTIVATION_MIN), high = bound(Reg::ACTIVATION_MAX);
  if (low > high) fail("its activation's minimum is above its maximum");
  for (int32_t& value : machine_.output.values) {
    value = (value < low ? low : value > high ? high : value) + zero_point;
  }
}

void Output::look_up(ElementType range, int slot) {
  const bool interpolates = range.bytes == 2 && range.is_signed && map.type.bytes == 2;
  if (!interpolates && (range.bytes != 1 || map.type.bytes == 2)) {
    fail("no lookup table is known from %d to %d bits", 8 * range.bytes, 8 * map.type.bytes);
  }
  const int start = slot * kTableSlotBytes;
  const int size = interpolates ? kTableBytes : 256 * map.type.bytes;
  if (start + size > kTableBytes) fail("a table of %d bytes does not fit in slot %d", size, slot);
  const uint8_t* table = machine_.memory.read("lookup table", kTableRegion, start, start + size, 0);
  const int32_t lowest = int32_t(range.lowest());
  for (int32_t& value : machine_.output.values) {
    const int index = value - lowest;
    if (interpolates) {
      // 512 segments, each a 16-bit start and a 16-bit rise.
      const uint8_t* segment = table + 4 * (index / 128);
      const int64_t rise = sign_extend(little_endian(segment + 2, 2), 16);
      const int64_t point =
          sign_extend(little_endian(segment, 2), 16) + ((rise * (index % 128) + 64) >> 7);
      value = int32_t(std::clamp(point, map.type.lowest(), map.type.highest()));
    } else if (map.type.bytes == 4) {
      value = int32_t(little_endian(table + 4 * index, 4));
    } else {
      value = map.type.is_signed ? int8_t(table[index]) : table[index];
    }
  }
}

// The built-in functions take units of 1/12288 and give units of 2^-15. Both are symmetric, and
// tanh(x) = 2 * logistic(2x) - 1.
void Output::squash(bool is_tanh) {
  if (map.type.bytes != 2 || !map.type.is_signed) {
    fail("the built-in tanh and sigmoid are only known for int16 outputs");
  }
  static const std::array<int32_t, 256> points = make_logistic_points();
  const int fraction_bits = is_tanh ? 8 : 9;
  for (int32_t& value : machine_.output.values) {
    const int64_t size = std::abs(int64_t(value));
    const int64_t segment = size >> fraction_bits;
    int32_t magnitude = is_tanh ? 32767 : 16383;
    if (segment < 255) {
      const int32_t above_half = ((points[segment] - 32768) << fraction_bits) +
                                 int32_t(field(uint64_t(size), 0, fraction_bits)) *
                                     (points[segment + 1] - points[segment]);
      magnitude = is_tanh ? (above_half + 128) >> 8 : (above_half + 512) >> 10;
    }
    value = (is_tanh ? 0 : 16384) + (value < 0 ? -magnitude : magnitude);
  }
}

}  // namespace ethosu
