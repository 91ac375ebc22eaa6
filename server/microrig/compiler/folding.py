"""Works out operators on constants, such as the arithmetic on shapes that exporters leave in."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.graph import Operator, Tensor

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
MOST_ELEMENTS = 2**26


def fold(operator: Operator) -> NDArray[Any] | None:
    """The output's value, or None if it has to be computed at run time."""
    values = [t.data for t in operator.inputs if t is not None and t.data is not None]
    output, kind, attributes = operator.outputs[0], operator.kind, operator.attributes
    if len(values) != len(operator.inputs) or np.prod(output.shape, dtype=float) > MOST_ELEMENTS:
        return None
    result: Any = values[0]
    if kind == "transpose":
        result = result.transpose(attributes["permutation"])
    elif kind == "concatenate":
        result = np.concatenate(values, attributes["axis"])
    elif kind == "take":
        result = result.take(attributes["indices"], attributes["axis"])
    elif kind == "strided_slice":
        for axis, size in enumerate(attributes["sizes"]):
            positions = attributes["begin"][axis] + attributes["steps"][axis] * np.arange(size)
            result = result.take(positions, axis)
    elif kind == "dequantize" and output.dtype == "float32":
        result = _dequantize(operator.inputs[0], result)
    elif kind in _ARITHMETIC and output.dtype in ("int32", "int64") and not output.quantization:
        result = np.clip(_ARITHMETIC[kind](*values), *attributes["activation"])
    elif kind not in ("reshape", "cast"):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(result).astype(output.dtype).reshape(output.shape)


def _dequantize(tensor: Tensor | None, values: NDArray[Any]) -> Any:
    if tensor is None or tensor.quantization is None:
        return values
    quantization = tensor.quantization
    shape = [-1 if axis == quantization.axis else 1 for axis in range(values.ndim)]
    centred = values.astype(np.float64) - np.reshape(quantization.zero_points, shape)
    return centred * np.reshape(quantization.scales, shape)
