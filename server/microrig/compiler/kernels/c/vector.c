/* Channels go in groups of 16, and every table is padded to whole groups. */
typedef struct {
  const int8_t* weights;
  const int32_t *bias, *multipliers, *shifts;
  int32_t channels, depth;
  int32_t step, out_step, tap_step; /* bytes */
  int32_t zero_point, low, high;
} microrig_vector_layer;

/* Stores one pixel's sums for the group that starts with the channel `first`. */
static __attribute__((noinline)) void microrig_vector_store(const microrig_vector_layer* layer,
                                                            int32_t first, const int32_t* sums,
                                                            int8_t* out) {
  const int32_t* bias = layer->bias + first;
  const int32_t* multipliers = layer->multipliers + first;
  const int32_t* shifts = layer->shifts + first;
  int32_t values[16];
  int8_t bytes[16];
  _Pragma("GCC unroll 1")
  for (int lane = 0; lane < 16; ++lane) {
    const int32_t sum = (int32_t)((uint32_t)sums[lane] + (uint32_t)bias[lane]);
    const int32_t value = microrig_requantize(sum, multipliers[lane], shifts[lane]);
    values[lane] = microrig_clamp(value + layer->zero_point, layer->low, layer->high);
  }
  for (int lane = 0; lane < 16; ++lane) bytes[lane] = (int8_t)values[lane];
  const int32_t count = layer->channels - first;
  if (count >= 16) {
    __builtin_memcpy(out + first, bytes, 16);
  } else if (count == 8) {
    __builtin_memcpy(out + first, bytes, 8);
  } else {
    _Pragma("GCC unroll 1")
    for (int lane = 0; lane < count; ++lane) out[first + lane] = bytes[lane & 15];
  }
}
