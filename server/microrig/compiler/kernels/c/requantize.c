/* value / 2^bits, with ties away from zero. */
MICRORIG_INLINE int32_t microrig_round_off(int32_t value, int32_t bits) {
  const int32_t halves = (value + (value >> 31)) >> ((bits - 1) & 31);
  return bits > 0 ? (halves + 1) >> 1 : value;
}

/* value * multiplier * 2^(shift - 31), rounded twice. */
MICRORIG_INLINE int32_t microrig_requantize(int32_t value, int32_t multiplier, int32_t shift) {
  const int32_t widened = (int32_t)((uint32_t)value << (shift > 0 ? shift : 0));
  const uint64_t rounded = (uint64_t)((int64_t)widened * multiplier) + (UINT64_C(1) << 30);
  return microrig_round_off((int32_t)(uint32_t)(rounded >> 31), -shift);
}

MICRORIG_INLINE int32_t microrig_clamp(int32_t value, int32_t low, int32_t high) {
  value = value < low ? low : value;
  return value > high ? high : value;
}
