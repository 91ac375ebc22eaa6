"""32-bit fixed-point arithmetic on int64 arrays. "Qn" has n integer bits and 31 - n others."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]

INT32_MAX = 2**31 - 1


class Multiplier(NamedTuple):
    """The real number value * 2 ** (shift - 31)."""

    value: int
    shift: int


def round_half_away(value: float) -> int:
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def q31(value: float) -> int:
    return round_half_away(value * 2**31)


def quantize_multiplier(real: float) -> Multiplier:
    fraction, shift = math.frexp(float(real))
    value = q31(fraction)
    if value == 2**31:
        value, shift = 2**30, shift + 1
    return Multiplier(0, 0) if shift < -31 else Multiplier(value, shift)


def _integers(values: ArrayLike) -> Integers:
    return np.asarray(values, dtype=np.int64)


def high_multiply(first: ArrayLike, second: ArrayLike) -> Integers:
    """first * second / 2**31, with halves rounded up."""
    return _integers(np.minimum((_integers(first) * _integers(second) + 2**30) >> 31, INT32_MAX))


def rounding_shift(values: ArrayLike, bits: ArrayLike) -> Integers:
    """values / 2**bits, with halves rounded away from zero."""
    values, bits = _integers(values), _integers(bits)
    return _integers(np.sign(values) * ((np.abs(values) + ((1 << bits) >> 1)) >> bits))


def saturating_shift(values: Integers, bits: int) -> Integers:
    return _integers(np.clip(values << bits, -INT32_MAX - 1, INT32_MAX))


def rescale(values: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Integers:
    """Applies a Multiplier, rounding twice. A positive shift comes first, and wraps at 32 bits."""
    shift = _integers(shift)
    widened = (_integers(values) << np.maximum(shift, 0)).astype(np.int32)
    return rounding_shift(high_multiply(widened, multiplier), np.maximum(-shift, 0))


def exp_of_negative(values: Integers, integer_bits: int) -> Integers:
    """e**x in Q0, for x <= 0 with that many integer bits."""
    quarter = 1 << (29 - integer_bits)
    # x = fraction - quarters, where fraction lies in [-1/4, 0).
    fraction = values % quarter - quarter
    quarters = (fraction - values) // quarter
    result = _exp_near_zero(fraction << integer_bits)
    for bit in range(min(integer_bits + 2, 7)):
        factor = q31(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, high_multiply(result, factor), result)
    return _integers(np.where(values == 0, INT32_MAX, result))


def _exp_near_zero(values: Integers) -> Integers:
    """The Taylor series of degree four around -1/8."""
    offset = values + 2**28
    square = high_multiply(offset, offset)
    cubic = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, offset)
    series = offset + rounding_shift(high_multiply(cubic, q31(1 / 3)) + square, 1)
    centre = q31(math.exp(-1 / 8))
    return centre + high_multiply(centre, series)


def inverse_root(counts: Integers) -> Integers:
    """2**20 / sqrt(n), for n from 1 to 255: five steps of Newton in Q3, starting from 1."""
    # Each n is multiplied by the power of four that puts it between 2**27 and 2**29.
    fours = (29 - np.frexp(counts)[1].astype(np.int64)) // 2
    half = (counts << 2 * fours) >> 2
    guess = np.full_like(counts, 2**28)
    for _ in range(5):
        cube = saturating_shift(high_multiply(high_multiply(guess, guess), guess), 6)
        guess = saturating_shift(high_multiply(guess, 3 * 2**27) - high_multiply(half, cube), 3)
    roots = high_multiply(high_multiply(guess, q31(math.sqrt(0.5))), 2**9 << fours)
    return _integers(np.where(counts == 1, 2**20, roots))


#: Newton's first guess at 1/d on [1/2, 1] is 48/17 - 32/17 d. These are in Q2.
NEWTON_INTERCEPT = q31(48 / 17 / 4)
NEWTON_SLOPE = q31(-32 / 17 / 4)


def two_over_one_plus(values: Integers) -> Integers:
    """2 / (1 + x) in Q2, for x in Q0 and not negative."""
    divisor = (values + 2**31) >> 1
    guess = NEWTON_INTERCEPT + high_multiply(divisor, NEWTON_SLOPE)
    for _ in range(3):
        error = 2**29 - high_multiply(divisor, guess)
        guess = guess + saturating_shift(high_multiply(guess, error), 2)
    return guess
