"""Convolutions, pools and products with constant weights, as the graph's channels-last kinds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from microrig.compiler.relax.builder import NO_CLAMP, GraphBuilder, Shape, Value
from microrig.compiler.relax.call import Call, Converter
from microrig.compiler.relax.movement import concatenate, pad, reshape, select

_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class _Sweep:
    """A window's path over an image, with one dimension taken as an image of one row."""

    strides: Shape
    dilation: Shape
    before: Shape
    after: Shape
    #: NHWC.
    output: Shape

    def padding(self, image: Value, window: Shape) -> tuple[tuple[int, int], ...]:
        """Only as much padding at the end as the last window reaches."""
        pairs = []
        for axis in range(2):
            reach = (self.output[axis + 1] - 1) * self.strides[axis]
            reach += (window[axis] - 1) * self.dilation[axis] + 1
            pairs.append(
                (self.before[axis], max(reach - self.before[axis] - image.shape[axis + 2], 0))
            )
        return tuple(pairs)


def _pair(values: Shape, first: int) -> Shape:
    return values if len(values) == 2 else (first, *values)


def _as_layout(builder: GraphBuilder, value: Value, layout: str, wanted: str) -> Value:
    if "H" not in layout:
        axes = [axis for axis, letter in enumerate(layout) if letter != wanted[1]]
        axes.append(layout.index(wanted[1]))
        # Adding the row in the order that the layer reads keeps a chain of layers transposed once.
        value, layout = value.transposed(axes), "".join(layout[axis] for axis in axes)
        value = reshape(builder, value, (value.shape[0], 1, *value.shape[1:]))
        layout = f"{layout[0]}H{layout[1:]}"
    return value.transposed([layout.index(letter) for letter in wanted])


def _read(builder: GraphBuilder, call: Call) -> tuple[Value, _Sweep] | None:
    attributes = call.attributes
    layout = attributes.get("data_layout") or attributes["layout"]
    if call.dtype != "float32" or not (layout + attributes["out_layout"]).isupper():
        return None
    sizes = dict(zip(attributes["out_layout"], call.shape, strict=True))
    half = len(attributes["padding"]) // 2
    sweep = _Sweep(
        _pair(attributes["strides"], 1),
        _pair(attributes["dilation"], 1),
        _pair(attributes["padding"][:half], 0),
        _pair(attributes["padding"][half:], 0),
        tuple(sizes.get(letter, 1) for letter in "NHWC"),
    )
    return _as_layout(builder, call.arguments[0], layout, "NCHW"), sweep


def _restore(builder: GraphBuilder, call: Call, image: Value) -> Value:
    """From NCHW to the layout that the call gives."""
    layout, wanted = "NHWC", call.attributes["out_layout"]
    image = image.transposed(_CHANNELS_LAST)
    if "H" not in wanted:
        image, layout = reshape(builder, image, (image.shape[0], *image.shape[2:])), "NWC"
    return image.transposed([layout.index(letter) for letter in wanted])


def _weights(builder: GraphBuilder, call: Call) -> Value | None:
    weights, layout = call.arguments[1], call.attributes["kernel_layout"]
    if not weights.is_constant or weights.dtype != "float32" or not layout.isupper():
        return None
    return _as_layout(builder, weights, layout, "OIHW")


def _convolve(builder: GraphBuilder, image: Value, weights: Value, sweep: _Sweep) -> Value:
    channels, filters = image.shape[1], weights.shape[0]
    attributes = {
        "strides": sweep.strides,
        "dilation": sweep.dilation,
        "padding": sweep.padding(image, weights.shape[2:]),
        "activation": NO_CLAMP,
    }
    if weights.shape[1] == channels:
        kind, order, extra = "conv2d", _CHANNELS_LAST, {}
    else:
        kind, order = "depthwise_conv2d", (1, 2, 3, 0)
        extra = {"depth_multiplier": filters // channels}
    inputs = [builder.plain(image, _CHANNELS_LAST), builder.plain(weights, order), None]
    output = builder.emit(kind, inputs, (*sweep.output[:3], filters), **attributes, **extra)
    return Value.of(output, _CHANNELS_LAST)


def _convolution(builder: GraphBuilder, call: Call) -> Value | None:
    weights = _weights(builder, call)
    if weights is None or (found := _read(builder, call)) is None:
        return None
    (image, sweep), groups = found, call.attributes["groups"]
    if groups in (1, image.shape[1]):
        return _restore(builder, call, _convolve(builder, image, weights, sweep))
    filters, channels = weights.shape[0] // groups, weights.shape[1]
    parts = [
        _convolve(
            builder,
            select(builder, image, {1: range(group * channels, (group + 1) * channels)}),
            select(builder, weights, {0: range(group * filters, (group + 1) * filters)}),
            sweep,
        )
        for group in range(groups)
    ]
    return _restore(builder, call, concatenate(builder, parts, 1))


def _transposed_convolution(builder: GraphBuilder, call: Call) -> Value | None:
    if call.attributes["groups"] != 1 or set(call.attributes["dilation"]) != {1}:
        return None
    weights = _weights(builder, call)
    if weights is None or (found := _read(builder, call)) is None:
        return None
    image, sweep = found
    full = [(image.shape[a + 2] - 1) * sweep.strides[a] + weights.shape[a + 2] for a in range(2)]
    after = [full[axis] - sweep.before[axis] - sweep.output[axis + 1] for axis in range(2)]
    output = builder.emit(
        "transpose_conv2d",
        [builder.plain(image, _CHANNELS_LAST), builder.plain(weights, _CHANNELS_LAST), None],
        sweep.output,
        strides=sweep.strides,
        padding=tuple(zip(sweep.before, after, strict=True)),
        activation=NO_CLAMP,
    )
    return _restore(builder, call, Value.of(output, _CHANNELS_LAST))


def _pool(builder: GraphBuilder, call: Call) -> Value | None:
    if set(call.attributes["dilation"]) != {1} or (found := _read(builder, call)) is None:
        return None
    (image, sweep), window = found, _pair(call.attributes["pool_size"], 1)
    is_max = "max" in call.kind
    if not is_max and call.attributes["count_include_pad"]:
        widths = [(0, 0), (0, 0), *zip(sweep.before, sweep.after, strict=True)]
        image, sweep = pad(builder, image, widths, "constant", 0.0), replace(sweep, before=(0, 0))
    # The largest of some integers dequantizes to the largest of their real values.
    tensor = (builder.stored if is_max else builder.plain)(image, _CHANNELS_LAST)
    output = builder.emit(
        "max_pool2d" if is_max else "average_pool2d",
        [tensor],
        sweep.output,
        window=window,
        strides=sweep.strides,
        padding=sweep.padding(image, window),
        activation=NO_CLAMP,
    )
    return _restore(builder, call, Value(output, _CHANNELS_LAST, image.dtype))


def _matmul(builder: GraphBuilder, call: Call) -> Value | None:
    rows, weights = call.arguments
    if not weights.is_constant or weights.rank != 2 or {rows.dtype, call.dtype} != {"float32"}:
        return None
    count = math.prod(rows.shape[:-1])
    rows = reshape(builder, rows, (count, rows.shape[-1]))
    inputs = [builder.plain(rows), builder.plain(weights, (1, 0)), None]
    output = builder.emit("fully_connected", inputs, (count, weights.shape[1]), activation=NO_CLAMP)
    return reshape(builder, Value.of(output), call.shape)


CONVERTERS: dict[str, Converter] = {
    "relax.matmul": _matmul,
    **{
        f"relax.nn.{name.format(rank)}": converter
        for rank in (1, 2)
        for name, converter in {
            "conv{}d": _convolution,
            "conv{}d_transpose": _transposed_convolution,
            "max_pool{}d": _pool,
            "avg_pool{}d": _pool,
        }.items()
    },
}
