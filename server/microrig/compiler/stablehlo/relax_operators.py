"""The operators of ONNX and Relax models that keep Relax's name. They mean what numpy's do."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from microrig.compiler.stablehlo import arrays
from microrig.compiler.stablehlo.builder import Value
from microrig.compiler.stablehlo.layer import Layer, Lowering

_UNARY = {
    **{name: name for name in ("log", "sqrt", "rsqrt", "tan")},
    "exp": "exponential",
    "negative": "negate",
    "sin": "sine",
    "cos": "cosine",
    "logical_not": "not",
    "bitwise_not": "not",
}
_ROUNDING = {"floor": "floor", "ceil": "ceil", "round": "round_nearest_even"}
_BINARY = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "power")},
    **{name: name for name in ("maximum", "minimum")},
    **{f"{kind}_{name}": name for kind in ("logical", "bitwise") for name in ("and", "or", "xor")},
    "mod": "remainder",
}
_COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _erf(x: Value) -> Value:
    """Taylor's series near zero, and formula 7.1.26 of Abramowitz and Stegun elsewhere."""
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    near = x * (2 / math.sqrt(math.pi)) * _polynomial(x * x, series)
    t = 1 / (1 + 0.3275911 * abs(x))
    tail = _polynomial(t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = x.unary("sign") * (1 - tail * (-(x * x)).unary("exponential"))
    return (abs(x) < 1).select(near, far)


def _other_leg(x: Value) -> Value:
    """sqrt(1 - x * x), without the cancellation near 1."""
    return ((1 - x) * (1 + x)).unary("sqrt")


def _sinh(x: Value) -> Value:
    return (x.unary("exponential_minus_one") - (-x).unary("exponential_minus_one")) * 0.5


def _asinh(x: Value) -> Value:
    size = abs(x)
    moderate = (size + size * size / (1 + (1 + size * size).unary("sqrt"))).unary("log_plus_one")
    return x.unary("sign") * (size > 1e4).select(size.unary("log") + math.log(2), moderate)


def _acosh(x: Value) -> Value:
    return (x - 1 + (x - 1).unary("sqrt") * (x + 1).unary("sqrt")).unary("log_plus_one")


def _floor_mod(a: Value, b: Value) -> Value:
    remainder = a.binary("remainder", b)
    opposed = remainder.compare("NE", 0) & (remainder < 0).compare("NE", b < 0)
    return opposed.select(remainder + b, remainder)


def _floor_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return (a / b).unary("floor")
    rounded_up = a.binary("remainder", b).compare("NE", 0) & (a < 0).compare("NE", b < 0)
    return a / b - rounded_up.astype(a.dtype)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "square": lambda x: x * x,
    "erf": _erf,
    "sinh": _sinh,
    "cosh": lambda x: (x.unary("exponential") + (-x).unary("exponential")) * 0.5,
    "asin": lambda x: x.binary("atan2", _other_leg(x)),
    "acos": lambda x: _other_leg(x).binary("atan2", x),
    "atan": lambda x: x.binary("atan2", 1),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (x.unary("log_plus_one") - (-x).unary("log_plus_one")) * 0.5,
    "isnan": lambda x: x.compare("NE", x),
    "isfinite": lambda x: abs(x) < np.inf,
    "isinf": lambda x: abs(x).compare("EQ", np.inf),
    "floor_divide": _floor_divide,
    "floor_mod": _floor_mod,
    "where": lambda condition, a, b: condition.astype("bool").select(a, b),
}


def _matmul(layer: Layer) -> Value:
    a, b = (value.astype(layer.output.dtype) for value in layer.values())
    a = a.reshape((1, *a.shape)) if len(a.shape) == 1 else a
    b = b.reshape((*b.shape, 1)) if len(b.shape) == 1 else b
    if len(b.shape) == 2:
        a = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
    batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (value.broadcast_to((*batches, *value.shape[-2:])) for value in (a, b))
    return arrays.contract(a, b, -2, a.dtype, layer.precision)


def _along_one_axis(layer: Layer) -> tuple[Value, int]:
    """The first input and its axis. No axis means along all of its elements."""
    x, axis = layer.value(0), layer.attributes.get("axis")
    return (x.reshape([math.prod(x.shape)]), 0) if axis is None else (x, axis % len(x.shape))


def _reduction(combiner: str) -> Lowering:
    def lower(layer: Layer) -> Value:
        x, axes = layer.value(0).astype(layer.output.dtype), layer.attributes.get("axis")
        return arrays.reduce(x, combiner, range(len(x.shape)) if axes is None else axes)

    return lower


def _first_index_of(combiner: str) -> Lowering:
    def lower(layer: Layer) -> Value:
        x, axis = _along_one_axis(layer)
        return arrays.first_index(x, combiner, axis).astype(layer.output.dtype)

    return lower


def _take(layer: Layer) -> Value:
    x, axis = _along_one_axis(layer)
    indices = layer.value(1).astype("int32")
    return arrays.take(x, (indices < 0).select(indices + x.shape[axis], indices), axis)


def _tile(layer: Layer) -> Value:
    x, whole = layer.value(0), layer.output.shape
    sizes = (1,) * (len(whole) - len(x.shape)) + x.shape
    once = [each for size in sizes for each in (1, size)]
    repeated = [each for size, n in zip(sizes, whole, strict=True) for each in (n // size, size)]
    return x.reshape(once).broadcast_to(tuple(repeated))


def _cumsum(layer: Layer) -> Value:
    x, axis = _along_one_axis(layer)
    rank, size = len(x.shape), x.shape[axis]
    window, widths = [1] * rank, [(0, 0)] * rank
    window[axis] = size
    widths[axis] = (size, -1) if layer.attributes.get("exclusive") else (size - 1, 0)
    return arrays.reduce_window(x.astype(layer.output.dtype), "add", window, [1] * rank, widths)


def _of_inputs(compute: Callable[..., Value]) -> Lowering:
    return lambda layer: compute(*layer.values())


def _unary(operation: str) -> Lowering:
    return _of_inputs(lambda x: x.unary(operation))


def _rounding(operation: str) -> Lowering:
    return _of_inputs(lambda x: x.unary(operation) if x.is_float else x)


def _binary(operation: str) -> Lowering:
    return _of_inputs(lambda a, b: a.binary(operation, b))


def _comparison(direction: str) -> Lowering:
    return _of_inputs(lambda a, b: a.compare(direction, b))


_BY_NAME: dict[str, Lowering] = {
    **{name: _unary(operation) for name, operation in _UNARY.items()},
    **{name: _rounding(operation) for name, operation in _ROUNDING.items()},
    **{name: _binary(operation) for name, operation in _BINARY.items()},
    **{name: _comparison(direction) for name, direction in _COMPARISONS.items()},
    **{name: _reduction(combiner) for name, combiner in _REDUCTIONS.items()},
    **{name: _of_inputs(compute) for name, compute in _COMPOSED.items()},
    "argmax": _first_index_of("maximum"),
    "argmin": _first_index_of("minimum"),
    "astype": lambda layer: layer.value(0).astype(layer.output.dtype),
    "broadcast_to": lambda layer: layer.value(0).broadcast_to(layer.output.shape),
    "cumsum": _cumsum,
    "matmul": _matmul,
    "take": _take,
    "tile": _tile,
}
LOWERINGS = {f"relax.{name}": lowering for name, lowering in _BY_NAME.items()}
