static void $name(const int8_t* input, int8_t* output, void* scratch) {
  (void)scratch;
  for (int32_t batch = 0; batch < $batches; ++batch) {
    output = microrig_fill(output, $value, $top);
    for (int32_t row = 0; row < $height; ++row, input += $row_bytes) {
      output = microrig_fill(output, $value, $left);
      $copy(input, 0, output, 1);
      output = microrig_fill(output + $row_bytes, $value, $right);
    }
    output = microrig_fill(output, $value, $bottom);
  }
}
