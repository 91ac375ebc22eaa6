"""Builds a graph from values whose transposition and dequantization are put off until needed.

Relax and ONNX keep channels first and dequantize before each operator. The graph keeps channels
last and computes on integers. With both steps put off, a chain of layers needs neither.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.graph import Graph, Operator, Quantization, Tensor
from microrig.compiler.support import LARGEST_TENSOR_BYTES, UnsupportedError

Shape = tuple[int, ...]

NO_CLAMP = (-math.inf, math.inf)
DTYPES = frozenset(
    ["bool", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


@dataclass(frozen=True)
class Value:
    """A value of the source model, and the tensor that holds it."""

    tensor: Tensor
    #: The tensor's axis i is the value's axis order[i].
    order: Shape
    #: Not the tensor's type if that is still to be dequantized, or is uint8 moved into int8.
    dtype: str

    @classmethod
    def of(cls, tensor: Tensor, order: Sequence[int] | None = None) -> Value:
        return cls(tensor, tuple(order or range(len(tensor.shape))), tensor.dtype)

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[self.order.index(axis)] for axis in range(self.rank))

    @property
    def is_constant(self) -> bool:
        return self.tensor.data is not None

    def place_of(self, axis: int) -> int:
        """Where the tensor keeps one of the value's axes, which may count from the end."""
        return self.order.index(axis % self.rank)

    def transposed(self, axes: Sequence[int]) -> Value:
        axes = [axis % self.rank for axis in axes]
        return replace(self, order=tuple(axes.index(axis) for axis in self.order))


def check_tensor(shape: Sequence[int], dtype: str) -> None:
    if dtype not in DTYPES:
        raise UnsupportedError(f"the type {dtype} is not supported; use float32")
    if any(size < 0 for size in shape):
        raise UnsupportedError(f"the shape {tuple(shape)} is negative")
    if math.prod(shape) * np.dtype(dtype).itemsize > LARGEST_TENSOR_BYTES:
        raise UnsupportedError(f"a tensor of shape {tuple(shape)} is over the limit of 2 GiB")


def is_per_axis(tensor: Tensor) -> bool:
    return tensor.quantization is not None and len(tensor.quantization.scales) > 1


class GraphBuilder:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.operators: list[Operator] = []
        #: For each float tensor that came from dequantizing, the integers behind it.
        self.integers: dict[Tensor, Tensor] = {}
        self._copies: dict[tuple[Tensor, Shape | str], Tensor] = {}
        self._reshaped_from: dict[Tensor, Tensor] = {}
        self._count = 0

    def tensor(
        self, shape: Sequence[int], dtype: str, quantization: Quantization | None = None
    ) -> Tensor:
        check_tensor(shape, dtype)
        if 0 in shape:
            raise UnsupportedError(f"a tensor of shape {tuple(shape)} is empty")
        self._count += 1
        return Tensor(f"value_{self._count}", tuple(shape), dtype, quantization)

    def input(self, name: str, shape: Sequence[int], dtype: str) -> Value:
        tensor = self.tensor(shape, dtype)
        tensor.name = name
        self.inputs.append(tensor)
        return Value.of(tensor)

    def constant(self, data: Any, quantization: Quantization | None = None) -> Value:
        array = np.asarray(data, order="C")
        self._count += 1
        name = f"constant_{self._count}"
        return Value.of(Tensor(name, array.shape, array.dtype.name, quantization, array))

    def emit(
        self, kind: str, inputs: Sequence[Tensor | None], shape: Sequence[int], **attributes: Any
    ) -> Tensor:
        """Adds an operator whose one output has the type and quantization of its first input."""
        first = inputs[0]
        assert first is not None
        output = self.tensor(shape, first.dtype, first.quantization)
        self.operators.append(Operator(kind, list(inputs), [output], attributes))
        return output

    def convert(self, tensor: Tensor, dtype: str, quantization: Quantization | None) -> Tensor:
        output = self.tensor(tensor.shape, dtype, quantization)
        kind = "quantize" if quantization else "dequantize"
        self.operators.append(Operator(kind, [tensor], [output]))
        return output

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        tensor = self._reshaped_from.get(tensor, tensor)
        if tuple(shape) == tensor.shape:
            return tensor
        if tensor.data is not None:
            return self._reshaped_constant(tensor, tensor.data.reshape(shape))
        output = self.emit("reshape", [tensor], shape)
        self._reshaped_from[output] = tensor
        return output

    def stored(self, value: Value, order: Sequence[int] | None = None) -> Tensor:
        """The value's tensor with its axes in this order, still in the type it is held in."""
        wanted = range(value.rank) if order is None else order
        permutation = tuple(value.order.index(axis) for axis in wanted)
        key = (value.tensor, permutation)
        if key not in self._copies:
            self._copies[key] = self._transposed(value.tensor, permutation)
        return self._copies[key]

    def plain(self, value: Value, order: Sequence[int] | None = None) -> Tensor:
        """The value itself, in its own type, with its axes in this order."""
        tensor = self.stored(value, order)
        if tensor.dtype == value.dtype:
            return tensor
        key = (tensor, value.dtype)
        if key not in self._copies:
            restore = self._unsigned if value.dtype == "uint8" else self._dequantized
            self._copies[key] = restore(tensor)
        return self._copies[key]

    def data(self, value: Value, role: str) -> NDArray[Any]:
        data = self.plain(value).data if value.is_constant else None
        if data is None:
            raise UnsupportedError(f"its {role} must be constant")
        return data

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        tensors: list[Tensor] = []
        for name, value in outputs.items():
            tensor = self.plain(value)
            if tensor.data is not None or tensor in self.inputs or tensor in tensors:
                check_tensor(tensor.shape, tensor.dtype)
                tensor = self.emit("reshape", [tensor], tensor.shape)
            tensor.name = name
            tensors.append(tensor)
        return Graph(self.inputs, tensors, self.operators)

    def _transposed(self, tensor: Tensor, permutation: Shape) -> Tensor:
        shape = tuple(tensor.shape[axis] for axis in permutation)
        if tensor.data is not None:
            quantization = tensor.quantization
            if quantization and is_per_axis(tensor):
                quantization = replace(quantization, axis=permutation.index(quantization.axis))
            return self.constant(tensor.data.transpose(permutation), quantization).tensor
        moved = [axis for axis in permutation if tensor.shape[axis] != 1]
        if moved == sorted(moved):
            return tensor if shape == tensor.shape else self.reshaped(tensor, shape)
        return self.emit("transpose", [tensor], shape, permutation=permutation)

    def _reshaped_constant(self, tensor: Tensor, data: NDArray[Any]) -> Tensor:
        quantization = tensor.quantization
        if quantization is None or not is_per_axis(tensor):
            return self.constant(data, quantization).tensor
        before = math.prod(tensor.shape[: quantization.axis])
        for axis, size in enumerate(data.shape):
            if size == len(quantization.scales) and math.prod(data.shape[:axis]) == before:
                return self.constant(data, replace(quantization, axis=axis)).tensor
        return self.reshaped(self._dequantized(tensor), data.shape)

    def _unsigned(self, tensor: Tensor) -> Tensor:
        assert tensor.quantization is not None
        zero_point = tensor.quantization.zero_point + 128
        return self.convert(
            tensor, "uint8", Quantization(tensor.quantization.scales, (zero_point,))
        )

    def _dequantized(self, tensor: Tensor) -> Tensor:
        quantization = tensor.quantization
        assert quantization is not None
        if tensor.data is None:
            real = self.convert(tensor, "float32", None)
        else:
            spread = [-1 if axis == quantization.axis else 1 for axis in range(tensor.data.ndim)]
            steps = tensor.data.astype(np.int64) - np.reshape(quantization.zero_points, spread)
            scales = np.reshape(quantization.scales, spread).astype(np.float32)
            real = self.constant(steps.astype(np.float32) * scales).tensor
        self.integers[real] = tensor
        return real
