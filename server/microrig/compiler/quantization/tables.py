"""An 8-bit operator with one input has 256 possible results, so the compiler works them all out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.graph import Operator
from microrig.compiler.quantization.fixed_point import (
    INT32_MAX,
    Integers,
    exp_of_negative,
    inverse_root,
    quantize_multiplier,
    rescale,
    rounding_shift,
    saturating_shift,
    two_over_one_plus,
)
from microrig.compiler.quantization.parameters import (
    activation_range,
    add_parameters,
    mul_multiplier,
    quantize_bound,
    requantize_multiplier,
    scale_of,
    stored_range,
    zero_point_of,
)


def lookup_table(operator: Operator) -> NDArray[Any]:
    """The output for each 8-bit input, from the least input up. For the kinds in TABLE_KINDS."""
    source, output = operator.inputs[0], operator.outputs[0]
    assert source is not None
    low, high = stored_range(source)
    centred = np.arange(low, high + 1, dtype=np.int64) - zero_point_of(source)
    results = _FUNCTIONS[operator.kind](operator, centred)
    return np.asarray(np.clip(results, *stored_range(output)), dtype=output.dtype)


def scalar_operand_table(operator: Operator) -> NDArray[np.int8]:
    """As `lookup_table`, for an int8 add, sub or mul of a tensor and one constant number."""
    first, second = (
        (np.arange(-128, 128) if tensor.data is None else tensor.data.item())
        - zero_point_of(tensor)
        for tensor in operator.inputs
        if tensor is not None
    )
    if operator.kind == "mul":
        steps = rescale(first * second, *mul_multiplier(operator))
    else:
        parameters = add_parameters(operator)
        first = rescale(first << parameters.left_shift, *parameters.first)
        second = rescale(second << parameters.left_shift, *parameters.second)
        total = first + second if operator.kind == "add" else first - second
        steps = rescale(total, *parameters.output)
    stored = steps + zero_point_of(operator.outputs[0])
    return np.clip(stored, *activation_range(operator)).astype(np.int8)


def softmax_table(operator: Operator) -> NDArray[np.int32]:
    """exp(-d * scale * beta) in Q0, for each distance d from 0 to 255 below a row's maximum."""
    real = min(operator.attributes["beta"] * scale_of(operator.inputs[0]) * 2**26, INT32_MAX)
    multiplier = quantize_multiplier(real)
    distances = np.arange(256, dtype=np.int64)
    near = distances <= _radius(5, multiplier.shift)
    powers = exp_of_negative(rescale(-distances * near, *multiplier), 5)
    return np.asarray(powers * near, dtype=np.int32)


def _radius(integer_bits: int, shift: int) -> int:
    """The largest input that still fits the fixed-point format after the shift."""
    return int((2**integer_bits - 1) * 2.0 ** (31 - integer_bits - shift))


def _quantize(operator: Operator, centred: Integers) -> Integers:
    return rescale(centred, *requantize_multiplier(operator)) + zero_point_of(operator.outputs[0])


def _relu(operator: Operator, centred: Integers) -> Integers:
    source = operator.inputs[0]
    assert source is not None
    if not operator.attributes.get("rescale", True):
        low, high = (quantize_bound(bound, source) for bound in operator.attributes["activation"])
        return np.clip(centred + zero_point_of(source), low, high)
    return np.clip(_quantize(operator, centred), *activation_range(operator))


def _leaky_relu(operator: Operator, centred: Integers) -> Integers:
    scale, output = scale_of(operator.inputs[0]), operator.outputs[0]
    alpha = operator.attributes["alpha"]
    upper = requantize_multiplier(operator)
    lower = quantize_multiplier(scale * abs(alpha) / scale_of(output))
    negative = rescale(centred, *lower) * (-1 if alpha < 0 else 1)
    return np.where(centred < 0, negative, rescale(centred, *upper)) + zero_point_of(output)


def _elu(operator: Operator, centred: Integers) -> Integers:
    """Each step is rounded to float32."""
    output = operator.outputs[0]
    real = centred.astype(np.float32) * np.float32(scale_of(operator.inputs[0]))
    powers = np.exp(np.minimum(real, 0), dtype=np.float64).astype(np.float32)
    steps = np.where(real < 0, powers - 1, real) * np.float32(1 / scale_of(output))
    nearest = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps))
    return np.asarray(nearest + zero_point_of(output), np.int64)


def _rsqrt(operator: Operator, centred: Integers) -> Integers:
    """An input of zero or less gives the greatest value."""
    output = operator.outputs[0]
    divisor = math.sqrt(scale_of(operator.inputs[0])) * scale_of(output)
    value, shift = quantize_multiplier(1 / divisor)
    steps = rescale(inverse_root(np.maximum(centred, 1)), value, max(shift - 20, -32))
    return np.where(centred > 0, steps + zero_point_of(output), stored_range(output)[1])


def _to_q4(operator: Operator, centred: Integers) -> tuple[Integers, int]:
    """The inputs in Q4, and the distance from zero at which the result is saturated instead."""
    multiplier = quantize_multiplier(scale_of(operator.inputs[0]) * 2**27)
    radius = _radius(4, multiplier.shift)
    return rescale(centred * (np.abs(centred) < radius), *multiplier), radius


def _saturate(results: Integers, centred: Integers, radius: int) -> Integers:
    return np.select([centred <= -radius, centred >= radius], [np.int64(-128), 127], results)


def _logistic(operator: Operator, centred: Integers) -> Integers:
    values, radius = _to_q4(operator, centred)
    upper = saturating_shift(two_over_one_plus(exp_of_negative(-np.abs(values), 4)), 1)
    results = np.select([values > 0, values < 0], [upper, INT32_MAX - upper], 2**30)
    return _saturate(rounding_shift(results, 23) - 128, centred, radius)


def _tanh(operator: Operator, centred: Integers) -> Integers:
    values, radius = _to_q4(operator, centred)
    # Reading Q4 as Q5 doubles it, and tanh(x) = 2 / (1 + exp(-2x)) - 1.
    upper = saturating_shift(two_over_one_plus(exp_of_negative(-np.abs(values), 5)) - 2**29, 2)
    return _saturate(rounding_shift(np.sign(values) * upper, 24), centred, radius)


def _hard_swish(operator: Operator, centred: Integers) -> Integers:
    """x * clamp((x + 3) / 6, 0, 1) in 16-bit fixed point."""
    fine, fine_scale = centred << 7, scale_of(operator.inputs[0]) / 128
    output = operator.outputs[0]
    to_output, output_shift = _short_multiplier(fine_scale / scale_of(output))
    to_thirds, shift = _short_multiplier(fine_scale / (3 / 32768))
    if shift > 0:
        widened = _saturate_short(fine << min(shift - 1, 31))
        thirds = _saturate_short(_short_multiply(widened, to_thirds) * 2)
    else:
        thirds = rounding_shift(_short_multiply(fine, to_thirds), -shift)
    product = ((thirds + 2**15) >> 1) * _short_multiply(fine, to_output)
    truncated = (np.sign(product) * (np.abs(product) >> 15)) << min(max(output_shift, 0), 31)
    return rounding_shift(truncated, max(-output_shift, 0)) + zero_point_of(output)


def _short_multiplier(real: float) -> tuple[int, int]:
    value, shift = quantize_multiplier(real)
    return min((value + 2**15) >> 16, 2**15 - 1), shift


def _short_multiply(values: Integers, multiplier: int) -> Integers:
    return (values * multiplier + 2**14) >> 15


def _saturate_short(values: Integers) -> Integers:
    return np.clip(values, -(2**15), 2**15 - 1)


_FUNCTIONS: dict[str, Callable[[Operator, Integers], Integers]] = {
    "abs": lambda operator, centred: _quantize(operator, np.abs(centred)),
    "elu": _elu,
    "hard_swish": _hard_swish,
    "leaky_relu": _leaky_relu,
    "logistic": _logistic,
    "quantize": _quantize,
    "relu": _relu,
    "rsqrt": _rsqrt,
    "tanh": _tanh,
}
TABLE_KINDS = frozenset(_FUNCTIONS)
