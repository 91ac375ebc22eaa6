"""Operators that treat each element alone. They work in whatever axis order their input has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

from microrig.compiler.graph import Tensor
from microrig.compiler.relax.builder import NO_CLAMP, GraphBuilder, Shape, Value
from microrig.compiler.relax.call import Call, Converter
from microrig.compiler.relax.legalize import emit_relax
from microrig.compiler.relax.movement import reshape

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul"}
_ACTIVATIONS = {"sigmoid": "logistic", "tanh": "tanh"}
_OTHERS = """
    abs acos acosh asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    cos cosh divide equal erf exp floor floor_divide floor_mod greater greater_equal isfinite isinf
    isnan left_shift less less_equal log logical_and logical_not logical_or logical_xor maximum
    minimum mod negative not_equal power right_shift round rsqrt sign sin sinh sqrt square tan where
"""
#: Used on constants. Each gives the same bits as the device would.
_FOLDED: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negative": np.negative,
    "less": np.less,
    "where": np.where,
}


def _aligned(builder: GraphBuilder, values: Sequence[Value]) -> tuple[list[Tensor], Shape]:
    """The operands with one rank, in the axis order of the largest computed one."""
    rank = max(value.rank for value in values)
    values = [reshape(builder, value, (1,) * (rank - value.rank) + value.shape) for value in values]
    leader = max(values, key=lambda value: (not value.is_constant, math.prod(value.shape)))
    return [builder.plain(value, leader.order) for value in values], leader.order


def apply(builder: GraphBuilder, name: str, *operands: Value | float) -> Value:
    """The Relax operator of this name, with broadcasting. The first operand is a value."""
    assert isinstance(operands[0], Value)
    dtype = operands[0].dtype
    values = [
        each if isinstance(each, Value) else builder.constant(np.array(each, dtype))
        for each in operands
    ]
    if name in _FOLDED and all(value.is_constant for value in values):
        with np.errstate(all="ignore"):
            return builder.constant(_FOLDED[name](*(builder.data(v, "input") for v in values)))
    tensors, order = _aligned(builder, values)
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if dtype == "float32" and name in _ARITHMETIC:
        output = builder.emit(_ARITHMETIC[name], tensors, shape, activation=NO_CLAMP)
    elif dtype == "float32" and name in ("maximum", "minimum"):
        output = builder.emit(name, tensors, shape)
    elif dtype == "float32" and name in _ACTIVATIONS:
        output = activate(builder, _ACTIVATIONS[name], Value.of(tensors[0])).tensor
    else:
        output = emit_relax(builder, getattr(relax.op, name), tensors)
    return Value.of(output, order)


def activate(builder: GraphBuilder, kind: str, value: Value, **attributes: Any) -> Value:
    tensor = builder.plain(value, value.order)
    return Value.of(builder.emit(kind, [tensor], tensor.shape, **attributes), value.order)


def clamp(builder: GraphBuilder, value: Value, low: float, high: float) -> Value:
    if value.dtype == "float32" and low <= high:
        return activate(builder, "relu", value, activation=(float(low), float(high)), rescale=True)
    if low > -math.inf:
        value = apply(builder, "maximum", value, low)
    return apply(builder, "minimum", value, high) if high < math.inf else value


def cast(builder: GraphBuilder, value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.is_constant:
        return builder.constant(builder.data(value, "input").astype(dtype))
    tensor = builder.plain(value, value.order)
    return Value.of(emit_relax(builder, relax.op.astype, [tensor], dtype), value.order)


def along(builder: GraphBuilder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    shape = [math.prod(vector.shape) if each == axis % rank else 1 for each in range(rank)]
    return reshape(builder, vector, shape)


def _any(builder: GraphBuilder, call: Call) -> Value | None:
    if not all(isinstance(argument, Value) for argument in call.arguments):
        return None
    name = call.kind.removeprefix("relax.")
    return apply(builder, name, *call.arguments)


def _leaky_relu(builder: GraphBuilder, call: Call) -> Value | None:
    if call.dtype != "float32":
        return None
    return activate(builder, "leaky_relu", call.arguments[0], alpha=call.attributes["alpha"])


def _prelu(builder: GraphBuilder, call: Call) -> Value | None:
    value, slopes = call.arguments
    if call.dtype != "float32":
        return None
    slopes = along(builder, slopes, call.attributes["axis"], value.rank)
    tensors, order = _aligned(builder, [value, slopes])
    return Value.of(builder.emit("prelu", tensors, tensors[0].shape), order)


def _silu(builder: GraphBuilder, call: Call) -> Value:
    value = call.arguments[0]
    return apply(builder, "multiply", value, apply(builder, "sigmoid", value))


def _gelu(builder: GraphBuilder, call: Call) -> Value:
    value = call.arguments[0]
    if call.kind.endswith("_tanh"):
        square = apply(builder, "multiply", value, value)
        slope = apply(builder, "add", apply(builder, "multiply", square, 0.044715), 1.0)
        cubic = apply(builder, "multiply", slope, value)
        gate = apply(builder, "tanh", apply(builder, "multiply", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = apply(builder, "erf", apply(builder, "multiply", value, math.sqrt(0.5)))
    gate = apply(builder, "multiply", apply(builder, "add", gate, 1.0), 0.5)
    return apply(builder, "multiply", gate, value)


CONVERTERS: dict[str, Converter] = {
    **{f"relax.{name}": _any for name in [*_ARITHMETIC, *_ACTIVATIONS, *_OTHERS.split()]},
    "relax.astype": lambda builder, call: cast(builder, call.arguments[0], call.dtype),
    "relax.clip": lambda builder, call: clamp(builder, *call.arguments),
    "relax.nn.relu": lambda builder, call: clamp(builder, call.arguments[0], 0, math.inf),
    "relax.nn.relu6": lambda builder, call: clamp(builder, call.arguments[0], 0, 6),
    "relax.nn.leakyrelu": _leaky_relu,
    "relax.nn.prelu": _prelu,
    "relax.nn.silu": _silu,
    "relax.nn.gelu": _gelu,
    "relax.nn.gelu_tanh": _gelu,
    "relax.nn.dropout": lambda builder, call: (call.arguments[0], None),
}
