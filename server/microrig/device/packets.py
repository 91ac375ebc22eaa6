"""RPC packets, to and from bytes. No I/O."""

from __future__ import annotations

import enum
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from microrig.errors import LinkError, UsageError

#: The length of the rest, and the code.
HEADER = struct.Struct("<Qi")
_CPU = 1
_NO_VALUES = bytes(4)


class Code(enum.IntEnum):
    SHUTDOWN = 1
    INIT = 2
    CALL = 3
    RETURN = 4
    EXCEPTION = 5
    COPY_FROM_DEVICE = 6
    COPY_TO_DEVICE = 7
    COPY_ANSWER = 8
    GET_GLOBAL_FUNCTION = 9
    FREE_HANDLE = 10
    ALLOCATE = 13
    FREE_DATA = 14
    COPY_ON_DEVICE = 16
    ALLOCATE_TENSOR = 17


class Type(enum.IntEnum):
    INT = 0
    UINT = 1
    FLOAT = 2
    HANDLE = 3
    NULL = 4
    DATA_TYPE = 5
    DEVICE = 6
    TENSOR = 7
    MODULE = 9
    FUNCTION = 10
    STRING = 11
    BYTES = 12
    ARRAY = 13
    BOOL = 15


class BadReplyError(LinkError):
    """The device sent something that the protocol does not allow."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"The device sent a malformed reply: {problem}. Reset it and reconnect.")


class Handle(NamedTuple):
    type: int
    value: int


class DataType(NamedTuple):
    code: int
    bits: int
    lanes: int = 1


class Place(NamedTuple):
    """What TVM calls a device."""

    type: int = _CPU
    id: int = 0


class Tensor(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: DataType
    offset: int = 0


class Array(NamedTuple):
    """A tensor that a function returned, and the handle that keeps it alive."""

    tensor: Tensor
    handle: Handle


BYTE = DataType(1, 8)


def encode_request(code: int, values: Sequence[object]) -> bytes:
    body = encode_values(values)
    return HEADER.pack(4 + len(body), code) + body


def encode_call(function: int, values: Sequence[object]) -> bytes:
    body = encode_values(values) if values else _NO_VALUES
    return struct.pack("<QiQ", 12 + len(body), Code.CALL, function) + body


def encode_copy(code: int, address: int, offset: int, size: int) -> bytes:
    """A copy's packet. For a copy to the device, `size` bytes of data must follow it."""
    body = _encode_tensor(Tensor(address, (offset + size,), BYTE, offset)) + struct.pack("<Q", size)
    data_bytes = size if code == Code.COPY_TO_DEVICE else 0
    return HEADER.pack(4 + len(body) + data_bytes, code) + body


def encode_values(values: Sequence[object]) -> bytes:
    encoded = [_encode_value(value) for value in values]
    codes = struct.pack(f"<{len(encoded) + 1}i", len(encoded), *(code for code, _ in encoded))
    return codes + b"".join(data for _, data in encoded)


def _encode_value(value: object) -> tuple[int, bytes]:
    match value:
        case None:
            return Type.NULL, b""
        case Handle():
            return value.type, struct.pack("<Q", value.value)
        case Tensor():
            return Type.TENSOR, _encode_tensor(value)
        case int() if -(2**63) <= value < 2**63:
            return Type.INT, struct.pack("<q", value)
        case float():
            return Type.FLOAT, struct.pack("<d", value)
        case str() if "\0" not in value:
            text = value.encode(errors="replace")
            return Type.STRING, struct.pack("<Q", len(text)) + text
        case bytes() | bytearray():
            return Type.BYTES, struct.pack("<Q", len(value)) + value
        case Place():
            return Type.DEVICE, struct.pack("<ii", *value)
        case DataType():
            return Type.DATA_TYPE, struct.pack("<BBH4x", *value)
    raise UsageError(
        f"{value!r:.60} cannot be passed to a device. Pass numpy arrays, 64-bit integers, "
        "floats, bytes, None, or text without NUL."
    )


def _encode_tensor(tensor: Tensor) -> bytes:
    rank = len(tensor.shape)
    fields = (tensor.address, _CPU, 0, rank, *tensor.dtype, *tensor.shape, tensor.offset)
    return struct.pack(f"<QiiiBBH{rank}qQ", *fields)


def split_packet(packet: bytes) -> tuple[int, bytes]:
    """A packet's code and body."""
    if len(packet) < HEADER.size or HEADER.unpack_from(packet)[0] != len(packet) - 8:
        raise BadReplyError("its length is wrong")
    return HEADER.unpack_from(packet)[1], packet[HEADER.size :]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self.position:
            raise BadReplyError("a value runs past its end")
        self.position += size
        return self._data[self.position - size : self.position]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def array(self, letter: str, count: int) -> tuple[int, ...]:
        data = self.take(count * struct.calcsize(letter))
        return struct.unpack(f"<{count}{letter}", data)


def decode_values(body: bytes) -> list[Any]:
    reader = _Reader(body)
    values = [_decode_value(reader, code) for code in reader.array("i", *reader.unpack("<i"))]
    if reader.position != len(body):
        raise BadReplyError("bytes follow its last value")
    return values


def _decode_value(reader: _Reader, code: int) -> Any:
    match code:
        case Type.NULL:
            return None
        case Type.INT | Type.UINT | Type.FLOAT:
            return reader.unpack(("<q", "<Q", "<d")[code])[0]
        case Type.BOOL:
            return reader.unpack("<q")[0] != 0
        case Type.HANDLE | Type.MODULE | Type.FUNCTION:
            return Handle(code, *reader.unpack("<Q"))
        case Type.STRING:
            return reader.take(*reader.unpack("<Q")).decode(errors="replace")
        case Type.BYTES:
            return reader.take(*reader.unpack("<Q"))
        case Type.TENSOR:
            address, rank, *dtype = reader.unpack("<Q8xiBBH")
            return Tensor(address, reader.array("q", rank), DataType(*dtype), *reader.unpack("<Q"))
        case Type.DEVICE:
            return Place(*reader.unpack("<ii"))
        case Type.DATA_TYPE:
            return DataType(*reader.unpack("<BBH4x"))
    raise BadReplyError(f"it holds the unknown type code {code}")


def call_result(values: list[Any]) -> Any:
    """A call's reply is the result's true type code, and then the result."""
    match values:
        case [Type.ARRAY | Type.TENSOR, Tensor() as tensor, Handle(_, handle)]:
            return Array(tensor, Handle(Type.ARRAY, handle))
        case [int(code), Handle(_, handle)]:
            return Handle(code, handle)
        case [int(), result]:
            return result
    raise BadReplyError("it is not the result of a call")
