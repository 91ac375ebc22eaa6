"""The sums that float and quantized layers share: weighted ones, pooling and resizing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.stablehlo import arrays
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.layer import Layer


def weighted_sums(layer: Layer, x: Value, weights: Value, zero: int, dtype: str) -> Value:
    """A convolution or a dense layer without its bias. `zero` is what `x` is padded with."""
    kind, attributes = layer.operator.kind, layer.attributes
    if kind == "fully_connected":
        depth = weights.shape[1]
        rows = x.reshape((math.prod(x.shape) // depth, depth))
        return arrays.contract(rows, weights, -1, dtype, layer.precision)
    if kind == "transpose_conv2d":
        # Spreading the pixels out makes it a plain convolution by the mirrored kernel.
        widths = [
            (size - 1 - before, size - 1 - after)
            for size, (before, after) in zip(weights.shape[1:3], attributes["padding"], strict=True)
        ]
        gaps = [0, *(stride - 1 for stride in attributes["strides"]), 0]
        spread = arrays.pad(x, [(0, 0), *widths, (0, 0)], zero, gaps)
        mirrored = arrays.reverse(weights, [1, 2])
        return arrays.convolution(spread, mirrored, (1, 1), (1, 1), dtype, layer.precision)
    if kind == "depthwise_conv2d":
        weights = arrays.transpose(weights, [3, 1, 2, 0])
    padded = arrays.pad(x, [(0, 0), *attributes["padding"], (0, 0)], zero)
    strides, dilation = attributes["strides"], attributes["dilation"]
    return arrays.convolution(padded, weights, strides, dilation, dtype, layer.precision)


def pool(layer: Layer, x: Value, combiner: str) -> Value:
    window, strides, padding = (layer.attributes[key] for key in ("window", "strides", "padding"))
    widths = [(0, 0), *padding, (0, 0)]
    return arrays.reduce_window(x, combiner, [1, *window, 1], [1, *strides, 1], widths)


def pixels_in_windows(layer: Layer) -> NDArray[Any]:
    """How many pixels of each pooling window lie inside the image, as HW1."""
    counts = []
    for axis in (0, 1):
        starts = np.arange(layer.output.shape[axis + 1]) * layer.attributes["strides"][axis]
        starts -= layer.attributes["padding"][axis][0]
        ends = np.minimum(
            starts + layer.attributes["window"][axis], layer.tensor(0).shape[axis + 1]
        )
        counts.append(np.maximum(ends - np.maximum(starts, 0), 1))
    return np.asarray(np.outer(*counts)[:, :, None])


def interpolate(layer: Layer, x: Value, whole: int) -> Value:
    """Bilinear resizing. Along each axis, the shares of two neighbours add up to `whole`."""
    for axis, name in enumerate(("rows", "columns"), start=1):
        taps = np.array(layer.attributes[name])
        before, after = (
            arrays.take(x, x.function.constant(places, "int32"), axis) for places in taps.T[:2]
        )
        shares = taps[:, 2].reshape(-1, *[1] * (3 - axis)) * whole
        x = before * (whole - shares) + after * shares
    return x
