typedef struct {
  const int8_t* weights;
  const int32_t* bias; /* padded to a multiple of 4 */
  const int32_t* multipliers;
  const int8_t* shifts;
  int32_t scale_mask; /* ANDed with a channel to index the last two: 0 if there is one scale */
  int32_t channels, depth;
  int32_t step, out_step; /* bytes */
  int32_t zero_point, low, high;
} microrig_scalar_layer;

/* The same as microrig_requantize and the clamp. If the layer `amplifies` no channel, the
 * multiplier is doubled instead, so that the result is the high word of the product. */
MICRORIG_INLINE int8_t microrig_scalar_result(const microrig_scalar_layer* layer, int32_t sum,
                                              int32_t multiplier, int32_t shift, int amplifies) {
  int32_t value;
  if (amplifies) {
    value = microrig_requantize(sum, multiplier, shift) + layer->zero_point;
  } else {
    const int64_t product = (int64_t)sum * (int32_t)((uint32_t)multiplier << 1);
    value = sum + (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31);
    value = (((value + (value >> 31)) >> ~shift) + (2 * layer->zero_point + 1)) >> 1;
  }
  return (int8_t)microrig_clamp(value, layer->low, layer->high);
}
