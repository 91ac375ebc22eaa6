"""Converters for the operators that keep their input's shape, or broadcast two."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from microrig.compiler.graph import Quantization, Tensor
from microrig.compiler.tflite.conversion import UNBOUNDED, Conversion, broadcast_shape, require


def _broadcast(kind: str, node: Conversion) -> None:
    inputs = [node.input(0), node.input(1)]
    shape = broadcast_shape(inputs[0].shape, inputs[1].shape)
    attributes: dict[str, Any] = {}
    if kind in ("add", "sub", "mul", "div"):
        attributes["activation"] = node.activation()
    node.emit(kind, inputs, shape, **attributes)


def _unary(kind: str, node: Conversion, **attributes: Any) -> None:
    node.emit(kind, [node.input(0)], node.input(0).shape, **attributes)


def _softmax(node: Conversion) -> None:
    beta = node.option("Beta")
    require(0 <= beta < math.inf and node.input(0).shape, "its beta or its input is impossible")
    _unary("softmax", node, beta=beta)


def _leaky_relu(node: Conversion) -> None:
    require(math.isfinite(node.option("Alpha")), "its alpha is not a number")
    _unary("leaky_relu", node, alpha=node.option("Alpha"))


def _times(node: Conversion, factor: Tensor) -> None:
    node.emit("mul", [node.input(0), factor], node.input(0).shape, activation=UNBOUNDED)


def _negate(node: Conversion) -> None:
    source = node.input(0)
    whole_steps = source.quantization and Quantization((1.0,), (0,))
    minus_one = np.array(-1).astype(source.dtype)
    _times(node, Tensor("minus_one", (), source.dtype, whole_steps, minus_one))


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "ABS": partial(_unary, "abs"),
    "ADD": partial(_broadcast, "add"),
    "CAST": partial(_unary, "cast"),
    "DEQUANTIZE": partial(_unary, "dequantize"),
    "DIV": partial(_broadcast, "div"),
    "ELU": partial(_unary, "elu"),
    "EXP": partial(_unary, "exp"),
    "HARD_SWISH": partial(_unary, "hard_swish"),
    "LEAKY_RELU": _leaky_relu,
    "LOG": partial(_unary, "log"),
    "LOGISTIC": partial(_unary, "logistic"),
    "MAXIMUM": partial(_broadcast, "maximum"),
    "MINIMUM": partial(_broadcast, "minimum"),
    "MUL": partial(_broadcast, "mul"),
    "NEG": _negate,
    "PRELU": partial(_broadcast, "prelu"),
    "QUANTIZE": partial(_unary, "quantize"),
    "RELU": partial(_unary, "relu", activation=(0.0, math.inf), rescale=True),
    "RELU6": partial(_unary, "relu", activation=(0.0, 6.0), rescale=False),
    "RELU_0_TO_1": partial(_unary, "relu", activation=(0.0, 1.0), rescale=True),
    "RELU_N1_TO_1": partial(_unary, "relu", activation=(-1.0, 1.0), rescale=True),
    "RSQRT": partial(_unary, "rsqrt"),
    "SOFTMAX": _softmax,
    "SQRT": partial(_unary, "sqrt"),
    "SQUARE": lambda node: _times(node, node.input(0)),
    "SQUARED_DIFFERENCE": partial(_broadcast, "squared_difference"),
    "SUB": partial(_broadcast, "sub"),
    "TANH": partial(_unary, "tanh"),
}
