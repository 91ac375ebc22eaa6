static void ROUTINE(const int8_t* from, int32_t from_step, void* to, int32_t runs) {
  for (int32_t run = 0; run < runs; ++run) {
    const $unit* source = (const void*)(from + run * from_step);
    $unit* copy = (void*)((int8_t*)to + run * $to_step);
    _Pragma("GCC unroll 8")
    for (int32_t index = 0; index < $units; ++index) copy[index] = source[index];
  }
}
