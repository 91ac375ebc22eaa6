// Base85 in the alphabet of Python's base64.b85encode, unpadded.
#pragma once

#include <cstddef>
#include <string_view>

namespace microrig {

constexpr size_t encoded_size(size_t bytes) { return bytes + (bytes + 3) / 4; }
constexpr size_t decoded_size(size_t digits) { return digits - (digits + 4) / 5; }

void encode_base85(std::string_view bytes, char *digits);
// Throws std::invalid_argument.
void decode_base85(std::string_view digits, char *bytes);

}  // namespace microrig
