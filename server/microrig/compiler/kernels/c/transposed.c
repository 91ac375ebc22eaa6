static void $name(const int8_t* input, int8_t* output, void* scratch) {
  for (int32_t batch = 0; batch < $batches; ++batch) {
    $calls
    input += $image_bytes;
    output += $out_image_bytes;
  }
}
