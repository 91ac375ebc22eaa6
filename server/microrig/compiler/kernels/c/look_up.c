static void $name(const void* input, void* output, void* scratch) {
  (void)scratch;
  $routine(input, ${name}_table, output, $count);
}
