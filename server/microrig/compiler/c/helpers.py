"""The C functions that TIR definitions call. quantization/fixed_point.py has them in numpy."""

from __future__ import annotations

import re

from microrig.compiler.c.literals import C_TYPES
from microrig.compiler.quantization.fixed_point import NEWTON_INTERCEPT, NEWTON_SLOPE

#: Each may use those above it.
_HELPERS = {
    "microrig_high_multiply": """
/* a * b / 2^31, with halves rounded up. */
static inline int32_t microrig_high_multiply(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + (INT32_C(1) << 30)) >> 31);
}""",
    "microrig_rounding_shift": """
/* value / 2^bits, with halves rounded away from zero. */
static inline int32_t microrig_rounding_shift(int32_t value, int32_t bits) {
  if (bits == 0) return value;
  if (bits > 31) return 0;
  const int32_t halves = (value - (value < 0)) >> (bits - 1);
  return (halves >> 1) + (halves & 1);
}""",
    "microrig_rescale": """
/* value * multiplier * 2^(shift - 31). */
static inline int32_t microrig_rescale(int32_t value, int32_t multiplier, int32_t shift) {
  if (shift > 0) return microrig_high_multiply((int32_t)((uint32_t)value << shift), multiplier);
  return microrig_rounding_shift(microrig_high_multiply(value, multiplier), -shift);
}""",
    "microrig_divide_to_nearest": """
static inline int32_t microrig_divide_to_nearest(int32_t total, int32_t count) {
  return (total < 0 ? total - count / 2 : total + count / 2) / count;
}""",
    "microrig_round_to_short": """
/* Rounds halves away from zero, with no libm. Beyond 17 bits it saturates, and NaN goes low. */
static inline int32_t microrig_round_to_short(float value) {
  int32_t halves = -131072;
  if (value > -65536.0f) halves = value < 65536.0f ? (int32_t)(value * 2) : 131072;
  return (halves + 1 + (halves >> 31)) >> 1;
}""",
    "microrig_top_bit": """
/* For a softmax's total, to which the row's largest value alone adds 2^19. */
static inline int32_t microrig_top_bit(int64_t total) {
  int32_t position = 19;
  uint32_t rest = (uint32_t)(total >> 19);
  while ((rest >>= 1) != 0) ++position;
  return position;
}""",
    "microrig_softmax_inverse": f"""
/* 2^31 / m, where m is the total scaled by a power of two into [1, 2). Three steps of Newton. */
static inline int32_t microrig_softmax_inverse(int64_t total) {{
  while (total >= INT64_C(1) << 31) total >>= 1;
  int32_t half = (int32_t)total;
  while (half < INT32_C(1) << 30) half *= 2;
  int32_t guess = {NEWTON_INTERCEPT} + microrig_high_multiply(half, {NEWTON_SLOPE});
  for (int step = 0; step < 3; ++step) {{
    const int32_t error = (INT32_C(1) << 29) - microrig_high_multiply(half, guess);
    guess += 4 * microrig_high_multiply(guess, error);
  }}
  return guess >= INT32_C(1) << 30 ? INT32_MAX : 2 * guess;
}}""",
}
_HELPERS |= {
    f"microrig_{kind}_{dtype}": (
        f"static inline {c_type} microrig_{kind}_{dtype}({c_type} a, {c_type} b) "
        f"{{ return a {comparison} b ? a : b; }}"
    )
    for kind, comparison in (("min", "<"), ("max", ">"))
    for dtype, c_type in C_TYPES.items()
}
_HELPERS |= {
    f"microrig_{old}_as_{new}": (
        f"static inline {C_TYPES[new]} microrig_{old}_as_{new}({C_TYPES[old]} value) {{\n"
        f"  const union {{ {C_TYPES[old]} from; {C_TYPES[new]} to; }} bits = {{value}};\n"
        "  return bits.to;\n}"
    )
    for old in C_TYPES
    for new in C_TYPES
}
_OWN_NAME = re.compile(r"\bmicrorig_\w+")


def helpers_for(code: str) -> dict[str, str]:
    """The helpers that the code calls, directly or not, in an order that compiles."""
    needed = set(_OWN_NAME.findall(code))
    for name, text in reversed(_HELPERS.items()):
        if name in needed:
            needed.update(_OWN_NAME.findall(text))
    return {name: text for name, text in _HELPERS.items() if name in needed}
