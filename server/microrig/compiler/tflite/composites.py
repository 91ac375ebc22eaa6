"""Converters for the float operators that are a few steps of simpler ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from microrig.compiler.graph import Tensor
from microrig.compiler.support import UnsupportedError
from microrig.compiler.tflite.conversion import UNBOUNDED, Conversion, require
from microrig.compiler.tflite.reductions import largest_along

#: tflite-micro divides by no less, so a row of zeros stays as it is.
_LEAST_NORM = 1e-6


def _require_floats(node: Conversion) -> None:
    types = {tensor.dtype for tensor in (*node.all_inputs(), node.output)} - {"float32"}
    if types:
        raise UnsupportedError(f"{min(types)} tensors (it supports float32)")


def _rows(node: Conversion) -> Tensor:
    _require_floats(node)
    require(node.input(0).shape, "its input must have an axis")
    return node.input(0)


def _row_sums(node: Conversion, rows: Tensor) -> Tensor:
    *leading, _ = rows.shape
    return node.step("sum", [rows], (*leading, 1), axes=(len(leading),), keep_dims=True)


def _log_softmax(node: Conversion) -> None:
    source = _rows(node)
    shape = source.shape
    peaks = largest_along(node, source, [len(shape) - 1], (*shape[:-1], 1))
    shifted = node.step("sub", [source, peaks], shape, activation=UNBOUNDED)
    totals = _row_sums(node, node.step("exp", [shifted], shape))
    logarithms = node.step("log", [totals], totals.shape)
    node.emit("sub", [shifted, logarithms], shape, activation=UNBOUNDED)


def _l2_normalization(node: Conversion) -> None:
    source = _rows(node)
    totals = _row_sums(node, node.step("mul", [source, source], source.shape, activation=UNBOUNDED))
    least = Tensor("least_norm", (), "float32", data=np.array(_LEAST_NORM, np.float32))
    norms = node.step("maximum", [node.step("sqrt", [totals], totals.shape), least], totals.shape)
    node.emit("div", [source, norms], source.shape, activation=node.activation())


def _add_n(node: Conversion) -> None:
    _require_floats(node)
    total, *others = node.all_inputs()
    for other in others:
        require(other.shape == total.shape, "the shapes of its inputs differ")
        total = node.step("add", [total, other], total.shape, activation=UNBOUNDED)
    node.emit("reshape", [total], total.shape)


CONVERTERS: dict[str, Callable[[Conversion], None]] = {
    "ADD_N": _add_n,
    "L2_NORMALIZATION": _l2_normalization,
    "LOG_SOFTMAX": _log_softmax,
}
