"""Means, softmax, and the normalizations, which are spelled out in simpler operators."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from tvm import relax

from microrig.compiler.relax.builder import GraphBuilder, Value
from microrig.compiler.relax.call import Call, Converter, Result
from microrig.compiler.relax.legalize import emit_relax
from microrig.compiler.relax.movement import reshape
from microrig.compiler.relax.pointwise import along, apply
from microrig.compiler.support import UnsupportedError


def reduce(builder: GraphBuilder, name: str, value: Value, axes: Iterable[int] | None) -> Value:
    """The reduced axes stay, with one element each."""
    places = tuple(
        sorted({value.place_of(a) for a in (range(value.rank) if axes is None else axes)})
    )
    if not places:
        return value
    tensor = builder.plain(value, value.order)
    if name == "mean" and value.dtype == "float32":
        shape = [1 if place in places else size for place, size in enumerate(tensor.shape)]
        output = builder.emit("mean", [tensor], shape, axes=places, keep_dims=True)
    else:
        output = emit_relax(builder, getattr(relax.op, name), [tensor], list(places), keepdims=True)
    return Value.of(output, value.order)


def _mean_square(builder: GraphBuilder, value: Value, axes: Iterable[int] | None) -> Value:
    return reduce(builder, "mean", apply(builder, "multiply", value, value), axes)


def _centered(builder: GraphBuilder, value: Value, axes: Iterable[int] | None) -> Value:
    return apply(builder, "subtract", value, reduce(builder, "mean", value, axes))


def _unit_power(builder: GraphBuilder, value: Value, axes: Iterable[int], epsilon: float) -> Value:
    power = apply(builder, "add", _mean_square(builder, value, axes), epsilon)
    return apply(builder, "divide", value, apply(builder, "sqrt", power))


def _affine(builder: GraphBuilder, call: Call, value: Value, gain: Value, shift: Value) -> Value:
    if call.attributes["scale"]:
        value = apply(builder, "multiply", value, gain)
    return apply(builder, "add", value, shift) if call.attributes["center"] else value


def _reduction(builder: GraphBuilder, call: Call) -> Value:
    name = call.kind.removeprefix("relax.")
    reduced = reduce(builder, name, call.arguments[0], call.attributes["axis"])
    return reshape(builder, reduced, call.shape)


def _variance(builder: GraphBuilder, call: Call) -> Value:
    axes = call.attributes["axis"]
    variance = _mean_square(builder, _centered(builder, call.arguments[0], axes), axes)
    return reshape(builder, variance, call.shape)


def _adaptive_pool(builder: GraphBuilder, call: Call) -> Value | None:
    layout = call.attributes["layout"]
    axes = [axis for axis, letter in enumerate(layout) if letter in "DHW"]
    if layout != call.attributes["out_layout"] or any(call.shape[axis] != 1 for axis in axes):
        return None
    return reduce(builder, "mean", call.arguments[0], axes)


def _softmax(builder: GraphBuilder, call: Call) -> Value | None:
    value: Value = call.arguments[0]
    if value.dtype != "float32":
        return None
    last = call.attributes["axis"] % value.rank
    order = (*(axis for axis in value.order if axis != last), last)
    tensor = builder.plain(value, order)
    return Value.of(builder.emit("softmax", [tensor], tensor.shape, beta=1.0), order)


def _log_softmax(builder: GraphBuilder, call: Call) -> Value:
    value, axes = call.arguments[0], [call.attributes["axis"]]
    shifted = apply(builder, "subtract", value, reduce(builder, "max", value, axes))
    total = reduce(builder, "sum", apply(builder, "exp", shifted), axes)
    return apply(builder, "subtract", shifted, apply(builder, "log", total))


def _batch_norm(builder: GraphBuilder, call: Call) -> Result:
    value, *parameters = call.arguments
    if call.attributes["training"]:
        raise UnsupportedError("it is in training mode")
    if all(each.is_constant for each in parameters):
        gain, shift, mean, variance = (builder.data(p, "input").astype(float) for p in parameters)
        gain = (gain if call.attributes["scale"] else 1) / np.sqrt(
            variance + call.attributes["epsilon"]
        )
        shift = (shift if call.attributes["center"] else 0) - mean * gain
        for name, data in (("multiply", gain), ("add", shift)):
            vector = builder.constant(data.astype(value.dtype))
            value = apply(
                builder, name, value, along(builder, vector, call.attributes["axis"], value.rank)
            )
    else:
        spread = [along(builder, p, call.attributes["axis"], value.rank) for p in parameters]
        deviation = apply(
            builder, "sqrt", apply(builder, "add", spread[3], call.attributes["epsilon"])
        )
        value = apply(builder, "divide", apply(builder, "subtract", value, spread[2]), deviation)
        value = _affine(builder, call, value, spread[0], spread[1])
    return value, parameters[2], parameters[3]


def _trailing(call: Call) -> bool:
    rank, axes = len(call.shape), call.attributes["axes"]
    return [axis % rank for axis in axes] == list(range(rank - len(axes), rank))


def _layer_norm(builder: GraphBuilder, call: Call) -> Value | None:
    if not _trailing(call):
        return None
    (value, gain, shift), axes = call.arguments, call.attributes["axes"]
    value = _unit_power(builder, _centered(builder, value, axes), axes, call.attributes["epsilon"])
    return _affine(builder, call, value, gain, shift)


def _rms_norm(builder: GraphBuilder, call: Call) -> Value | None:
    if not _trailing(call):
        return None
    value, gain = call.arguments
    value = _unit_power(builder, value, call.attributes["axes"], call.attributes["epsilon"])
    return apply(builder, "multiply", value, gain)


def _group_norm(builder: GraphBuilder, call: Call) -> Value | None:
    value, gain, shift = call.arguments
    if call.attributes["channel_axis"] != 1 or not _trailing(call):
        return None
    if len(call.attributes["axes"]) != value.rank - 2:
        return None
    groups = call.attributes.get("num_groups", value.shape[1])
    size = int(np.prod(value.shape[1:])) // groups
    grouped = _centered(builder, reshape(builder, value, (value.shape[0], groups, size)), [2])
    grouped = _unit_power(builder, grouped, [2], call.attributes["epsilon"])
    gain, shift = (along(builder, vector, 1, value.rank) for vector in (gain, shift))
    return _affine(builder, call, reshape(builder, grouped, value.shape), gain, shift)


CONVERTERS: dict[str, Converter] = {
    **{f"relax.{name}": _reduction for name in ("mean", "sum", "max", "min", "prod")},
    "relax.variance": _variance,
    "relax.nn.adaptive_avg_pool1d": _adaptive_pool,
    "relax.nn.adaptive_avg_pool2d": _adaptive_pool,
    "relax.nn.softmax": _softmax,
    "relax.nn.log_softmax": _log_softmax,
    "relax.nn.batch_norm": _batch_norm,
    "relax.nn.layer_norm": _layer_norm,
    "relax.nn.rms_norm": _rms_norm,
    "relax.nn.group_norm": _group_norm,
    "relax.nn.instance_norm": _group_norm,
}
