/* microrig_requantize(value << 20, ...) for a value of 9 bits, which needs no 64-bit product. */
MICRORIG_INLINE int32_t microrig_addend(int32_t value, int32_t multiplier, int32_t shift) {
  if (multiplier == INT32_C(1) << 30 && shift == 0) return value * (INT32_C(1) << 19);
  const int32_t low_part = (value * (multiplier & 2047) + 1024) >> 11;
  return microrig_round_off(value * (multiplier >> 11) + low_part, -shift);
}
