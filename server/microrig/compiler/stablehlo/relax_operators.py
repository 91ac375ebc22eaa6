"""The operators of ONNX and Relax models that keep Relax's name. They mean what numpy's do."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from microrig.compiler.stablehlo import arrays
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.elementwise import ELEMENTWISE
from microrig.compiler.stablehlo.layer import Layer, Lowering
from microrig.compiler.stablehlo.tir_operators import lower_tir

_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _matmul(layer: Layer) -> Value:
    a, b = (value.astype(layer.output.dtype) for value in layer.values())
    a = a.reshape((1, *a.shape)) if len(a.shape) == 1 else a
    b = b.reshape((*b.shape, 1)) if len(b.shape) == 1 else b
    if len(b.shape) == 2:
        a = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
    batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (value.broadcast_to((*batches, *value.shape[-2:])) for value in (a, b))
    return arrays.contract(a, b, -2, a.dtype, layer.precision)


def _along_one_axis(layer: Layer) -> tuple[Value, int]:
    """The first input and its axis. No axis means along all of its elements."""
    x, axis = layer.value(0), layer.attributes.get("axis")
    return (x.reshape([math.prod(x.shape)]), 0) if axis is None else (x, axis % len(x.shape))


def _reduction(combiner: str) -> Lowering:
    def lower(layer: Layer) -> Value:
        x, axes = layer.value(0).astype(layer.output.dtype), layer.attributes.get("axis")
        return arrays.reduce(x, combiner, range(len(x.shape)) if axes is None else axes)

    return lower


def _first_index_of(combiner: str) -> Lowering:
    def lower(layer: Layer) -> Value:
        x, axis = _along_one_axis(layer)
        return arrays.first_index(x, combiner, axis).astype(layer.output.dtype)

    return lower


def _take(layer: Layer) -> Value:
    if layer.attributes.get("mode") != "clip":
        return lower_tir(layer)
    x, axis = _along_one_axis(layer)
    indices = layer.value(1)
    if np.dtype(indices.dtype).itemsize >= 4:
        # Narrowing alone could bring a huge index into range.
        indices = indices.clip(0, x.shape[axis] - 1)
    return arrays.take(x, indices.astype("int32"), axis)


def _tile(layer: Layer) -> Value:
    x, whole = layer.value(0), layer.output.shape
    sizes = (1,) * (len(whole) - len(x.shape)) + x.shape
    once = [each for size in sizes for each in (1, size)]
    repeated = [each for size, n in zip(sizes, whole, strict=True) for each in (n // size, size)]
    return x.reshape(once).broadcast_to(tuple(repeated))


def _cumsum(layer: Layer) -> Value:
    x, axis = _along_one_axis(layer)
    rank, size = len(x.shape), x.shape[axis]
    window, widths = [1] * rank, [(0, 0)] * rank
    window[axis] = size
    widths[axis] = (size, -1) if layer.attributes.get("exclusive") else (size - 1, 0)
    return arrays.reduce_window(x.astype(layer.output.dtype), "add", window, [1] * rank, widths)


def _of_inputs(compute: Callable[..., Value]) -> Lowering:
    return lambda layer: compute(*layer.values())


_BY_NAME: dict[str, Lowering] = {
    **{name: _reduction(combiner) for name, combiner in _REDUCTIONS.items()},
    **{name: _of_inputs(compute) for name, compute in ELEMENTWISE.items()},
    "argmax": _first_index_of("maximum"),
    "argmin": _first_index_of("minimum"),
    "astype": lambda layer: layer.value(0).astype(layer.output.dtype),
    "broadcast_to": lambda layer: layer.value(0).broadcast_to(layer.output.shape),
    "cumsum": _cumsum,
    "matmul": _matmul,
    "take": _take,
    "tile": _tile,
}
LOWERINGS = {f"relax.{name}": lowering for name, lowering in _BY_NAME.items()}
