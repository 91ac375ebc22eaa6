static __attribute__((noinline)) void ROUTINE(const void* patches, int8_t* out, int32_t pixels,
                                              const void* constants) {
  const microrig_scalar_layer layer = *(const microrig_scalar_layer*)constants;
  for (int32_t pixel = 0; pixel < pixels; ++pixel) {
    const int8_t* weights = layer.weights;
    for (int32_t first = 0; first < layer.channels; first += 4, weights += $taps * 4) {
      const int8_t* x = (const int8_t*)patches + pixel * layer.step + first;
      int32_t sums[1][4];
      MICRORIG_UNROLL
      for (int lane = 0; lane < 4; ++lane) sums[0][lane] = layer.bias[first + lane];
      _Pragma("GCC unroll 9")
      for (int32_t tap = 0; tap < $taps; ++tap, x += layer.tap_step) {
        MICRORIG_UNROLL
        for (int lane = 0; lane < 4; ++lane) sums[0][lane] += x[lane] * weights[tap * 4 + lane];
      }
      microrig_scalar_store(&layer, first, sums, 1, out + pixel * layer.out_step);
    }
  }
}
