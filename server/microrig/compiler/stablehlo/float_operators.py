"""The arithmetic operators on float32."""

from __future__ import annotations

import math

from microrig.compiler.stablehlo import arrays, windows
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.layer import Layer, Lowering
from microrig.compiler.support import WEIGHTED_KINDS


def _activate(layer: Layer, values: Value) -> Value:
    return values.clip(*layer.attributes["activation"])


def _weighted(layer: Layer) -> Value:
    sums = windows.weighted_sums(layer, layer.value(0), layer.value(1), 0, "float32")
    return _activate(layer, sums + layer.value(2) if layer.has(2) else sums)


def _average_pool(layer: Layer) -> Value:
    sums = windows.pool(layer, layer.value(0), "add")
    return _activate(layer, sums / windows.pixels_in_windows(layer))


def _mean(layer: Layer) -> Value:
    x = layer.value(0)
    sums = arrays.reduce(x, "add", layer.attributes["axes"])
    return sums / (math.prod(x.shape) // math.prod(sums.shape))


def _softmax(layer: Layer) -> Value:
    x = layer.value(0)
    exponents = (x - arrays.reduce(x, "maximum", [-1])) * layer.attributes["beta"]
    powers: Value = exponents.unary("exponential")
    return powers / arrays.reduce(powers, "add", [-1])


def _squared_difference(layer: Layer) -> Value:
    difference = layer.value(0) - layer.value(1)
    return difference * difference


def _elu(layer: Layer) -> Value:
    x = layer.value(0)
    return (x < 0).select(x.unary("exponential_minus_one"), x)


def _scale_negatives(x: Value, alpha: Value | float) -> Value:
    return (x < 0).select(x * alpha, x)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(WEIGHTED_KINDS, _weighted),
    "abs": lambda layer: abs(layer.value(0)),
    "add": lambda layer: _activate(layer, layer.value(0) + layer.value(1)),
    "average_pool2d": _average_pool,
    "div": lambda layer: _activate(layer, layer.value(0) / layer.value(1)),
    "elu": _elu,
    "exp": lambda layer: layer.value(0).unary("exponential"),
    "hard_swish": lambda layer: layer.value(0) * (layer.value(0) + 3).clip(0, 6) / 6,
    "leaky_relu": lambda layer: _scale_negatives(layer.value(0), layer.attributes["alpha"]),
    "log": lambda layer: layer.value(0).unary("log"),
    "logistic": lambda layer: layer.value(0).unary("logistic"),
    "max_pool2d": lambda layer: _activate(layer, windows.pool(layer, layer.value(0), "maximum")),
    "mean": _mean,
    "mul": lambda layer: _activate(layer, layer.value(0) * layer.value(1)),
    "prelu": lambda layer: _scale_negatives(layer.value(0), layer.value(1)),
    "relu": lambda layer: _activate(layer, layer.value(0)),
    "resize_bilinear": lambda layer: windows.interpolate(layer, layer.value(0), 1),
    "rsqrt": lambda layer: layer.value(0).unary("rsqrt"),
    "softmax": _softmax,
    "sqrt": lambda layer: layer.value(0).unary("sqrt"),
    "squared_difference": _squared_difference,
    "sub": lambda layer: _activate(layer, layer.value(0) - layer.value(1)),
    "sum": lambda layer: arrays.reduce(layer.value(0), "add", layer.attributes["axes"]),
    "tanh": lambda layer: layer.value(0).unary("tanh"),
}
