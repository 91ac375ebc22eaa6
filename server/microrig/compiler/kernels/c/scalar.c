typedef struct {
  const int8_t* weights; /* [channel / 4][depth][channel % 4] */
  const int32_t* bias;   /* padded to a multiple of 4 */
  const int32_t* multipliers;
  const int8_t* shifts;
  int32_t scale_mask; /* ANDed with a channel to index the last two: 0 if there is one scale */
  int32_t channels, depth;
  int32_t step, out_step, tap_step; /* bytes */
  int32_t zero_point, low, high;
} microrig_scalar_layer;

/* Stores the sums of up to four channels, starting with `first`, for each pixel. */
MICRORIG_INLINE void microrig_scalar_store(const microrig_scalar_layer* layer, int32_t first,
                                           int32_t sums[][4], int pixels, int8_t* out) {
  MICRORIG_UNROLL
  for (int lane = 0; lane < 4; ++lane) {
    const int32_t channel = first + lane;
    if (channel >= layer->channels) break;
    const int32_t multiplier = layer->multipliers[channel & layer->scale_mask];
    const int32_t shift = layer->shifts[channel & layer->scale_mask];
    MICRORIG_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const int32_t value = microrig_requantize(sums[pixel][lane], multiplier, shift);
      out[pixel * layer->out_step + channel] =
          (int8_t)microrig_clamp(value + layer->zero_point, layer->low, layer->high);
    }
  }
}
