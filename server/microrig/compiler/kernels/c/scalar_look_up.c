static void ROUTINE(const void* in, const void* table, void* out, int32_t count) {
  const uint8_t *from = in, *results = table;
  uint8_t* to = out;
  _Pragma("GCC unroll 4")
  for (int32_t index = 0; index < count; ++index) to[index] = results[from[index]];
}
