#include "base85.h"

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

namespace microrig {
namespace {

constexpr char kAlphabet[] =
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
// Large enough to overflow a group from any place, so that one test finds both kinds of error.
constexpr uint64_t kNotADigit = uint64_t{1} << 32;

constexpr std::array<uint64_t, 256> kDigitValues = [] {
  std::array<uint64_t, 256> values{};
  for (auto &value : values) value = kNotADigit;
  for (uint64_t digit = 0; digit < 85; digit++) values[uint8_t(kAlphabet[digit])] = digit;
  return values;
}();

void encode_group(const char *bytes, char *digits) {
  uint32_t number = 0;
  for (int i = 0; i < 4; i++) number = number << 8 | uint8_t(bytes[i]);
  for (int i = 4; i >= 0; i--, number /= 85) digits[i] = kAlphabet[number % 85];
}

void decode_group(const char *digits, char *bytes, size_t position) {
  uint64_t number = 0;
  for (int i = 0; i < 5; i++) number = number * 85 + kDigitValues[uint8_t(digits[i])];
  if (number > UINT32_MAX) {
    throw std::invalid_argument("not Base85: the group at character " + std::to_string(position));
  }
  for (int i = 3; i >= 0; i--, number >>= 8) bytes[i] = char(number);
}

}  // namespace

void encode_base85(std::string_view bytes, char *digits) {
  size_t done = 0;
  for (; bytes.size() - done >= 4; done += 4, digits += 5) encode_group(&bytes[done], digits);
  if (done == bytes.size()) return;
  char padded[4] = {}, group[5];
  size_t rest = bytes.copy(padded, sizeof padded, done);
  encode_group(padded, group);
  std::memcpy(digits, group, rest + 1);
}

void decode_base85(std::string_view digits, char *bytes) {
  size_t done = 0;
  for (; digits.size() - done >= 5; done += 5, bytes += 4) decode_group(&digits[done], bytes, done);
  if (done == digits.size()) return;
  char padded[5] = {'~', '~', '~', '~', '~'}, group[4];
  size_t rest = digits.copy(padded, sizeof padded, done);
  decode_group(padded, group, done);
  std::memcpy(bytes, group, rest - 1);
}

}  // namespace microrig
