"""compiler/quantization/fixed_point.py in StableHLO. Values are int64."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from microrig.compiler.quantization import fixed_point
from microrig.compiler.stablehlo.builder import Value


def high_multiply(first: Value, second: Value | ArrayLike) -> Value:
    """No caller passes -2**31 twice, which is the one product that would saturate."""
    return (first * first.like(second) + 2**30) >> 31


def rounding_shift(values: Value, bits: Value | ArrayLike) -> Value:
    if not isinstance(bits, Value) and not np.any(bits):
        return values
    bits = values.like(bits)
    half = (values.like(1) << bits) >> 1
    # One less than half carries a negative tie away from zero, unless nothing is shifted out.
    return (values + half - ((values < 0) & (half > 0)).astype("int64")) >> bits


def rescale(values: Value, multiplier: ArrayLike, shift: ArrayLike) -> Value:
    values, left = values.astype("int64"), np.maximum(shift, 0)
    if left.any():
        values = (values << left).astype("int32").astype("int64")
    return rounding_shift(high_multiply(values, multiplier), np.maximum(np.negative(shift), 0))


def two_over_one_plus(values: Value) -> Value:
    divisor = (values + 2**31) >> 1
    guess = fixed_point.NEWTON_INTERCEPT + high_multiply(divisor, fixed_point.NEWTON_SLOPE)
    for _ in range(3):
        error = 2**29 - high_multiply(divisor, guess)
        guess = guess + (high_multiply(guess, error) << 2).clip(-(2**31), fixed_point.INT32_MAX)
    return guess
