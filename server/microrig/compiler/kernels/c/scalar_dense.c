MICRORIG_INLINE void ROUTINE_tile(const microrig_scalar_layer* layer, const int8_t* patches,
                                  int8_t* out, int pixels) {
  const int8_t* weights = layer->weights;
  for (int32_t first = 0; first < layer->channels; first += 4) {
    int32_t sums[$tile][4];
    MICRORIG_UNROLL
    for (int index = 0; index < pixels * 4; ++index) {
      sums[index / 4][index % 4] = layer->bias[first + index % 4];
    }
    const int8_t* const end = patches + layer->depth;
    _Pragma("GCC unroll 2")
    for (const int8_t* x = patches; x != end; ++x, weights += 4) {
      MICRORIG_UNROLL
      for (int index = 0; index < pixels * 4; ++index) {
        sums[index / 4][index % 4] += x[index / 4 * layer->step] * weights[index % 4];
      }
    }
    microrig_scalar_store(layer, first, sums, pixels, out);
  }
}

static __attribute__((noinline)) void ROUTINE(const void* patches, int8_t* out, int32_t pixels,
                                              const void* constants) {
  /* A copy, which the stores to `out` cannot be suspected of changing. */
  const microrig_scalar_layer layer = *(const microrig_scalar_layer*)constants;
  const int8_t* x = patches;
  int32_t done = 0;
  for (; done + $tile <= pixels; done += $tile) {
    ROUTINE_tile(&layer, x + done * layer.step, out + done * layer.out_step, $tile);
  }
  for (; done < pixels; ++done) {
    ROUTINE_tile(&layer, x + done * layer.step, out + done * layer.out_step, 1);
  }
}
