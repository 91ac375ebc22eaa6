"""The operators that treat stored values alike, whatever their type."""

from __future__ import annotations

from microrig.compiler.stablehlo import arrays
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.layer import Layer, Lowering


def _strided_slice(layer: Layer) -> Value:
    begin, steps, sizes = (layer.attributes[name] for name in ("begin", "steps", "sizes"))
    return arrays.strided_slice(layer.value(0), begin, steps, sizes)


def _take(layer: Layer) -> Value:
    indices = layer.function.constant(layer.attributes["indices"], "int32")
    return arrays.take(layer.value(0), indices, layer.attributes["axis"])


def _gather(layer: Layer) -> Value:
    x, axis = layer.value(0), layer.attributes["axis"]
    return arrays.take(x, layer.value(1).clip(0, x.shape[axis] - 1).astype("int32"), axis)


def _pad(layer: Layer) -> Value:
    return arrays.pad(layer.value(0), layer.attributes["widths"], layer.attributes["value"])


LOWERINGS: dict[str, Lowering] = {
    "arg_max": lambda layer: arrays.first_index(
        layer.value(0), "maximum", layer.attributes["axis"]
    ),
    "arg_min": lambda layer: arrays.first_index(
        layer.value(0), "minimum", layer.attributes["axis"]
    ),
    "cast": lambda layer: layer.value(0).astype(layer.output.dtype),
    "concatenate": lambda layer: arrays.concatenate(layer.values(), layer.attributes["axis"]),
    "gather": _gather,
    "maximum": lambda layer: layer.value(0).binary("maximum", layer.value(1)),
    "minimum": lambda layer: layer.value(0).binary("minimum", layer.value(1)),
    "pad": _pad,
    "reshape": lambda layer: layer.value(0),
    "strided_slice": _strided_slice,
    "take": _take,
    "transpose": lambda layer: arrays.transpose(layer.value(0), layer.attributes["permutation"]),
}
