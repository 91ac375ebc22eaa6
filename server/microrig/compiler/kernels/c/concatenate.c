static void $name($parameters, int8_t* output, void* scratch) {
  (void)scratch;
  $calls
}
