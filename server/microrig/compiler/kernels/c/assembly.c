#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
#pragma GCC diagnostic ignored "-Wunused-parameter"
static __attribute__((naked)) void ROUTINE(
    $parameters) {
  __asm__(
$body);
}
#pragma GCC diagnostic pop
