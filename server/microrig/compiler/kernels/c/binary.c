MICRORIG_INLINE int8_t ROUTINE_one(int32_t first, int32_t second) {
  const int32_t a = first - ($first_zero_point), b = second - ($second_zero_point);
  const int32_t value = microrig_requantize($combined, $multiplier, $shift);
  return (int8_t)microrig_clamp(value + ($zero_point), $low, $high);
}

static void ROUTINE(const int8_t* first, const int8_t* second, int8_t* out, int32_t count) {
  for (int32_t index = 0; index < count; ++index) {
    out[index] = ROUTINE_one(first[index], second[index]);
  }
}
