static void $name(const int8_t* input, int8_t* output, void* scratch) {
  microrig_sum* const sums = scratch;
  for (int32_t batch = 0; batch < $batches; ++batch) {
    $routine(input + batch * $count * $channels, sums, 1, $count);
    for (int32_t channel = 0; channel < $channels; ++channel) {
      const int32_t mean = microrig_requantize(sums[channel] + ($offset), $multiplier, $shift);
      *output++ = (int8_t)microrig_clamp(mean + ($zero_point), -128, 127);
    }
  }
}
