"""One operator while it is being lowered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.stablehlo.builder import Function, Value


def computed_inputs(operator: Operator) -> list[Tensor]:
    """The parameters of the operator's function. Its constants are written inside it."""
    present = (tensor for tensor in operator.inputs if tensor is not None and tensor.data is None)
    return list(dict.fromkeys(present))


class Layer:
    def __init__(self, name: str, operator: Operator, precision: str) -> None:
        self.operator = operator
        self.attributes: dict[str, Any] = operator.attributes
        self.output = operator.outputs[0]
        #: StableHLO's name for the precision of float products.
        self.precision = precision
        self.function = Function(name)
        self._values = {
            tensor: self.function.parameter(tensor.shape, tensor.dtype)
            for tensor in computed_inputs(operator)
        }

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index]
        assert tensor is not None
        return tensor

    def value(self, index: int) -> Value:
        tensor = self.tensor(index)
        if tensor not in self._values:
            constant = self.function.constant(tensor.data, tensor.dtype)
            self._values[tensor] = constant.reshape(tensor.shape)
        return self._values[tensor]

    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.operator.inputs))]


#: Gives the operator's output, in any shape that has its elements in order.
Lowering = Callable[[Layer], Value]
