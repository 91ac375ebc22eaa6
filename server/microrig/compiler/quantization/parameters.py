"""Multipliers and clamps. Ratios of scales are in double: float32 would not be bit-exact."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.quantization.fixed_point import (
    Multiplier,
    quantize_multiplier,
    round_half_away,
)


class AddParameters(NamedTuple):
    """Each input, less its zero point, is shifted left and rescaled. Their sum is rescaled too."""

    left_shift: int
    first: Multiplier
    second: Multiplier
    output: Multiplier


def scale_of(tensor: Tensor | None) -> float:
    assert tensor is not None and tensor.quantization is not None
    return tensor.quantization.scale


def zero_point_of(tensor: Tensor | None) -> int:
    assert tensor is not None and tensor.quantization is not None
    return tensor.quantization.zero_point


def stored_range(tensor: Tensor) -> tuple[int, int]:
    limits = np.iinfo(tensor.dtype)
    return int(limits.min), int(limits.max)


def quantize_bound(real: float, tensor: Tensor) -> int:
    low, high = stored_range(tensor)
    # This quotient is a float32, which decides ties such as 6 / 0.8.
    steps = float(np.float32(min(max(real / scale_of(tensor), -(2.0**40)), 2.0**40)))
    return min(max(zero_point_of(tensor) + round_half_away(steps), low), high)


def activation_range(operator: Operator) -> tuple[int, int]:
    """The least and greatest stored values that the output may take."""
    low, high = operator.attributes.get("activation", (-math.inf, math.inf))
    return quantize_bound(low, operator.outputs[0]), quantize_bound(high, operator.outputs[0])


def channel_multipliers(operator: Operator) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """(multipliers, shifts), one for each output channel of a convolution or a dense layer."""
    source, weights, output = operator.inputs[0], operator.inputs[1], operator.outputs[0]
    assert weights is not None and weights.quantization is not None
    products = [scale_of(source) * scale for scale in weights.quantization.scales]
    pairs = np.array([quantize_multiplier(product / scale_of(output)) for product in products])
    pairs = np.broadcast_to(pairs, (output.shape[-1], 2))
    return pairs[:, 0].astype(np.int32), pairs[:, 1].astype(np.int32)


def folded_bias(operator: Operator) -> NDArray[np.int32]:
    """The bias less the input's zero point times each channel's weights, which must be constants.

    With it a kernel multiplies stored values directly, and reads the zero point in the padding.
    """
    source, weights, bias = operator.inputs
    assert weights is not None and weights.data is not None
    channels = operator.outputs[0].shape[-1]
    if operator.kind == "depthwise_conv2d":
        sums = weights.data.reshape(-1, channels).sum(axis=0, dtype=np.int64)
    else:
        sums = weights.data.reshape(channels, -1).sum(axis=1, dtype=np.int64)
    total = -zero_point_of(source) * sums
    if bias is not None:
        assert bias.data is not None
        total += bias.data.reshape(-1)
    return np.asarray(total).astype(np.int32)


def add_parameters(operator: Operator) -> AddParameters:
    """For add, sub and squared_difference, which squares before the last rescaling."""
    first, second = (scale_of(tensor) for tensor in operator.inputs)
    left_shift, power = (7, 2) if operator.kind == "squared_difference" else (20, 1)
    common = 2 * max(first, second)
    step = (common / 2**left_shift) ** power
    ratios = [first / common, second / common, step / scale_of(operator.outputs[0])]
    return AddParameters(left_shift, *map(quantize_multiplier, ratios))


def mul_multiplier(operator: Operator) -> Multiplier:
    first, second = (scale_of(tensor) for tensor in operator.inputs)
    return quantize_multiplier(first * second / scale_of(operator.outputs[0]))


def requantize_multiplier(operator: Operator) -> Multiplier:
    """From the first input's scale to the output's."""
    return quantize_multiplier(scale_of(operator.inputs[0]) / scale_of(operator.outputs[0]))


def prelu_multipliers(operator: Operator) -> tuple[Multiplier, Multiplier]:
    """For an input at or above its zero point, and for its product with alpha otherwise."""
    return requantize_multiplier(operator), mul_multiplier(operator)


def mean_multiplier(operator: Operator) -> Multiplier:
    """For the sum of the inputs less their zero points. A mean's includes the division."""
    if operator.kind == "sum":
        return requantize_multiplier(operator)
    source = operator.inputs[0]
    assert source is not None
    count = math.prod(source.shape[axis] for axis in operator.attributes["axes"])
    value, shift = requantize_multiplier(operator)
    headroom = min(count.bit_length() - 1, 31 + shift)
    return Multiplier((value << headroom) // count, shift - headroom)
