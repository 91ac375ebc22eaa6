MICRORIG_INLINE int8_t* microrig_fill(int8_t* to, int8_t value, int32_t count) {
  for (int32_t index = 0; index < count; ++index) to[index] = value;
  return to + count;
}
