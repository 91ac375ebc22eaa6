"""An operator's tensors as TE placeholders, and the arithmetic that definitions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import te, tirx

from microrig.compiler import quantization
from microrig.compiler.graph import Operator, Tensor

#: TVM's expressions and tensors carry no static types.
Expression = Any


class Operands:
    """Definitions take the inputs in order, each once, because that is the kernel's signature."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.attributes = operator.attributes
        self.output = operator.outputs[0]
        self.quantized = np.dtype(self.output.dtype).kind != "f"
        self.tensors: list[Tensor] = []
        self.placeholders: list[Expression] = []
        self.output_lead_bytes: int | None = None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index]
        assert tensor is not None
        return tensor

    def input(self, index: int, name: str, shape: Sequence[int] | None = None) -> Expression:
        """Viewed with another shape, if one is given."""
        return self._declare(self.tensor(index), name, shape)

    def table(self, name: str, values: NDArray[Any]) -> Expression:
        return self._declare(Tensor(name, values.shape, values.dtype.name, data=values), name, None)

    def _declare(self, tensor: Tensor, name: str, shape: Sequence[int] | None) -> Expression:
        sizes = [int(size) for size in (tensor.shape if shape is None else shape)]
        self.tensors.append(tensor)
        self.placeholders.append(te.placeholder(sizes, tensor.dtype, name))
        return self.placeholders[-1]

    def centred(self, index: int, stored: Expression) -> Expression:
        """A float as it is; an integer as an int32, less the zero point of that input."""
        if np.dtype(self.tensor(index).dtype).kind == "f":
            return stored
        return stored.astype("int32") - quantization.zero_point_of(self.tensor(index))

    def clamped(self, value: Expression) -> Expression:
        """The value within the fused activation's bounds, in the output's type."""
        if self.quantized:
            low, high = quantization.activation_range(self.operator)
            return te.min(te.max(value, low), high).astype(self.output.dtype)
        least, greatest = self.attributes.get("activation", (-math.inf, math.inf))
        # In this order, a NaN fails both comparisons and passes through.
        if least > -math.inf:
            value = te.max(self.real(least), value)
        return te.min(self.real(greatest), value) if greatest < math.inf else value

    def stored(self, centred: Expression) -> Expression:
        return self.clamped(centred + quantization.zero_point_of(self.output))

    def real(self, value: float) -> Expression:
        return tirx.const(float(np.dtype(self.output.dtype).type(value)), self.output.dtype)


def compute(shape: Sequence[int], rule: Any, name: str = "output") -> Expression:
    return te.compute([int(size) for size in shape], rule, name)


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The shape as three axes: those before `axis`, itself, and those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def reduce_axis(extent: int, name: str) -> Expression:
    return te.reduce_axis((0, int(extent)), name)


def helper(name: str, *arguments: Expression) -> Expression:
    """Calls one of the functions in helpers.py."""
    return tirx.call_pure_extern("int32", f"microrig_{name}", *arguments)


def rescale(value: Expression, multiplier: Expression, shift: Expression) -> Expression:
    return helper("rescale", value, multiplier, shift)


def choose(
    conditions: Sequence[Expression], value: Expression, otherwise: Expression
) -> Expression:
    """`value` is read only where all conditions hold."""
    return te.if_then_else(te.all(*conditions), value, otherwise) if conditions else value


def window_position(
    position: Expression, tap: Expression, size: int, last: int, before: int
) -> tuple[Expression, list[Expression]]:
    """The index that a padded window reads, and the bounds to check. `last` is the largest sum."""
    index = position + tap - before
    checks = [index >= 0] if before > 0 else []
    return index, [*checks, index < size] if last - before >= size else checks
