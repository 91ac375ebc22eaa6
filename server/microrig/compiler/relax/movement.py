"""Operators that only move elements. They keep a quantized value in its integers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from microrig.compiler.relax.builder import GraphBuilder, Value, is_per_axis
from microrig.compiler.relax.call import Call, Converter, Result, tensor_type
from microrig.compiler.relax.legalize import emit_relax
from microrig.compiler.support import UnsupportedError


def realized(builder: GraphBuilder, value: Value) -> Value:
    return Value.of(builder.plain(value, value.order), value.order)


def reshape(builder: GraphBuilder, value: Value, shape: Sequence[int]) -> Value:
    if tuple(shape) == value.shape:
        return value
    tensor = builder.reshaped(builder.stored(value), shape)
    return replace(Value.of(tensor), dtype=value.dtype)


def select(builder: GraphBuilder, value: Value, ranges: dict[int, range]) -> Value:
    """The elements at these positions of each named axis."""
    if is_per_axis(value.tensor):
        value = realized(builder, value)
    tensor = value.tensor
    whole = [range(size) for size in tensor.shape]
    chosen = list(whole)
    for axis, positions in ranges.items():
        chosen[value.place_of(axis)] = positions
    if chosen == whole:
        return value
    sizes = tuple(len(positions) for positions in chosen)
    if 0 in sizes:
        return builder.constant(np.empty(sizes, value.dtype).transpose(np.argsort(value.order)))
    if tensor.data is not None:
        part = builder.constant(tensor.data[np.ix_(*chosen)], tensor.quantization)
        return replace(value, tensor=part.tensor)
    begin = tuple(positions.start for positions in chosen)
    steps = tuple(positions.step if len(positions) > 1 else 1 for positions in chosen)
    output = builder.emit("strided_slice", [tensor], sizes, begin=begin, steps=steps, sizes=sizes)
    return replace(value, tensor=output)


def take(builder: GraphBuilder, value: Value, positions: NDArray[Any], axis: int) -> Value:
    """Looks up constant positions along one axis."""
    axis %= value.rank
    size = value.shape[axis]
    if positions.size and not -size <= positions.min() <= positions.max() < size:
        raise UnsupportedError(f"an index lies outside its axis of {size} elements")
    flat = (positions.reshape(-1) % size).tolist()
    step = flat[1] - flat[0] if len(flat) > 1 else 1
    if flat and step and flat == list(run := range(flat[0], flat[-1] + step, step)):
        taken = select(builder, value, {axis: run})
    else:
        value = realized(builder, value) if is_per_axis(value.tensor) else value
        place = value.place_of(axis)
        shape = (*value.tensor.shape[:place], len(flat), *value.tensor.shape[place + 1 :])
        output = builder.emit("take", [value.tensor], shape, axis=place, indices=tuple(flat))
        taken = replace(value, tensor=output)
    return reshape(builder, taken, value.shape[:axis] + positions.shape + value.shape[axis + 1 :])


def _look_up(builder: GraphBuilder, value: Value, positions: Value, axis: int) -> Value:
    """Positions out of range are clamped: the device has no way to survive a stray read."""
    if is_per_axis(value.tensor):
        value = realized(builder, value)
    if positions.rank != 1:
        value = replace(Value.of(builder.stored(value)), dtype=value.dtype)
    tensors = [value.tensor, builder.plain(positions)]
    output = emit_relax(builder, relax.op.take, tensors, value.place_of(axis), mode="clip")
    output.quantization = value.tensor.quantization
    order = value.order if positions.rank == 1 else None
    return replace(Value.of(output, order), dtype=value.dtype)


def concatenate(builder: GraphBuilder, values: Sequence[Value], axis: int) -> Value:
    values = [value for value in values if 0 not in value.shape] or values[:1]
    if len(values) == 1:
        return values[0]
    if all(value.is_constant for value in values):
        return builder.constant(np.concatenate([builder.data(v, "input") for v in values], axis))
    leader = next(value for value in values if not value.is_constant)
    alike = len({(value.tensor.dtype, value.tensor.quantization) for value in values}) == 1
    tensors = [(builder.stored if alike else builder.plain)(v, leader.order) for v in values]
    place = leader.place_of(axis)
    shape = list(tensors[0].shape)
    shape[place] = sum(tensor.shape[place] for tensor in tensors)
    if not alike and tensors[0].dtype != "float32":
        raise UnsupportedError("it joins integers that were quantized differently")
    return replace(leader, tensor=builder.emit("concatenate", tensors, shape, axis=place))


def pad(
    builder: GraphBuilder, value: Value, widths: Sequence[Sequence[int]], mode: str, fill: float
) -> Value:
    """`mode` is numpy's. A negative width crops."""
    kept = {
        axis: range(max(-before, 0), size - max(-after, 0))
        for axis, (size, (before, after)) in enumerate(zip(value.shape, widths, strict=True))
    }
    value = select(builder, value, kept)
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        for axis, pair in enumerate(grown):
            positions = np.pad(np.arange(value.shape[axis]), pair, mode)  # type: ignore[call-overload]
            value = take(builder, value, positions, axis)
        return value
    if not any(map(any, grown)):
        return value
    quantization = value.tensor.quantization
    if quantization and value.dtype == "float32" and fill == 0 and not is_per_axis(value.tensor):
        fill = quantization.zero_point
    else:
        value = realized(builder, value)
    ordered = tuple(grown[axis] for axis in value.order)
    shape = [size + sum(pair) for size, pair in zip(value.tensor.shape, ordered, strict=True)]
    output = builder.emit("pad", [value.tensor], shape, widths=ordered, value=fill)
    return replace(value, tensor=output)


def _reshape(builder: GraphBuilder, call: Call) -> Value:
    return reshape(builder, call.arguments[0], call.shape)


def _permute(builder: GraphBuilder, call: Call) -> Value:
    value: Value = call.arguments[0]
    return value.transposed(call.attributes["axes"] or range(value.rank)[::-1])


def _strided_slice(builder: GraphBuilder, call: Call) -> Value:
    value, axes, begin, end, *rest = call.arguments
    steps = rest[0] if rest else [1] * len(axes)
    ranges = {
        axis: range(value.shape[axis])[first:last:step]
        for axis, first, last, step in zip(axes, begin, end, steps, strict=True)
    }
    return select(builder, value, ranges)


def _split(builder: GraphBuilder, call: Call) -> Result:
    axis = call.attributes["axis"]
    sizes = [tensor_type(part)[0][axis] for part in call.expression.ty.fields]
    return tuple(
        select(builder, call.arguments[0], {axis: range(end - size, end)})
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    )


def _flip(builder: GraphBuilder, call: Call) -> Value:
    value, axis = call.arguments[0], call.attributes["axis"]
    return select(builder, value, {axis: range(value.shape[axis])[::-1]})


def _take(builder: GraphBuilder, call: Call) -> Value | None:
    (value, positions), axis = call.arguments, call.attributes["axis"] or 0
    if not isinstance(positions, Value) or call.attributes["mode"] != "fast":
        return None
    if positions.is_constant:
        return take(builder, value, builder.data(positions, "indices"), axis)
    return _look_up(builder, value, positions, axis)


def _concat(builder: GraphBuilder, call: Call) -> Value:
    return concatenate(builder, call.arguments[0], call.attributes["axis"] or 0)


def _stack(builder: GraphBuilder, call: Call) -> Value:
    axis = (call.attributes["axis"] or 0) % len(call.shape)
    shape = (*call.shape[:axis], 1, *call.shape[axis + 1 :])
    return concatenate(builder, [reshape(builder, v, shape) for v in call.arguments[0]], axis)


def _pad(builder: GraphBuilder, call: Call) -> Value:
    flat, mode = call.attributes["pad_width"], call.attributes["pad_mode"]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    widths = list(zip(flat[::2], flat[1::2], strict=True))
    return pad(builder, call.arguments[0], widths, mode, call.attributes["pad_value"])


def _broadcast(builder: GraphBuilder, call: Call) -> Value | None:
    value: Value = call.arguments[0]
    return (
        reshape(builder, value, call.shape) if np.prod(value.shape) == np.prod(call.shape) else None
    )


def _filled(builder: GraphBuilder, call: Call) -> Value:
    return builder.constant(np.full(call.shape, "ones" in call.kind, call.dtype))


CONVERTERS: dict[str, Converter] = {
    **{f"relax.{name}": _reshape for name in ("reshape", "flatten", "squeeze", "expand_dims")},
    **{f"relax.{name}": _filled for name in ("zeros", "ones", "zeros_like", "ones_like")},
    "relax.shape_to_tensor": lambda builder, call: builder.constant(np.int64(call.arguments[0])),
    "relax.permute_dims": _permute,
    "relax.strided_slice": _strided_slice,
    "relax.split": _split,
    "relax.flip": _flip,
    "relax.take": _take,
    "relax.concat": _concat,
    "relax.stack": _stack,
    "relax.nn.pad": _pad,
    "relax.broadcast_to": _broadcast,
}
