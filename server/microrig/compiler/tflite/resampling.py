"""Converters for the operators that resize, repeat or interleave values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from microrig.compiler.graph import Tensor
from microrig.compiler.support import UnsupportedError, quantized_alike
from microrig.compiler.tflite.conversion import Conversion, broadcast_shape, require, resolve_axis
from microrig.compiler.tflite.layout import (
    padded,
    padding_widths,
    reshape_to,
    select,
    stored_zero,
    with_axis,
)

_LONGEST_AXIS = 2**20


def _take(node: Conversion, source: Tensor, choices: dict[int, list[int]]) -> Tensor:
    for axis, indices in choices.items():
        size = source.shape[axis]
        require(all(0 <= index < size for index in indices), "it reaches outside its input")
        if len(indices) != size or indices != list(range(size)):
            shape = with_axis(source.shape, axis, len(indices))
            source = node.step("take", [source], shape, axis=axis, indices=tuple(indices))
    return source


def _gather(node: Conversion) -> None:
    if node.option("BatchDims", 0):
        raise UnsupportedError("batch dimensions")
    _look_up(node, node.input(0), 1, node.option("Axis", 0))


def _embedding_lookup(node: Conversion) -> None:
    if not quantized_alike(node.input(1), node.output):
        raise UnsupportedError("a table that is quantized differently from its output")
    _look_up(node, node.input(1), 0, 0)


def _look_up(node: Conversion, source: Tensor, indices_at: int, axis: int) -> None:
    axis, indices = resolve_axis(axis, len(source.shape)), node.input(indices_at)
    shape = with_axis(source.shape, axis, *indices.shape)
    if indices.data is None:
        node.emit("gather", [source, indices], shape, axis=axis)
    else:
        reshape_to(node, _take(node, source, {axis: node.integers(indices_at)}), shape)


def _repeat(node: Conversion, source: Tensor, shape: Sequence[int]) -> None:
    choices = {}
    for axis, (size, wanted) in enumerate(zip(source.shape, shape, strict=True)):
        if wanted != size:
            require(size and 0 <= wanted < _LONGEST_AXIS, "its size is impossible")
            choices[axis] = [index % size for index in range(wanted)]
    reshape_to(node, _take(node, source, choices), shape)


def _tile(node: Conversion) -> None:
    source = node.input(0)
    counts = node.integers(1, len(source.shape))
    _repeat(node, source, [size * count for size, count in zip(source.shape, counts, strict=True)])


def _broadcast_to(node: Conversion) -> None:
    source, shape = node.input(0), tuple(node.integers(1))
    require(broadcast_shape(source.shape, shape) == shape, "its input does not fit its shape")
    widened = (1,) * (len(shape) - len(source.shape)) + source.shape
    _repeat(node, node.step("reshape", [source], widened), shape)


def _mirror_pad(node: Conversion) -> None:
    source, choices = node.input(0), {}
    skip = 0 if node.option("Mode", 0) else 1
    for axis, (before, after) in enumerate(padding_widths(node, 1, len(source.shape))):
        size = source.shape[axis]
        if before or after:
            require(max(before, after) + skip <= size < _LONGEST_AXIS, "it pads by too much")
            forwards = list(range(size))
            choices[axis] = (
                forwards[skip:][:before][::-1] + forwards + forwards[::-1][skip:][:after]
            )
    result = _take(node, source, choices)
    reshape_to(node, result, result.shape)


def _resize_nearest(node: Conversion) -> None:
    source, choices = node.input(0, rank=4), {}
    corners, centres = node.option("AlignCorners", False), node.option("HalfPixelCenters", False)
    for axis, wanted in enumerate(node.integers(1, 2), start=1):
        require(0 < wanted < _LONGEST_AXIS, "its size is impossible")
        size, ends = source.shape[axis], int(corners and wanted > 1)
        ratio = np.float32(size - ends) / np.float32(wanted - ends)
        positions = (np.arange(wanted, dtype=np.float32) + np.float32(centres / 2)) * ratio
        nearest = np.floor(positions.astype(float) + corners / 2)
        choices[axis] = np.minimum(nearest, size - 1).astype(int).tolist()
    result = _take(node, source, choices)
    reshape_to(node, result, result.shape)


def _resize_bilinear(node: Conversion) -> None:
    source, sizes, taps = node.input(0, rank=4), node.integers(1, 2), []
    corners, centres = node.option("AlignCorners", False), node.option("HalfPixelCenters", False)
    for size, wanted in zip(source.shape[1:3], sizes, strict=True):
        require(0 < wanted < _LONGEST_AXIS, "its size is impossible")
        ends = int(corners and wanted > 1)
        span, steps = size - ends, wanted - ends
        if source.dtype == "int8":
            stride = (1024 * span + steps // 2) // steps
            positions = (np.arange(wanted) * stride + centres * (stride // 2 - 512)) / 1024
        else:
            offset, ratio = np.float32(centres / 2), np.float32(span) / np.float32(steps)
            positions = (np.arange(wanted, dtype=np.float32) + offset) * ratio - offset
        inside = np.clip(positions, 0, size - 1).tolist()
        taps.append(tuple((math.floor(at), math.ceil(at), at % 1) for at in inside))
    shape = (source.shape[0], *sizes, source.shape[3])
    node.emit("resize_bilinear", [source], shape, rows=taps[0], columns=taps[1])


def _shuffle(
    node: Conversion, source: Tensor, split: Sequence[int], order: tuple[int, ...]
) -> Tensor:
    require(math.prod(split) == math.prod(source.shape), "its blocks do not divide its input")
    parts = node.step("reshape", [source], split)
    return node.step("transpose", [parts], [split[axis] for axis in order], permutation=order)


def _space_to_depth(node: Conversion) -> None:
    (block,), source = node.positive("BlockSize"), node.input(0, rank=4)
    batch, height, width, depth = source.shape
    split = (batch, height // block, block, width // block, block * depth)
    moved = _shuffle(node, source, split, (0, 1, 3, 2, 4))
    reshape_to(node, moved, (batch, height // block, width // block, depth * block**2))


def _depth_to_space(node: Conversion) -> None:
    (block,), source = node.positive("BlockSize"), node.input(0, rank=4)
    batch, height, width, depth = source.shape
    moved = _shuffle(node, source, (batch, height, width, block, depth // block), (0, 1, 3, 2, 4))
    reshape_to(node, moved, (batch, height * block, width * block, depth // block**2))


def _blocks(node: Conversion) -> tuple[list[int], list[tuple[int, int]]]:
    """The block's height and width, and the margins of each axis. A sequence has a width of 1."""
    rank = len(node.input(0).shape)
    if rank not in (3, 4):
        raise UnsupportedError(f"{rank} dimensions")
    block = [*node.integers(1, rank - 2), 1][:2]
    require(min(block) > 0, "its block is impossible")
    return block, [(0, 0), *padding_widths(node, 2, rank - 2), (0, 0)]


def _space_to_batch(node: Conversion) -> None:
    (rows, columns), widths = _blocks(node)
    source, value = node.input(0), stored_zero(node.output)
    shape = padded(source.shape, widths)
    source = node.step("pad", [source], shape, widths=tuple(widths), value=value)
    spatial = [shape[1] // rows, math.prod(shape[2:-1]) // columns]
    split = (shape[0], spatial[0], rows, spatial[1], columns, shape[-1])
    moved = _shuffle(node, source, split, (2, 4, 0, 1, 3, 5))
    reshape_to(node, moved, (shape[0] * rows * columns, *spatial[: len(shape) - 2], shape[-1]))


def _batch_to_space(node: Conversion) -> None:
    (rows, columns), crops = _blocks(node)
    shape = node.input(0).shape
    batch, width = shape[0] // (rows * columns), math.prod(shape[2:-1])
    split = (rows, columns, batch, shape[1], width, shape[-1])
    moved = _shuffle(node, node.input(0), split, (2, 3, 0, 4, 1, 5))
    sizes = (batch, *[shape[1] * rows, width * columns][: len(shape) - 2], shape[-1])
    kept = [range(before, size - after) for size, (before, after) in zip(sizes, crops, strict=True)]
    select(node, node.step("reshape", [moved], sizes), kept, node.output)


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": _broadcast_to,
    "DEPTH_TO_SPACE": _depth_to_space,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "TILE": _tile,
}
