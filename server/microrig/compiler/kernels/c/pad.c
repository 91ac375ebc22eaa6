static void $name(const int8_t* input, int8_t* output, void* scratch) {
  (void)scratch;
  for (int32_t image = 0; image < $images; ++image, input += $height * $row_bytes) {
    output = microrig_fill(output, $value, $top);
    $copy(input, $row_bytes, output + $left, $height);
    /* Only now, as these gaps may lie over the image's input. */
    for (int32_t row = 0; row < $height; ++row) {
      output = microrig_fill(output, $value, $left);
      output = microrig_fill(output + $row_bytes, $value, $right);
    }
    output = microrig_fill(output, $value, $bottom);
  }
}
