"""Convolutions and dense layers: a sum of products, then bias, requantization and activation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tvm import te, tirx

from microrig.compiler.c.lowering.operands import (
    Expression,
    Operands,
    choose,
    compute,
    reduce_axis,
    rescale,
    window_position,
)
from microrig.compiler.quantization import channel_multipliers


def _finish(
    operands: Operands, shape: Sequence[int], term: Expression, axes: Expression
) -> Expression:
    """`term` gives one product of an output position, over the reduction `axes`."""
    total = compute(shape, lambda *at: te.sum(term(*at), axis=axes), "total")
    has_bias = len(operands.operator.inputs) > 2 and operands.operator.inputs[2] is not None
    bias = operands.input(2, "bias", shape[-1:]) if has_bias else None

    def biased(*at: Expression) -> Expression:
        return total[at] if bias is None else total[at] + bias[at[-1]]

    if not operands.quantized:
        return compute(shape, lambda *at: operands.clamped(biased(*at)))
    multipliers, shifts = channel_multipliers(operands.operator)
    multiplier = _per_channel(operands, "multipliers", multipliers)
    shift = _per_channel(operands, "shifts", shifts.astype(np.int8))
    return compute(
        shape, lambda *at: operands.stored(rescale(biased(*at), multiplier(at[-1]), shift(at[-1])))
    )


def _per_channel(operands: Operands, name: str, values: NDArray[np.integer]) -> Expression:
    if (values == values[0]).all():
        return lambda channel: int(values[0])
    table = operands.table(name, values)
    return lambda channel: table[channel].astype("int32")


def _product(
    operands: Operands, value: Expression, weight: Expression, checks: Sequence[Expression] = ()
) -> Expression:
    product = operands.centred(0, value) * operands.centred(1, weight)
    return choose(checks, product, tirx.const(0, "int32" if operands.quantized else "float32"))


def _convolution(operands: Operands) -> Expression:
    source, weights = operands.input(0, "image"), operands.input(1, "weights")
    attributes, shape, taps = operands.attributes, operands.output.shape, operands.tensor(1).shape
    depthwise = operands.operator.kind == "depthwise_conv2d"
    row, column = reduce_axis(taps[1], "row"), reduce_axis(taps[2], "column")
    depth = reduce_axis(taps[3], "depth")

    def place(axis: int, position: Expression, tap: Expression) -> Expression:
        stride, gap = attributes["strides"][axis], attributes["dilation"][axis]
        last = (shape[axis + 1] - 1) * stride + (taps[axis + 1] - 1) * gap
        size, before = operands.tensor(0).shape[axis + 1], attributes["padding"][axis][0]
        return window_position(position * stride, tap * gap, size, last, before)

    def term(batch: Expression, y: Expression, x: Expression, channel: Expression) -> Expression:
        (top, rows), (left, columns) = place(0, y, row), place(1, x, column)
        if depthwise:
            value = source[batch, top, left, channel // attributes["depth_multiplier"]]
            return _product(operands, value, weights[0, row, column, channel], rows + columns)
        value = source[batch, top, left, depth]
        return _product(operands, value, weights[channel, row, column, depth], rows + columns)

    return _finish(operands, shape, term, [row, column] if depthwise else [row, column, depth])


def _transposed_convolution(operands: Operands) -> Expression:
    """Each output gathers from the taps that reach it, which are a stride apart."""
    source, weights = operands.input(0, "image"), operands.input(1, "weights")
    strides, taps = operands.attributes["strides"], operands.tensor(1).shape
    row = reduce_axis(-(-taps[1] // strides[0]), "row")
    column = reduce_axis(-(-taps[2] // strides[1]), "column")
    depth = reduce_axis(taps[3], "depth")

    def place(axis: int, position: Expression, step: Expression) -> Expression:
        full, stride = position + operands.attributes["padding"][axis][0], strides[axis]
        index, tap = full // stride - step, full % stride + step * stride
        size = operands.tensor(0).shape[axis + 1]
        return index, tap, [index >= 0, index < size, tap < taps[axis + 1]]

    def term(batch: Expression, y: Expression, x: Expression, channel: Expression) -> Expression:
        (top, tap_y, rows), (left, tap_x, columns) = place(0, y, row), place(1, x, column)
        weight = weights[channel, tap_y, tap_x, depth]
        return _product(operands, source[batch, top, left, depth], weight, rows + columns)

    return _finish(operands, operands.output.shape, term, [row, column, depth])


def _fully_connected(operands: Operands) -> Expression:
    channels, size = operands.tensor(1).shape
    rows = math.prod(operands.tensor(0).shape) // size
    source, weights = operands.input(0, "rows", (rows, size)), operands.input(1, "weights")
    depth = reduce_axis(size, "depth")

    def term(row: Expression, channel: Expression) -> Expression:
        return _product(operands, source[row, depth], weights[channel, depth])

    return _finish(operands, (rows, channels), term, [depth])


DEFINITIONS = {
    "conv2d": _convolution,
    "depthwise_conv2d": _convolution,
    "fully_connected": _fully_connected,
    "transpose_conv2d": _transposed_convolution,
}
