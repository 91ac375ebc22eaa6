static void $name(const int8_t* input, int8_t* output, void* scratch) {
  (void)scratch;
  $arithmetic(input, output, $rows, $constants);
}
