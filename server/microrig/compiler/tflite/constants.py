"""Converters for the operators whose results are known when the model is compiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.folding import MOST_ELEMENTS
from microrig.compiler.support import UnsupportedError
from microrig.compiler.tflite.conversion import Conversion, require
from microrig.compiler.tflite.layout import stored_zero
from microrig.compiler.tflite.reader import MAX_RANK
from microrig.compiler.tflite.reductions import reduced


def _give(node: Conversion, values: NDArray[Any]) -> None:
    constant = replace(node.output, shape=values.shape, data=values, source=None)
    node.emit("reshape", [constant], values.shape)


def _repeat(node: Conversion, value: object, shape: Sequence[int]) -> None:
    require(len(shape) <= MAX_RANK and min(shape, default=0) >= 0, "its shape is impossible")
    if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise UnsupportedError(f"more than {MOST_ELEMENTS:,} values")
    _give(node, np.full(shape, value))


def _shape(node: Conversion) -> None:
    _give(node, np.array(node.input(0).shape, np.int64))


def _fill(node: Conversion) -> None:
    value = node.input(1)
    if value.data is None:
        raise UnsupportedError("a value that is computed at run time")
    require(value.data.size == 1 and value.dtype == node.output.dtype, "its value is impossible")
    _repeat(node, value.data.item(), node.integers(0))


def _product(node: Conversion) -> None:
    """Exporters use it to count the rows that a dense layer gets."""
    sizes = np.array(node.integers(0), np.int64).reshape(node.input(0).shape)
    axes, shape = reduced(node)
    _give(node, np.asarray(sizes.prod(axes)).reshape(shape))


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "FILL": _fill,
    "REDUCE_PROD": _product,
    "SHAPE": _shape,
    "ZEROS_LIKE": lambda node: _repeat(node, stored_zero(node.output), node.input(0).shape),
}
