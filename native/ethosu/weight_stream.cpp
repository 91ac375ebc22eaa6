// The decoder for compressed weights.
//
// A stream is a series of slices. A slice carries up to two lanes of Golomb-Rice numbers: indices,
// which stand for weights, and the lengths of the runs of zeros between them. The lanes advance in
// rounds. A round holds the quotients of each lane's next few numbers, and then the remainders of
// the numbers that the round before began.
#include <algorithm>
#include <cstring>

#include "commands.h"

namespace ethosu {
namespace {

// Bits are taken from the low end of each byte first.
class BitReader {
 public:
  BitReader(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  bool at_end() const { return position_ == 8 * size_; }
  void skip_to_byte() { position_ = (position_ + 7) / 8 * 8; }

  // At most 24 bits.
  unsigned take(int count) {
    const size_t byte = position_ / 8;
    uint32_t window = 0;
    if (byte + 4 <= size_) {
      std::memcpy(&window, data_ + byte, 4);
    } else {
      if (position_ + count > 8 * size_) fail("its weight stream of %zu bytes is truncated", size_);
      window = uint32_t(little_endian(data_ + byte, int(size_ - byte)));
    }
    const unsigned bits = field(window, int(position_ % 8), count);
    position_ += count;
    return bits;
  }

  [[noreturn]] void reject(const char* fault) const {
    fail("its weight stream is damaged near byte %zu: %s", position_ / 8, fault);
  }

 private:
  const uint8_t* data_;
  size_t size_;
  size_t position_ = 0;
};

// Numbers enter as quotients, and are completed in place when their remainders arrive.
class Lane {
 public:
  void start(size_t wanted, int remainder_bits) {
    wanted_ = wanted;
    remainder_bits_ = remainder_bits;
    numbers_.clear();
    complete_ = due_ = partial_ = 0;
  }

  size_t begun() const { return numbers_.size(); }
  bool wants_more() const { return begun() < wanted_; }
  bool finished() const { return complete_ == wanted_; }
  size_t operator[](size_t index) const { return numbers_[index]; }

  void extend_quotient(unsigned amount) { partial_ += amount; }
  void close_quotient() {
    numbers_.push_back(partial_);
    partial_ = 0;
  }

  void end_round(BitReader& bits) {
    for (; complete_ < due_; ++complete_) {
      numbers_[complete_] = numbers_[complete_] << remainder_bits_ | bits.take(remainder_bits_);
    }
    // The last round may begin more numbers than the slice has. They get no remainders.
    due_ = std::min(begun(), wanted_);
  }

 private:
  std::vector<size_t> numbers_;
  size_t wanted_ = 0, complete_ = 0, due_ = 0, partial_ = 0;
  int remainder_bits_ = 0;
};

// Turns indices into weights: first those of a palette, then consecutive sign-magnitude codes.
struct Codebook {
  static constexpr size_t kIndices = 512;

  void read(BitReader& bits) {
    const unsigned first_direct_code = bits.take(5);
    const unsigned size_field = bits.take(5);
    const unsigned palette_size = size_field ? size_field + 1 : 0;
    const int code_bits = int(bits.take(3)) + 2;
    for (unsigned index = 0; index < kIndices; ++index) {
      const unsigned code =
          index < palette_size ? bits.take(code_bits) : first_direct_code + index - palette_size;
      weights[index] = int16_t(code & 1 ? -int(code / 2) : int(code / 2));
    }
    plain_index_bits = palette_size ? 32 - __builtin_clz(palette_size - 1) : code_bits;
  }

  int16_t weights[kIndices];
  int plain_index_bits;  // of an index that is stored without a quotient
};

class Decoder {
 public:
  Decoder(const uint8_t* stream, size_t size, size_t limit) : bits_(stream, size), limit_(limit) {}

  std::vector<int16_t> decode() {
    while (!bits_.at_end()) {
      const unsigned run_coding = bits_.take(3);
      if (run_coding == kEndMarker) {
        bits_.skip_to_byte();
        has_codebook_ = false;
        continue;
      }
      read_header(run_coding);
      while (!indices_.finished() || !runs_.finished()) read_round();
      expand();
    }
    return std::move(weights_);
  }

 private:
  static constexpr unsigned kNoRuns = 6, kEndMarker = 7, kPlainIndices = 7;
  // The index lane pauses when it is this many numbers ahead of the run lane.
  static constexpr size_t kLead = 8;

  void read_header(unsigned run_coding) {
    const bool had_runs = has_runs_;
    has_runs_ = run_coding != kNoRuns;
    if (has_runs_ && run_coding > 3) bits_.reject("an unknown coding of zeros");
    length_ = bits_.take(15) + 1;
    const unsigned index_coding = bits_.take(3);
    if (index_coding == 6) bits_.reject("an unknown coding of weights");
    short_quotients_ = bits_.take(1);
    const bool new_codebook = bits_.take(1);
    if (new_codebook) {
      codebook_.read(bits_);
      has_codebook_ = true;
    } else if (!has_codebook_ || had_runs != has_runs_) {
      bits_.reject("a slice has no palette to go with it");
    }

    plain_ = index_coding == kPlainIndices;
    const int index_bits = plain_ ? codebook_.plain_index_bits : int(index_coding);
    index_slots_ = index_bits > 5 ? 8 : 12;
    run_slots_ = run_coding == 3 ? 8 : 12;
    leading_run_ = has_runs_ && new_codebook;
    indices_.start(length_, index_bits);
    runs_.start(has_runs_ ? length_ + leading_run_ : 0, int(run_coding));
  }

  void read_round() {
    const bool index_turn =
        indices_.wants_more() && (!has_runs_ || indices_.begun() < runs_.begun() + kLead);
    const bool run_turn = runs_.wants_more() && runs_.begun() <= indices_.begun();
    if (!index_turn && !run_turn && (indices_.wants_more() || runs_.wants_more())) {
      bits_.reject("weights and zeros are out of step");
    }
    const unsigned nonzero_slots = index_turn && !plain_ ? bits_.take(index_slots_) : 0;
    if (run_turn) read_run_quotients();
    if (index_turn) read_index_quotients(nonzero_slots);
    indices_.end_round(bits_);
    runs_.end_round(bits_);
  }

  // Plain unary: a one adds to the quotient, and a zero ends it.
  void read_run_quotients() {
    unsigned unary = bits_.take(run_slots_);
    for (int slot = 0; slot < run_slots_; ++slot, unary >>= 1) {
      runs_.extend_quotient(unary & 1);
      if (!(unary & 1)) runs_.close_quotient();
    }
  }

  // A slot adds 0, 1 or 2, and has a second bit only if it adds something. After a 2 the quotient
  // goes on in the next slot, unless the slice has no larger quotients.
  void read_index_quotients(unsigned nonzero_slots) {
    unsigned second_bits = bits_.take(__builtin_popcount(nonzero_slots));
    for (int slot = 0; slot < index_slots_; ++slot, nonzero_slots >>= 1) {
      const unsigned nonzero = nonzero_slots & 1, two = second_bits & nonzero;
      second_bits >>= nonzero;
      indices_.extend_quotient(nonzero + two);
      if (!two || short_quotients_) indices_.close_quotient();
    }
  }

  void expand() {
    if (leading_run_) append(0, runs_[0]);
    for (size_t i = 0; i < length_; ++i) {
      if (indices_[i] >= Codebook::kIndices) bits_.reject("a weight has more than nine bits");
      const int16_t weight = codebook_.weights[indices_[i]];
      if (weight < -255 || weight > 255) bits_.reject("a weight has more than nine bits");
      append(weight, 1);
      if (has_runs_) append(0, runs_[i + leading_run_]);
    }
  }

  void append(int16_t weight, size_t count) {
    if (count > limit_ - weights_.size()) {
      fail("its weight stream holds more than the %zu weights that it needs", limit_);
    }
    while (count--) weights_.push_back(weight);
  }

  BitReader bits_;
  size_t limit_;
  std::vector<int16_t> weights_;
  Codebook codebook_{};
  bool has_codebook_ = false;

  // The current slice.
  Lane indices_, runs_;
  size_t length_ = 0;
  int index_slots_ = 0, run_slots_ = 0;
  bool has_runs_ = false, leading_run_ = false, plain_ = false, short_quotients_ = false;
};

}  // namespace

std::vector<int16_t> decode_weights(const uint8_t* stream, size_t size, size_t limit) {
  return Decoder(stream, size, limit).decode();
}

}  // namespace ethosu
