static __attribute__((noinline)) void microrig_vector_depthwise(const void* patches, int8_t* out,
                                                                int32_t pixels,
                                                                const void* constants) {
  const microrig_vector_layer layer = *(const microrig_vector_layer*)constants;
  for (int32_t pixel = 0; pixel < pixels; ++pixel) {
    const int8_t* patch = (const int8_t*)patches + pixel * layer.step;
    const int8_t* weights = layer.weights; /* [group][tap][channel] */
    for (int32_t first = 0; first < layer.channels; first += 16) {
      int32_t sums[16] = {0};
      for (int32_t tap = 0; tap < layer.depth; ++tap, weights += 16) {
        const microrig_wide* x = (const microrig_wide*)(patch + tap * layer.tap_step) + first;
        _Pragma("GCC unroll 1")
        for (int lane = 0; lane < 16; ++lane) sums[lane] += (int16_t)(x[lane] * weights[lane]);
      }
      microrig_vector_store(&layer, first, sums, out + pixel * layer.out_step);
    }
  }
}
