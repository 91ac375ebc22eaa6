"""What a converter uses to read one TFLite operator and to emit graph operators for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microrig.compiler.folding import fold
from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.support import UnsupportedError
from microrig.compiler.tflite.reader import DamagedError, Node

UNBOUNDED = (-math.inf, math.inf)
_ACTIVATIONS = {0: UNBOUNDED, 1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}


def require(condition: object, problem: str) -> None:
    if not condition:
        raise DamagedError(problem)


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside {rank} dimensions")
    return axis % rank


def broadcast_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(tuple(first), tuple(second))
    except ValueError:
        raise DamagedError("the shapes of its inputs do not broadcast") from None


class Conversion:
    def __init__(self, node: Node, resized: bool) -> None:
        self.node = node
        #: Whether an input has another shape than in the file, whose other shapes are then stale.
        self.resized = resized
        self.operators: list[Operator] = []

    @property
    def output(self) -> Tensor:
        require(len(self.node.outputs) == 1, "it must have one output")
        return self.node.outputs[0]

    def optional_input(self, index: int) -> Tensor | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def input(self, index: int, rank: int | None = None) -> Tensor:
        tensor = self.optional_input(index)
        if tensor is None:
            raise DamagedError(f"input {index} is missing")
        require(rank in (None, len(tensor.shape)), f"input {index} must have {rank} dimensions")
        return tensor

    def all_inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(len(self.node.inputs), 1))]

    def integers(self, index: int, count: int | None = None) -> list[int]:
        """The values of an input that holds shapes, axes or positions."""
        tensor = self.input(index)
        if tensor.data is None:
            raise UnsupportedError(f"input {index} is computed at run time, and must be a constant")
        require(tensor.dtype in ("int32", "int64"), f"input {index} must hold integers")
        require(count in (None, tensor.data.size), f"input {index} must hold {count} values")
        return list(tensor.data.reshape(-1).tolist())

    def option(self, name: str, default: Any = None) -> Any:
        value = self.node.options.get(name, default)
        require(value is not None, f"the option {name} is missing")
        return value

    def positive(self, *names: str) -> tuple[int, ...]:
        values = tuple(self.option(name) for name in names)
        require(all(0 < value < 2**16 for value in values), f"{' or '.join(names)} is out of range")
        return values

    def activation(self) -> tuple[float, float]:
        code = self.option("FusedActivationFunction", 0)
        if code not in _ACTIVATIONS:
            raise UnsupportedError("a fused activation other than ReLU, ReLU6 or ReLU-1-to-1")
        return _ACTIVATIONS[code]

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        output: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Adds an operator whose result has `shape`, and which writes the node's output."""
        output = output or self.output
        shape = tuple(shape)
        if not self.resized and shape != output.shape:
            # Converters add and drop axes of one, which leave the values where they are.
            require(
                [size for size in shape if size != 1]
                == [size for size in output.shape if size != 1],
                f"its inputs give the shape {list(shape)}, not {list(output.shape)}",
            )
            declared = output.shape
            result = self.emit(kind, inputs, shape, self.temporary(shape, output), **attributes)
            return self.emit("reshape", [result], declared, output)
        require(min(shape, default=0) >= 0, f"its inputs give the shape {list(shape)}")
        output.shape = shape
        operator = Operator(kind, list(inputs), [output], attributes)
        output.data = fold(operator)
        if output.data is None:
            self.operators.append(operator)
        return output

    def temporary(self, shape: Sequence[int], like: Tensor) -> Tensor:
        name = f"{self.node.outputs[0].name}:{len(self.operators)}"
        return Tensor(name, tuple(shape), like.dtype, like.quantization)

    def step(
        self, kind: str, inputs: Sequence[Tensor], shape: Sequence[int], **attributes: Any
    ) -> Tensor:
        """Adds an operator that only moves values, into a tensor that the file does not have."""
        return self.emit(kind, inputs, shape, self.temporary(shape, inputs[0]), **attributes)
