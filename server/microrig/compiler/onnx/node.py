"""One ONNX node with its inputs known, and what ONNX itself can say about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from microrig.compiler.relax.builder import GraphBuilder, Shape, Value
from microrig.compiler.support import UnsupportedError

#: Shape inference needs the values of sizes, axes and the like, and never those of weights.
_SMALL = 64
_POSITIVE = ("strides", "dilations", "kernel_shape", "group", "blocksize", "num_groups", "size")


@dataclass
class Node:
    proto: Any
    #: None for an optional input that is left out.
    inputs: list[Value | None]
    opsets: Mapping[str, int]
    builder: GraphBuilder

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def value(self, index: int) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise UnsupportedError(f"its input {index} is missing")
        return value

    def data(self, index: int, role: str) -> NDArray[Any] | None:
        """The value of an optional input, which must be constant."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return None if value is None else self.builder.data(value, role)

    def named_inputs(self) -> dict[str, Value]:
        return {n: value for n, value in zip(self.proto.input, self.inputs, strict=True) if value}

    def constants(self) -> dict[str, NDArray[Any]]:
        """Leaves out weights that are held as integers."""
        return {
            name: self.builder.data(value, "input")
            for name, value in self.named_inputs().items()
            if value.is_constant and value.tensor.quantization is None
        }

    def as_model(self) -> Any:
        """A model of this node alone. Its inputs are those that constants() leaves out."""
        constants = self.constants()
        graph = helper.make_graph(
            [self.proto],
            "node",
            [
                helper.make_value_info(name, _type_of(value))
                for name, value in self.named_inputs().items()
                if name not in constants
            ],
            [onnx.ValueInfoProto(name=name) for name in self.proto.output if name],
            [numpy_helper.from_array(data, name) for name, data in constants.items()],
        )
        return helper.make_model(graph, opset_imports=self._imports())

    def check(self) -> list[tuple[Shape, str] | None]:
        """Checks the node against the standard. Gives each output's shape and type if it can."""
        for name in _POSITIVE:
            sizes = self.attribute(name, 1)
            if min(sizes if isinstance(sizes, list) else [sizes], default=1) < 1:
                raise UnsupportedError(f"its attribute {name} must be positive")
        if self.proto.domain or not onnx.defs.has(self.proto.op_type, self.opsets[""]):
            return [None] * len(self.proto.output)
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(self.proto.op_type, self.opsets[""]),
            self.proto,
            {"": onnx.TypeProto()}
            | {name: _type_of(value) for name, value in self.named_inputs().items()},
            {
                name: numpy_helper.from_array(data, name)
                for name, data in self.constants().items()
                if data.size <= _SMALL
            },
            opset_imports=self._imports(),
        )
        return [static_type(types[name]) if name in types else None for name in self.proto.output]

    def _imports(self) -> list[Any]:
        return [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]


def _type_of(value: Value) -> Any:
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape
    )


def dtype_of(type_proto: Any) -> str:
    try:
        return str(helper.tensor_dtype_to_np_dtype(type_proto.tensor_type.elem_type).name)
    except KeyError:
        raise UnsupportedError("it is not a tensor") from None


def static_type(type_proto: Any) -> tuple[Shape, str] | None:
    tensor = type_proto.tensor_type
    if not tensor.HasField("shape") or not all(d.HasField("dim_value") for d in tensor.shape.dim):
        return None
    return tuple(dimension.dim_value for dimension in tensor.shape.dim), dtype_of(type_proto)
