// Round-trips every length in buffers of exactly the promised size, for the sanitizers to watch.
#include <stdexcept>
#include <vector>

#include "base85.h"

using namespace microrig;

int main() {
  for (size_t size = 0; size < 64; size++) {
    std::vector<char> bytes(size), digits(encoded_size(size)), back(decoded_size(digits.size()));
    for (size_t i = 0; i < size; i++) bytes[i] = char(255 - i * size);
    encode_base85({bytes.data(), size}, digits.data());
    decode_base85({digits.data(), digits.size()}, back.data());
    if (back != bytes) return 1;

    std::vector<char> junk(size + 1, '\xff'), room(decoded_size(junk.size()));
    try {
      decode_base85({junk.data(), junk.size()}, room.data());
      return 2;
    } catch (const std::invalid_argument &) {
    }
  }
  return 0;
}
