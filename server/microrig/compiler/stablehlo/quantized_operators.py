"""The arithmetic operators on quantized tensors, in integers and exactly as tflite-micro."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler import quantization
from microrig.compiler.graph import Tensor
from microrig.compiler.quantization import scale_of, stored_range, zero_point_of
from microrig.compiler.stablehlo import arrays, fixed_point, windows
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.fixed_point import rescale
from microrig.compiler.stablehlo.layer import Layer, Lowering
from microrig.compiler.support import WEIGHTED_KINDS


def _centred(layer: Layer, index: int) -> Value:
    return layer.value(index).astype("int32") - zero_point_of(layer.tensor(index))


def _clamp(layer: Layer, stored: Value) -> Value:
    return stored.clip(*quantization.activation_range(layer.operator)).astype(layer.output.dtype)


def _store(layer: Layer, centred: Value) -> Value:
    return _clamp(layer, centred + zero_point_of(layer.output))


def _look_up(table: NDArray[Any], indices: Value) -> Value:
    return arrays.take(indices.function.constant(table, table.dtype.name), indices, 0)


def _weighted(layer: Layer) -> Value:
    operator = layer.operator
    if all(tensor is None or tensor.data is not None for tensor in operator.inputs[1:]):
        # The usual case multiplies 8-bit values, which a TPU's matrix unit does natively.
        zero = zero_point_of(layer.tensor(0))
        sums = windows.weighted_sums(layer, layer.value(0), layer.value(1), zero, "int32")
        sums = sums + quantization.folded_bias(operator)
    else:
        sums = windows.weighted_sums(layer, _centred(layer, 0), _centred(layer, 1), 0, "int32")
        sums = sums + layer.value(2) if layer.has(2) else sums
    return _store(layer, rescale(sums, *quantization.channel_multipliers(operator)))


def _add_or_sub(layer: Layer) -> Value:
    parameters = quantization.add_parameters(layer.operator)
    first = rescale(_centred(layer, 0) << parameters.left_shift, *parameters.first)
    second = rescale(_centred(layer, 1) << parameters.left_shift, *parameters.second)
    total = first + second if layer.operator.kind == "add" else first - second
    if layer.operator.kind == "squared_difference":
        total = total * total
    return _store(layer, rescale(total, *parameters.output))


def _mul(layer: Layer) -> Value:
    products = _centred(layer, 0) * _centred(layer, 1)
    return _store(layer, rescale(products, *quantization.mul_multiplier(layer.operator)))


def _prelu(layer: Layer) -> Value:
    upper, lower = quantization.prelu_multipliers(layer.operator)
    x = _centred(layer, 0)
    return _store(
        layer, (x < 0).select(rescale(x * _centred(layer, 1), *lower), rescale(x, *upper))
    )


def _mean(layer: Layer) -> Value:
    sums = arrays.reduce(_centred(layer, 0), "add", layer.attributes["axes"])
    return _store(layer, rescale(sums, *quantization.mean_multiplier(layer.operator)))


def _resize_bilinear(layer: Layer) -> Value:
    sums = windows.interpolate(layer, layer.value(0).astype("int32"), 1024)
    return fixed_point.rounding_shift(sums.astype("int64"), 20)


def _average_pool(layer: Layer) -> Value:
    sums = windows.pool(layer, layer.value(0).astype("int32"), "add")
    counts = windows.pixels_in_windows(layer)
    return _clamp(layer, (sums + sums.unary("sign") * (counts // 2)) / counts)


def _max_pool(layer: Layer) -> Value:
    return _clamp(layer, windows.pool(layer, layer.value(0).astype("int32"), "maximum"))


def _softmax(layer: Layer) -> Value:
    x = layer.value(0).astype("int32")
    distances = arrays.reduce(x, "maximum", [-1]) - x
    powers = _look_up(quantization.softmax_table(layer.operator), distances).astype("int64")
    total = arrays.reduce((powers + 2048) >> 12, "add", [-1])
    headroom = total.astype("int32").unary("count_leading_zeros").astype("int64")
    halved = fixed_point.two_over_one_plus((total << headroom) - 2**31)
    shares = fixed_point.high_multiply(powers, (halved * 2).binary("minimum", 2**31 - 1))
    bits = 43 - np.iinfo(layer.output.dtype).bits - headroom
    return _clamp(layer, fixed_point.rounding_shift(shares, bits) + stored_range(layer.output)[0])


def _tabulated(layer: Layer) -> Value:
    indices = layer.value(0).astype("int32") - stored_range(layer.tensor(0))[0]
    return _look_up(quantization.lookup_table(layer.operator), indices)


def _quantize(layer: Layer) -> Value:
    x = layer.value(0)
    if not x.is_float:
        multiplier = quantization.requantize_multiplier(layer.operator)
        return _store(layer, rescale(_centred(layer, 0), *multiplier))
    # XLA turns a division into a product with the reciprocal, which can round to the next step.
    # So that is only a guess, and comparisons with the exact boundaries correct it.
    low, high = stored_range(layer.output)
    steps = (x / scale_of(layer.output)).unary("round_nearest_even")
    guess = (steps + (zero_point_of(layer.output) - low)).clip(0, high - low).astype("int32")
    boundaries = _step_boundaries(layer.output)
    below = (x < _look_up(boundaries, guess)).astype("int32")
    above = x.compare("GE", _look_up(boundaries, guess + 1)).astype("int32")
    return _clamp(layer, guess - below + above + low)


def _step_boundaries(tensor: Tensor) -> NDArray[np.float32]:
    """The least float32 that quantizes to each stored value, and to one more than the greatest."""
    low, high = stored_range(tensor)
    scale = np.float32(scale_of(tensor))
    ties = (np.arange(low, high + 2) - zero_point_of(tensor) - 0.5).astype(np.float32)
    down, up = np.float32(-np.inf), np.float32(np.inf)
    least: NDArray[np.float32] = ties * scale
    for _ in range(4):
        least = np.nextafter(least, down)
    for _ in range(8):
        reached = np.where(ties > 0, least / scale >= ties, least / scale > ties)
        least = np.where(reached, least, np.nextafter(least, up))
    return least


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(WEIGHTED_KINDS, _weighted),
    **dict.fromkeys(quantization.TABLE_KINDS, _tabulated),
    "add": _add_or_sub,
    "average_pool2d": _average_pool,
    "dequantize": lambda layer: _centred(layer, 0).astype("float32") * scale_of(layer.tensor(0)),
    "max_pool2d": _max_pool,
    "mean": _mean,
    "mul": _mul,
    "prelu": _prelu,
    "quantize": _quantize,
    "resize_bilinear": _resize_bilinear,
    "softmax": _softmax,
    "squared_difference": _add_or_sub,
    "sub": _add_or_sub,
    "sum": _mean,
}
