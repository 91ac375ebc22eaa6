/* Dot products along the rows of a tensor, four channels at a time. It needs no scratch. */
static __attribute__((noinline)) void microrig_vector_direct(const void* rows, int8_t* out,
                                                             int32_t count, const void* constants) {
  const microrig_vector_layer layer = *(const microrig_vector_layer*)constants;
  for (int32_t row = 0; row < count; ++row) {
    const int8_t* x = (const int8_t*)rows + row * layer.step;
    const int8_t* weights = layer.weights;
    for (int32_t first = 0; first < layer.channels; first += 16) {
      int32_t sums[16];
      _Pragma("GCC unroll 1")
      for (int lane = 0; lane < 16; lane += 4, weights += 4 * layer.depth) {
        int32_t four[4] = {0};
        for (int32_t index = 0; index < layer.depth; ++index) {
          MICRORIG_UNROLL
          for (int k = 0; k < 4; ++k) four[k] += x[index] * weights[k * layer.depth + index];
        }
        __builtin_memcpy(sums + lane, four, sizeof four);
      }
      microrig_vector_store(&layer, first, sums, out + row * layer.out_step);
    }
  }
}
