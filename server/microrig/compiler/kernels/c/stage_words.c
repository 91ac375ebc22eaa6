static void ROUTINE(const int8_t* from, int32_t from_step, void* to, int32_t pixels) {
  for (int32_t pixel = 0; pixel < pixels; ++pixel) {
    const microrig_word* source = (const void*)(from + pixel * from_step);
    microrig_word* staged = (void*)((int8_t*)to + pixel * $to_step);
    _Pragma("GCC unroll 8")
    for (int32_t word = 0; word < $words; ++word) staged[word] = source[word];
  }
}
