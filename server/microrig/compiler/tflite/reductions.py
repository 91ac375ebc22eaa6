"""Converters for the operators that remove axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from microrig.compiler.graph import Tensor
from microrig.compiler.support import UnsupportedError, quantized_alike
from microrig.compiler.tflite.conversion import Conversion, resolve_axis
from microrig.compiler.tflite.layout import with_axis


def reduced(node: Conversion) -> tuple[tuple[int, ...], list[int]]:
    """The axes that a reduction removes, and the shape that is left."""
    shape = node.input(0).shape
    axes = tuple(sorted({resolve_axis(axis, len(shape)) for axis in node.integers(1)}))
    if node.option("KeepDims", False):
        return axes, [1 if axis in axes else size for axis, size in enumerate(shape)]
    return axes, [size for axis, size in enumerate(shape) if axis not in axes]


def _mean_or_sum(kind: str, node: Conversion) -> None:
    axes, shape = reduced(node)
    keep_dims = bool(node.option("KeepDims", False))
    node.emit(kind, [node.input(0)], shape, axes=axes, keep_dims=keep_dims)


def _reduce_max(node: Conversion) -> None:
    if not quantized_alike(node.input(0), node.output):
        raise UnsupportedError("an output that is quantized differently from its input")
    largest_along(node, node.input(0), *reduced(node), node.output)


def largest_along(
    node: Conversion,
    value: Tensor,
    axes: Sequence[int],
    shape: Sequence[int],
    output: Tensor | None = None,
) -> Tensor:
    """A maximum over an axis is a pooling whose window is that axis."""
    sizes = list(value.shape)
    for axis in axes:
        outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
        value = node.step(
            "max_pool2d",
            [node.step("reshape", [value], (outer, sizes[axis], 1, inner))],
            (outer, 1, 1, inner),
            window=(sizes[axis], 1),
            strides=(1, 1),
            padding=((0, 0), (0, 0)),
            activation=node.activation(),
        )
        sizes[axis] = 1
    return node.emit("reshape", [value], shape, output or node.temporary(shape, value))


def _first_index(kind: str, node: Conversion) -> None:
    source = node.input(0)
    axis = resolve_axis(node.integers(1, 1)[0], len(source.shape))
    node.emit(kind, [source], with_axis(source.shape, axis), axis=axis)


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "ARG_MAX": partial(_first_index, "arg_max"),
    "ARG_MIN": partial(_first_index, "arg_min"),
    "MEAN": partial(_mean_or_sum, "mean"),
    "REDUCE_MAX": _reduce_max,
    "SUM": partial(_mean_or_sum, "sum"),
}
