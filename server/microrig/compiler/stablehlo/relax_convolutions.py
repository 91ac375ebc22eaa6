"""The convolutions that keep Relax's name: 3-D, with computed weights, or transposed in groups."""

from __future__ import annotations

from microrig.compiler.stablehlo import arrays
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.layer import Layer, Lowering
from microrig.compiler.stablehlo.tir_operators import lower_tir


def _as_layout(x: Value, layout: str, wanted: str) -> Value:
    return arrays.transpose(x, [layout.index(letter) for letter in wanted])


def _convolution(layer: Layer) -> Value:
    attributes = layer.attributes
    layouts = [attributes[f"{name}_layout"] for name in ("data", "kernel", "out")]
    if not "".join(layouts).isupper():
        return lower_tir(layer)
    rank = len(attributes["strides"])
    space = "DHW"[-rank:]
    x, weights = (value.astype(layer.output.dtype) for value in layer.values())
    x = _as_layout(x, layouts[0], f"N{space}C")
    weights = _as_layout(weights, layouts[1], f"O{space}I")
    strides, dilation = attributes["strides"], attributes["dilation"]
    widths = list(zip(attributes["padding"][:rank], attributes["padding"][rank:], strict=True))
    gaps = [0] * rank
    if "output_padding" in attributes:
        # Spreading the pixels out makes a transposed one plain, by the mirrored kernel.
        weights = _mirrored(weights, attributes["groups"])
        reaches = [(size - 1) * gap for size, gap in zip(weights.shape[1:], dilation, strict=False)]
        sides = zip(reaches, widths, attributes["output_padding"], strict=True)
        widths = [(reach - before, reach - after + more) for reach, (before, after), more in sides]
        strides, gaps = [1] * rank, [stride - 1 for stride in strides]
    padded = arrays.pad(x, [(0, 0), *widths, (0, 0)], 0, [0, *gaps, 0])
    sums = arrays.convolution(padded, weights, strides, dilation, x.dtype, layer.precision)
    return _as_layout(sums, f"N{space}C", layouts[2])


def _mirrored(weights: Value, groups: int) -> Value:
    """A transposed kernel has one group's outputs and every input. A plain one is the reverse."""
    outputs, *window, inputs = weights.shape
    axes = range(1, len(window) + 1)
    split = arrays.reverse(weights, axes).reshape([outputs, *window, groups, inputs // groups])
    grouped = arrays.transpose(split, [len(window) + 1, 0, *axes, len(window) + 2])
    return grouped.reshape([groups * outputs, *window, inputs // groups])


LOWERINGS: dict[str, Lowering] = {
    f"relax.nn.conv{rank}d{form}": _convolution for rank in (1, 2, 3) for form in ("", "_transpose")
}
