"""Quantize and dequantize. Eight-bit values are held as int8, which the kernels are written for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from microrig.compiler.graph import Quantization, Tensor
from microrig.compiler.relax.builder import GraphBuilder, Value
from microrig.compiler.relax.call import Call, Converter
from microrig.compiler.relax.pointwise import along, apply, cast, clamp
from microrig.compiler.support import UnsupportedError

_SHIFT_TO_INT8 = {"int8": 0, "uint8": -128}


def _parameters(builder: GraphBuilder, call: Call, shift: int) -> Quantization | None:
    value, scale, zero_point = call.arguments
    if not (scale.is_constant and zero_point.is_constant and scale.dtype == "float32"):
        return None
    scales = builder.data(scale, "scale").reshape(-1)
    if not np.all(np.isfinite(scales) & (scales > 0)):
        raise UnsupportedError("its scale is not a positive number")
    zero_points = builder.data(zero_point, "zero point").reshape(-1).astype(np.int64) + shift
    return Quantization(
        tuple(scales.tolist()),
        tuple(np.broadcast_to(zero_points, scales.shape).tolist()),
        value.place_of(call.attributes["axis"]) if len(scales) > 1 else 0,
    )


def _spread(builder: GraphBuilder, call: Call) -> list[Value]:
    """The scale and the zero point in the scale's type, shaped to broadcast."""
    value, scale, zero_point = call.arguments
    vectors = [scale, cast(builder, zero_point, scale.dtype)]
    if value.rank == 0:
        return vectors
    return [along(builder, vector, call.attributes["axis"], value.rank) for vector in vectors]


def _quantize(builder: GraphBuilder, call: Call) -> Value:
    value: Value = call.arguments[0]
    shift = _SHIFT_TO_INT8.get(call.dtype)
    wanted = None if shift is None else _parameters(builder, call, shift)
    if wanted is None or len(wanted.scales) > 1 or value.dtype != "float32" or value.is_constant:
        scale, zero_point = _spread(builder, call)
        steps = apply(builder, "round", apply(builder, "divide", value, scale))
        limits = np.iinfo(call.dtype)
        steps = clamp(builder, apply(builder, "add", steps, zero_point), limits.min, limits.max)
        return cast(builder, steps, call.dtype)
    tensor = value.tensor
    if tensor.quantization != wanted:
        tensor = builder.convert(tensor, "int8", wanted)
    return Value(tensor, value.order, call.dtype)


def _dequantize(builder: GraphBuilder, call: Call) -> Value:
    value: Value = call.arguments[0]
    shift = _SHIFT_TO_INT8.get(value.dtype, 0)
    given = _parameters(builder, call, shift) if call.dtype == "float32" else None
    if given and value.tensor.data is not None:
        data = value.tensor.data
        data = (data.astype(np.int16) + shift).astype(np.int8) if shift else data
        return Value(builder.constant(data, given).tensor, value.order, "float32")
    if given is None or len(given.scales) > 1 or value.dtype not in _SHIFT_TO_INT8:
        scale, zero_point = _spread(builder, call)
        steps = apply(builder, "subtract", cast(builder, value, call.dtype), zero_point)
        return apply(builder, "multiply", steps, scale)
    tensor = value.tensor
    if tensor.dtype == "uint8":
        unsigned = replace(given, zero_points=(given.zero_point - shift,))
        tensor = builder.convert(_read_as(builder, tensor, unsigned), "int8", given)
    return Value(_read_as(builder, tensor, given), value.order, "float32")


def _read_as(builder: GraphBuilder, tensor: Tensor, quantization: Quantization) -> Tensor:
    """The same integers with this meaning. A model's input takes the first that it is given."""
    if tensor.quantization is None and tensor in builder.inputs:
        tensor.quantization = quantization
    if tensor.quantization != quantization:
        tensor = builder.emit("reshape", [tensor], tensor.shape)
        tensor.quantization = quantization
    return tensor


CONVERTERS: dict[str, Converter] = {"relax.quantize": _quantize, "relax.dequantize": _dequantize}
