"""Operators whose every output depends on the inputs at the same position."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tvm import te, tirx

from microrig.compiler import quantization
from microrig.compiler.c.lowering.operands import Expression, Operands, compute, helper, rescale

Rule = Callable[..., Expression]


def _merged_shapes(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Joins neighbouring axes that broadcast alike. The last shape is the output's."""
    rank = len(shapes[-1])
    merged: list[list[int]] = []
    for sizes in zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True):
        if merged and [size == 1 for size in sizes] == [size == 1 for size in merged[-1]]:
            merged[-1] = [old * new for old, new in zip(merged[-1], sizes, strict=True)]
        elif sizes[-1] > 1:
            merged.append(list(sizes))
    return [[sizes[index] for sizes in merged] or [1] for index in range(len(shapes))]


def _map(make_rule: Callable[[Operands], Rule], operands: Operands) -> Expression:
    tensors = [operands.tensor(index) for index in range(len(operands.operator.inputs))]
    *shapes, shape = _merged_shapes([tensor.shape for tensor in (*tensors, operands.output)])
    sources = [operands.input(index, "ab"[index], sizes) for index, sizes in enumerate(shapes)]
    rule = make_rule(operands)

    def element(*at: Expression) -> Expression:
        return rule(
            *(
                source[tuple(0 if size == 1 else i for i, size in zip(at, sizes, strict=True))]
                for source, sizes in zip(sources, shapes, strict=True)
            )
        )

    first, output = next((t for t in tensors if t.data is None), None), operands.output
    if first is not None and math.prod(first.shape) == math.prod(output.shape):
        # C lets only bytes share memory with another type.
        widths = np.dtype(first.dtype).itemsize, np.dtype(output.dtype).itemsize
        if first.dtype == output.dtype or 1 in widths:
            operands.output_lead_bytes = max(output.size_bytes - first.size_bytes, 0)
    return compute(shape, element)


def _add(combine: Rule, operands: Operands) -> Rule:
    """For the operators that first bring both inputs to one scale."""
    if not operands.quantized:
        return lambda a, b: operands.clamped(combine(a, b))
    parameters = quantization.add_parameters(operands.operator)

    def rule(a: Expression, b: Expression) -> Expression:
        first = rescale(operands.centred(0, a) * 2**parameters.left_shift, *parameters.first)
        second = rescale(operands.centred(1, b) * 2**parameters.left_shift, *parameters.second)
        return operands.stored(rescale(combine(first, second), *parameters.output))

    return rule


def _mul(operands: Operands) -> Rule:
    if not operands.quantized:
        return lambda a, b: operands.clamped(a * b)
    multiplier = quantization.mul_multiplier(operands.operator)
    return lambda a, b: operands.stored(
        rescale(operands.centred(0, a) * operands.centred(1, b), *multiplier)
    )


def _prelu(operands: Operands) -> Rule:
    if not operands.quantized:
        return lambda x, alpha: tirx.Select(x >= operands.real(0), x, x * alpha)
    upper, lower = quantization.prelu_multipliers(operands.operator)

    def rule(stored: Expression, alpha: Expression) -> Expression:
        x = operands.centred(0, stored)
        product = x * operands.centred(1, alpha)
        return operands.stored(tirx.Select(x >= 0, rescale(x, *upper), rescale(product, *lower)))

    return rule


def _look_up(operands: Operands) -> Rule:
    values = quantization.lookup_table(operands.operator)
    least, greatest = quantization.stored_range(operands.tensor(0))
    low, high, dtype = int(values.min()), int(values.max()), operands.output.dtype
    if np.array_equal(values, np.clip(np.arange(least, greatest + 1), low, high)):
        return lambda x: te.min(te.max(x.astype("int32"), low), high).astype(dtype)
    table = operands.table("table", values)
    return lambda x: table[x.astype("int32") - least]


def _activation(operands: Operands) -> Rule:
    if operands.quantized:
        return _look_up(operands)
    zero, one, three, six = map(operands.real, (0, 1, 3, 6))
    alpha = operands.real(operands.attributes.get("alpha", 0))
    rules: dict[str, Rule] = {
        "abs": te.abs,
        "elu": lambda x: te.if_then_else(x < zero, te.exp(x) - one, x),
        "exp": te.exp,
        "hard_swish": lambda x: x * te.min(six, te.max(zero, x + three)) / six,
        "leaky_relu": lambda x: tirx.Select(x > zero, x, x * alpha),
        "log": te.log,
        "logistic": lambda x: one / (one + te.exp(zero - x)),
        "relu": operands.clamped,
        "rsqrt": lambda x: one / te.sqrt(x),
        "sqrt": te.sqrt,
        "tanh": te.tanh,
    }
    return rules[operands.operator.kind]


def _quantize(operands: Operands) -> Rule:
    dtype = operands.tensor(0).dtype
    if dtype == "float32":
        scale = tirx.const(quantization.scale_of(operands.output), "float32")
        return lambda x: operands.stored(helper("round_to_short", x / scale))
    if dtype in ("int8", "uint8"):
        return _look_up(operands)
    multiplier = quantization.requantize_multiplier(operands.operator)
    return lambda x: operands.stored(rescale(operands.centred(0, x), *multiplier))


def _dequantize(operands: Operands) -> Rule:
    scale = operands.real(quantization.scale_of(operands.tensor(0)))
    return lambda x: operands.centred(0, x).astype("float32") * scale


def _cast(operands: Operands) -> Rule:
    dtype = operands.output.dtype
    if operands.tensor(0).dtype != "float32" or dtype == "float32":
        return lambda x: x.astype(dtype)
    # C leaves a float that does not fit undefined. These are the outermost that fit.
    least, greatest = quantization.stored_range(operands.output)
    below_end = np.nextafter(np.float32(greatest + 1), np.float32(0))
    low, high = (tirx.const(float(bound), "float32") for bound in (least, below_end))
    return lambda x: te.min(te.max(x, low), high).astype(dtype)


_RULES: dict[str, Callable[[Operands], Rule]] = {
    "add": partial(_add, lambda a, b: a + b),
    "cast": _cast,
    "dequantize": _dequantize,
    "div": lambda operands: lambda a, b: operands.clamped(a / b),
    "maximum": lambda operands: te.max,
    "minimum": lambda operands: te.min,
    "mul": _mul,
    "prelu": _prelu,
    "quantize": _quantize,
    "squared_difference": partial(_add, lambda a, b: (a - b) * (a - b)),
    "sub": partial(_add, lambda a, b: a - b),
    **dict.fromkeys(("abs", "elu", "exp", "log", "rsqrt", "sqrt"), _activation),
    **dict.fromkeys(("hard_swish", "leaky_relu", "logistic", "relu", "tanh"), _activation),
}
DEFINITIONS = {kind: partial(_map, make_rule) for kind, make_rule in _RULES.items()}
