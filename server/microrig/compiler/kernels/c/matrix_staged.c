static void $name(const int8_t* input, int8_t* output, void* scratch) {
  for (int32_t row = 0; row < $rows; row += $group) {
    const int32_t count = $rows - row < $group ? $rows - row : $group;
    $stage(input + row * $depth, $depth, scratch, count);
    $arithmetic(scratch, output + row * $channels, count, $constants);
  }
}
