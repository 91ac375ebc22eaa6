"""A TFLite flatbuffer as plain data. Every offset, index and size in it is checked here."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from microrig.compiler.graph import Graph, Quantization, Tensor
from microrig.compiler.naming import name_interface

MAX_RANK = 8
_MAX_OPERANDS = 4096
_BUILTIN_CODE_SLOT = 10
_NUMPY_TYPES = {
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
#: How the flatbuffers package reports an offset that leaves the file.
_READ_ERRORS = (struct.error, IndexError, TypeError, ValueError, OverflowError)


class DamagedError(Exception):
    """The file contradicts itself or the schema."""


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS = names_of(tflite.BuiltinOperator)
_OPTIONS = names_of(tflite.BuiltinOptions)
_TYPES = names_of(tflite.TensorType)


@dataclass
class Node:
    """An operator as the file has it."""

    #: The builtin's name, or the code of a custom operator.
    name: str
    is_custom: bool
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    #: The options table's fields by their schema names; empty when there is no table.
    options: dict[str, Any]
    custom_options: bytes


@dataclass
class ModelFile:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]
    #: Shapes with -1 for each dynamic dimension.
    signatures: dict[Tensor, tuple[int, ...]]
    #: Why a tensor cannot be used, for those that cannot.
    obstacles: dict[Tensor, str]


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def read_model(data: bytes) -> ModelFile:
    if not is_tflite(data):
        raise DamagedError("it does not start with the identifier TFL3")
    try:
        return _read(tflite.Model.GetRootAs(data, 0), data)
    except _READ_ERRORS as error:
        raise DamagedError("it refers to data beyond its end") from error


def _read(model: Any, data: bytes) -> ModelFile:
    if model.Version() != 3:
        raise DamagedError(f"its schema version is {model.Version()}, not 3")
    if model.SubgraphsLength() == 0:
        raise DamagedError("it holds no graph")
    _text(model.Description(), data)
    buffers = [_buffer(model.Buffers(index), data) for index in range(model.BuffersLength())]
    codes = [_code(model.OperatorCodes(i), data) for i in range(model.OperatorCodesLength())]
    graph = model.Subgraphs(0)
    file = ModelFile([], [], [], [], {}, {})
    for index in range(graph.TensorsLength()):
        file.tensors.append(_tensor(graph.Tensors(index), index, buffers, data, file))
    file.inputs = [_at(file.tensors, index, "tensor") for index in _vector(graph, "Inputs")]
    file.outputs = [_at(file.tensors, index, "tensor") for index in _vector(graph, "Outputs")]
    name_interface(Graph(file.inputs, file.outputs, []))
    for index in range(graph.OperatorsLength()):
        file.nodes.append(_node(graph.Operators(index), codes, file.tensors))
    return file


def _at(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _vector(table: Any, field: str, limit: int = _MAX_OPERANDS) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    if length > limit:
        raise DamagedError(f"a list '{field}' has {length} entries, and the limit is {limit}")
    return list(getattr(table, f"{field}AsNumpy")().tolist()) if length else []


def _text(raw: bytes | None, data: bytes) -> str:
    # The package cuts a string short at the end of the file, where its terminator should be.
    if raw and data.endswith(raw) and raw + b"\0" not in data:
        raise DamagedError("it ends in the middle of a name")
    return (raw or b"")[:1024].decode(errors="replace")


def _buffer(buffer: Any, data: bytes) -> Any:
    if buffer.Offset() > 1:
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else None


def _code(entry: Any, data: bytes) -> tuple[str, bool]:
    # A file may fill either field. The package's BuiltinCode() ignores the newer one below 127.
    newer = entry._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)
    code = max(newer, entry.DeprecatedBuiltinCode())
    entry.Version()  # Often the last field of a file, so reading it finds a cut there.
    if code == tflite.BuiltinOperator.CUSTOM:
        return _text(entry.CustomCode(), data), True
    return _OPERATORS.get(code, f"builtin operator {code}"), False


def _tensor(entry: Any, index: int, buffers: list[Any], data: bytes, file: ModelFile) -> Tensor:
    shape = tuple(_vector(entry, "Shape", MAX_RANK))
    dtype = _TYPES.get(entry.Type(), f"type {entry.Type()}").lower()
    tensor = Tensor(_text(entry.Name(), data), shape, dtype, source=index)
    if min(shape, default=0) < 0:
        raise DamagedError(f"tensor {index} has the shape {list(shape)}")
    file.signatures[tensor] = tuple(_vector(entry, "ShapeSignature", MAX_RANK)) or shape
    content = _at(buffers, entry.Buffer(), "buffer") if entry.Buffer() else None
    if dtype not in _NUMPY_TYPES:
        file.obstacles[tensor] = f"{dtype} tensors"
    elif entry.Sparsity() is not None:
        file.obstacles[tensor] = "sparse tensors"
    elif entry.IsVariable():
        file.obstacles[tensor] = "tensors that keep state"
    elif content is not None:
        if len(content) != tensor.size_bytes:
            raise DamagedError(f"tensor {index} needs {tensor.size_bytes} bytes of data")
        tensor.data = content.view(dtype).reshape(shape)
    elif 0 in shape:
        tensor.data = np.zeros(shape, dtype)
    if dtype in ("int8", "uint8", "int16", "int32", "int64"):
        tensor.quantization = _quantization(entry.Quantization(), tensor)
    return tensor


def _quantization(entry: Any, tensor: Tensor) -> Quantization | None:
    if entry is None or entry.ScaleLength() == 0:
        return None
    scales = _vector(entry, "Scale", max(tensor.shape, default=1) or 1)
    zero_points = _vector(entry, "ZeroPoint", max(tensor.shape, default=1) or 1) or [0]
    if len(zero_points) == 1:
        zero_points *= len(scales)
    # Converters have given a bias the axis of its weights.
    axis = entry.QuantizedDimension() if len(scales) > 1 and len(tensor.shape) > 1 else 0
    limits = np.iinfo(tensor.dtype)
    if (
        len(zero_points) != len(scales)
        or (len(scales) > 1 and (axis < 0 or tensor.shape[axis : axis + 1] != (len(scales),)))
        or not all(0 <= scale < math.inf for scale in scales)
        or not all(limits.min <= point <= limits.max for point in zero_points)
    ):
        raise DamagedError(f"the quantization of tensor {tensor.source} is impossible")
    return Quantization(tuple(scales), tuple(zero_points), axis)


def _node(entry: Any, codes: list[tuple[str, bool]], tensors: list[Tensor]) -> Node:
    name, is_custom = _at(codes, entry.OpcodeIndex(), "operator code")
    inputs = [None if i == -1 else _at(tensors, i, "tensor") for i in _vector(entry, "Inputs")]
    outputs = [_at(tensors, index, "tensor") for index in _vector(entry, "Outputs")]
    custom = entry.CustomOptionsAsNumpy().tobytes() if entry.CustomOptionsLength() else b""
    return Node(name, is_custom, inputs, outputs, _options(entry), custom)


def _options(entry: Any) -> dict[str, Any]:
    table, schema = entry.BuiltinOptions(), _OPTIONS.get(entry.BuiltinOptionsType(), "NONE")
    if table is None or not hasattr(tflite, schema):
        return {}
    options = getattr(tflite, schema)()
    options.Init(table.Bytes, table.Pos)
    members = vars(type(options))
    fields = {}
    for name, member in members.items():
        if f"{name}AsNumpy" in members:
            fields[name] = _vector(options, name)
        elif _is_scalar_field(name, member):
            fields[name] = member(options)
    return fields


def _is_scalar_field(name: str, member: Any) -> bool:
    takes_only_self = hasattr(member, "__code__") and member.__code__.co_argcount == 1
    return takes_only_self and not name.endswith(("AsNumpy", "Length", "IsNone"))
