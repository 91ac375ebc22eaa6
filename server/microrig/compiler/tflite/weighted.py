"""Converters for convolutions, matrix products and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from microrig.compiler.graph import Tensor
from microrig.compiler.support import UnsupportedError
from microrig.compiler.tflite.conversion import UNBOUNDED, Conversion, broadcast_shape, require
from microrig.compiler.tflite.layout import slice_along

_SAME, _VALID = 0, 1
_MOST_GROUPS = 1024


def _slide(size: int, window: int, stride: int, padding: int) -> tuple[int, tuple[int, int]]:
    """How many positions a window takes along one axis, and the padding that it needs."""
    require(padding in (_SAME, _VALID), "its padding is unknown")
    positions = (size + stride - (1 if padding == _SAME else window)) // stride
    require(positions > 0, "its window is larger than its input")
    total = max((positions - 1) * stride + window - size, 0)
    return positions, (total // 2, total - total // 2)


def _geometry(
    node: Conversion, source: Tensor, window: tuple[int, ...]
) -> tuple[tuple[int, int, int], dict[str, Any]]:
    strides, padding = node.positive("StrideH", "StrideW"), node.option("Padding")
    height, rows = _slide(source.shape[1], window[0], strides[0], padding)
    width, columns = _slide(source.shape[2], window[1], strides[1], padding)
    attributes = {"strides": strides, "padding": (rows, columns), "activation": node.activation()}
    return (source.shape[0], height, width), attributes


def _dilated_geometry(node: Conversion) -> tuple[tuple[int, int, int], dict[str, Any]]:
    dilation = node.positive("DilationHFactor", "DilationWFactor")
    taps = node.input(1, rank=4).shape[1:3]
    window = tuple((size - 1) * gap + 1 for size, gap in zip(taps, dilation, strict=True))
    leading, attributes = _geometry(node, node.input(0, rank=4), window)
    return leading, {**attributes, "dilation": dilation}


def _bias(node: Conversion, index: int, channels: int) -> Tensor | None:
    bias = node.optional_input(index)
    if bias is None or 0 in bias.shape:
        return None
    require(math.prod(bias.shape) == channels, f"its bias must have {channels} values")
    if len(bias.shape) == 1:
        return bias
    return node.step("reshape", [bias], (channels,))


def _conv(node: Conversion) -> None:
    leading, attributes = _dilated_geometry(node)
    source, weights = node.input(0), node.input(1)
    channels, depth = weights.shape[0], weights.shape[3]
    bias = _bias(node, 2, channels)
    groups, rest = divmod(source.shape[3], depth or 1)
    require(groups and not rest and channels % groups == 0, "its weights do not fit its input")
    shape = (*leading, channels)
    if groups == 1:
        node.emit("conv2d", [source, weights, bias], shape, **attributes)
    elif depth == 1:
        order = (3, 1, 2, 0)
        moved = node.step(
            "transpose", [weights], [weights.shape[a] for a in order], permutation=order
        )
        if weights.quantization is not None:
            moved.quantization = replace(weights.quantization, axis=3 - weights.quantization.axis)
        attributes["depth_multiplier"] = channels // groups
        node.emit("depthwise_conv2d", [source, moved, bias], shape, **attributes)
    else:
        _grouped_conv(node, groups, bias, shape, attributes)


def _grouped_conv(
    node: Conversion,
    groups: int,
    bias: Tensor | None,
    shape: tuple[int, ...],
    attributes: dict[str, Any],
) -> None:
    if groups > _MOST_GROUPS:
        raise UnsupportedError(f"more than {_MOST_GROUPS} groups")
    source, weights = node.input(0), node.input(1)
    depth, share, parts = weights.shape[3], shape[3] // groups, []
    for group in range(groups):
        inputs = [
            slice_along(node, source, 3, group * depth, depth),
            _channels(node, weights, group * share, share),
            bias and _channels(node, bias, group * share, share),
        ]
        part = node.temporary((*shape[:3], share), node.output)
        parts.append(node.emit("conv2d", inputs, part.shape, part, **attributes))
    node.emit("concatenate", parts, shape, axis=3)


def _channels(node: Conversion, tensor: Tensor, start: int, count: int) -> Tensor:
    part, whole = slice_along(node, tensor, 0, start, count), tensor.quantization
    if whole is not None and len(whole.scales) > 1:
        require(whole.axis == 0, "its weights are quantized along the wrong axis")
        chosen = slice(start, start + count)
        part.quantization = replace(
            whole, scales=whole.scales[chosen], zero_points=whole.zero_points[chosen]
        )
    return part


def _depthwise_conv(node: Conversion) -> None:
    leading, attributes = _dilated_geometry(node)
    source, weights = node.input(0), node.input(1)
    channels = weights.shape[3]
    multiplier, rest = divmod(channels, source.shape[3] or 1)
    require(weights.shape[0] == 1 and not rest, "its weights do not fit its input")
    inputs = [source, weights, _bias(node, 2, channels)]
    attributes["depth_multiplier"] = multiplier
    node.emit("depthwise_conv2d", inputs, (*leading, channels), **attributes)


def _transpose_conv(node: Conversion) -> None:
    source, weights = node.input(2, rank=4), node.input(1, rank=4)
    require(weights.shape[3] == source.shape[3], "its weights do not fit its input")
    wanted = node.integers(0, 4) if node.resized else node.output.shape
    require(len(wanted) == 4, "its output must have 4 dimensions")
    strides, padding = node.positive("StrideH", "StrideW"), []
    for axis, stride in enumerate(strides, start=1):
        window = weights.shape[axis]
        _, (before, _) = _slide(wanted[axis], window, stride, node.option("Padding"))
        full = (source.shape[axis] - 1) * stride + window
        padding.append((before, full - before - wanted[axis]))
    node.emit(
        "transpose_conv2d",
        [source, weights, _bias(node, 3, weights.shape[0])],
        (source.shape[0], wanted[1], wanted[2], weights.shape[0]),
        strides=strides,
        padding=tuple(padding),
        activation=node.activation(),
    )


def _fully_connected(node: Conversion) -> None:
    if node.option("WeightsFormat", 0) != 0:
        raise UnsupportedError("shuffled weights")
    source, weights = node.input(0), node.input(1, rank=2)
    channels, depth = weights.shape
    rows, rest = divmod(math.prod(source.shape), depth or 1)
    require(not rest, "its weights do not fit its input")
    shape: tuple[int, ...] = (rows, channels)
    declared = node.output.shape
    if not node.resized and declared[-1:] == (channels,) and math.prod(declared[:-1]) == rows:
        shape = declared
    elif node.option("KeepNumDims", False) and source.shape[-1:] == (depth,):
        shape = (*source.shape[:-1], channels)
    inputs = [source, weights, _bias(node, 2, channels)]
    node.emit("fully_connected", inputs, shape, activation=node.activation())


def _matrices(node: Conversion, tensor: Tensor, transpose: bool) -> Tensor:
    """The tensor as a stack of matrices."""
    require(len(tensor.shape) >= 2, "its inputs must be matrices")
    *batches, rows, columns = tensor.shape
    count = math.prod(batches)
    stack = node.step("reshape", [tensor], (count, rows, columns))
    if not transpose:
        return stack
    return node.step("transpose", [stack], (count, columns, rows), permutation=(0, 2, 1))


def _batch_matmul(node: Conversion) -> None:
    """A dense layer for each pair of matrices, or one for all if they share the second."""
    first, second = node.input(0), node.input(1)
    left = _matrices(node, first, node.option("AdjX", False))
    right = _matrices(node, second, not node.option("AdjY", False))
    require(left.shape[2] == right.shape[2], "its matrices do not fit each other")
    batches = broadcast_shape(first.shape[:-2], second.shape[:-2])
    rows, channels = left.shape[1], right.shape[1]

    def product(source: Tensor, index: int) -> Tensor:
        weights = node.step("reshape", [slice_along(node, right, 0, index, 1)], right.shape[1:])
        result = node.temporary((source.shape[0] * rows, channels), node.output)
        inputs = [source, weights, None]
        return node.emit("fully_connected", inputs, result.shape, result, activation=UNBOUNDED)

    def order(tensor: Tensor) -> list[int]:
        numbers = np.arange(math.prod(tensor.shape[:-2])).reshape(tensor.shape[:-2])
        return list(np.broadcast_to(numbers, batches).reshape(-1).tolist())

    if right.shape[0] == 1:
        joined = product(left, 0)
    elif 0 < math.prod(batches) <= _MOST_GROUPS:
        pairs = zip(order(first), order(second), strict=True)
        parts = [product(slice_along(node, left, 0, i, 1), j) for i, j in pairs]
        joined = node.step("concatenate", parts, (len(parts) * rows, channels), axis=0)
    else:
        raise UnsupportedError(f"no pair of matrices, or more than {_MOST_GROUPS}")
    node.emit("reshape", [joined], (*batches, rows, channels))


def _pool(kind: str, node: Conversion) -> None:
    source, window = node.input(0, rank=4), node.positive("FilterHeight", "FilterWidth")
    leading, attributes = _geometry(node, source, window)
    node.emit(kind, [source], (*leading, source.shape[3]), window=window, **attributes)


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "AVERAGE_POOL_2D": partial(_pool, "average_pool2d"),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise_conv,
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": partial(_pool, "max_pool2d"),
    "TRANSPOSE_CONV": _transpose_conv,
}
