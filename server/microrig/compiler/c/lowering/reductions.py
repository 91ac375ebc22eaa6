"""Operators that combine several values of one input: pooling, sums, resizing and softmax."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from tvm import te, tirx

from microrig.compiler import quantization
from microrig.compiler.c.lowering.operands import (
    Expression,
    Operands,
    around,
    choose,
    compute,
    helper,
    reduce_axis,
    rescale,
    window_position,
)


def _widened(operands: Operands, value: Expression) -> Expression:
    return value.astype("int32") if operands.quantized else value


def _pool(operands: Operands, reducer: Expression, neutral: Expression) -> Expression:
    source, attributes = operands.input(0, "image"), operands.attributes
    shape, window = operands.output.shape, attributes["window"]
    taps = [reduce_axis(window[0], "row"), reduce_axis(window[1], "column")]

    def place(axis: int, position: Expression) -> Expression:
        stride, before = attributes["strides"][axis], attributes["padding"][axis][0]
        last = (shape[axis + 1] - 1) * stride + window[axis] - 1
        size = operands.tensor(0).shape[axis + 1]
        return window_position(position * stride, taps[axis], size, last, before)

    def rule(batch: Expression, y: Expression, x: Expression, channel: Expression) -> Expression:
        (top, rows), (left, columns) = place(0, y), place(1, x)
        value = _widened(operands, source[batch, top, left, channel])
        return reducer(choose(rows + columns, value, neutral), axis=taps)

    return compute(shape, rule, "total")


def _max_pool(operands: Operands) -> Expression:
    least = te.min_value("int32" if operands.quantized else operands.output.dtype)
    largest = _pool(operands, te.max, least)
    return compute(operands.output.shape, lambda *at: operands.clamped(largest[at]))


def _average_pool(operands: Operands) -> Expression:
    zero = tirx.const(0, "int32" if operands.quantized else operands.output.dtype)
    total, attributes = _pool(operands, te.sum, zero), operands.attributes

    def inside(axis: int, position: Expression) -> Expression:
        start = position * attributes["strides"][axis] - attributes["padding"][axis][0]
        stop = te.min(start + attributes["window"][axis], operands.tensor(0).shape[axis + 1])
        return te.max(stop - te.max(start, 0), 1)

    def rule(*at: Expression) -> Expression:
        count = inside(0, at[1]) * inside(1, at[2])
        if operands.quantized:
            return operands.clamped(helper("divide_to_nearest", total[at], count))
        return operands.clamped(total[at] / count.astype(operands.output.dtype))

    return compute(operands.output.shape, rule)


def _mean_or_sum(operands: Operands) -> Expression:
    source, sizes = operands.input(0, "values"), operands.tensor(0).shape
    taps = {axis: reduce_axis(sizes[axis], f"k{axis}") for axis in operands.attributes["axes"]}
    shape = [size for axis, size in enumerate(sizes) if axis not in taps]

    def summed(*at: Expression) -> Expression:
        kept = iter(at)
        index = tuple(taps[axis] if axis in taps else next(kept) for axis in range(len(sizes)))
        value = operands.centred(0, source[index])
        return te.sum(value, axis=list(taps.values())) if taps else value

    total = compute(shape, summed, "total")
    if operands.quantized:
        multiplier = quantization.mean_multiplier(operands.operator)
        return compute(shape, lambda *at: operands.stored(rescale(total[at], *multiplier)))
    count = math.prod(sizes[axis] for axis in taps) if operands.operator.kind == "mean" else 1
    return compute(shape, lambda *at: total[at] / operands.real(count))


def _first_index_of(reducer: Expression, operands: Operands) -> Expression:
    outer, size, inner = around(operands.tensor(0).shape, operands.attributes["axis"])
    source = operands.input(0, "values", (outer, size, inner))
    first, second = reduce_axis(size, "first"), reduce_axis(size, "second")
    best = compute((outer, inner), lambda i, j: reducer(source[i, first, j], first), "best")

    def earliest(i: Expression, j: Expression) -> Expression:
        return te.min(tirx.Select(source[i, second, j] == best[i, j], second, size - 1), second)

    index = compute((outer, inner), earliest, "index")
    return compute((outer, inner), lambda i, j: index[i, j].astype(operands.output.dtype))


def _resize_bilinear(operands: Operands) -> Expression:
    source = operands.input(0, "image")
    whole = 1024 if operands.quantized else operands.real(1)

    def blend(name: str) -> Expression:
        taps = np.array(operands.attributes[name])
        places = operands.table(name, taps[:, :2].astype(np.int32))
        stored = np.int16(taps[:, 2] * 1024) if operands.quantized else np.float32(taps[:, 2])
        shares = operands.table(f"{name}_shares", np.asarray(stored))

        def mixed(at: Expression, read: Expression) -> Expression:
            share = _widened(operands, shares[at])
            return read(places[at, 0]) * (whole - share) + read(places[at, 1]) * share

        return mixed

    down, across = blend("rows"), blend("columns")

    def rule(batch: Expression, y: Expression, x: Expression, channel: Expression) -> Expression:
        def along(row: Expression) -> Expression:
            return across(x, lambda column: _widened(operands, source[batch, row, column, channel]))

        total = down(y, along)
        return helper("rounding_shift", total, 20).astype("int8") if operands.quantized else total

    return compute(operands.output.shape, rule)


def _softmax(operands: Operands) -> Expression:
    *leading, size = operands.output.shape
    rows = math.prod(leading)
    source = operands.input(0, "logits", (rows, size))
    first, second = reduce_axis(size, "first"), reduce_axis(size, "second")
    peak = compute([rows], lambda r: te.max(_widened(operands, source[r, first]), first), "peak")
    if operands.output.dtype == operands.tensor(0).dtype:
        operands.output_lead_bytes = 0
    if not operands.quantized:
        beta = operands.real(operands.attributes["beta"])

        def power(row: Expression, column: Expression) -> Expression:
            return te.exp((source[row, column] - peak[row]) * beta)

        total = compute([rows], lambda row: te.sum(power(row, second), second), "total")
        return compute([rows, size], lambda row, column: power(row, column) / total[row])

    # The powers fall with the distance, so the table may end at its first zero.
    powers = quantization.softmax_table(operands.operator)
    powers = powers[: int(np.flatnonzero(powers)[-1]) + 2]
    table = operands.table("powers", powers)

    def look_up(row: Expression, column: Expression) -> Expression:
        return table[te.min(peak[row] - source[row, column].astype("int32"), len(powers) - 1)]

    total = compute(
        [rows],
        lambda row: te.sum(
            helper("rounding_shift", look_up(row, second), 12).astype("int64"), second
        ),
        "total",
    )
    inverse = compute([rows], lambda row: helper("softmax_inverse", total[row]), "inverse")
    exponent = compute([rows], lambda row: helper("top_bit", total[row]), "exponent")
    bits = 8 * np.dtype(operands.output.dtype).itemsize

    def share(row: Expression, column: Expression) -> Expression:
        product = helper("high_multiply", inverse[row], look_up(row, column))
        return operands.stored(helper("rounding_shift", product, exponent[row] + 12 - bits))

    return compute([rows, size], share)


DEFINITIONS = {
    "arg_max": partial(_first_index_of, te.max),
    "arg_min": partial(_first_index_of, te.min),
    "average_pool2d": _average_pool,
    "max_pool2d": _max_pool,
    "mean": _mean_or_sum,
    "resize_bilinear": _resize_bilinear,
    "softmax": _softmax,
    "sum": _mean_or_sum,
}
