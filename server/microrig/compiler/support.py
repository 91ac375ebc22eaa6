"""Which types and quantizations each kind of operator supports, and how a model is refused."""

from __future__ import annotations

import math
from collections.abc import Iterable

from microrig.compiler.graph import Operator, Tensor
from microrig.errors import CompileError

MOVING_KINDS = frozenset({"concatenate", "pad", "reshape", "strided_slice", "take", "transpose"})
WEIGHTED_KINDS = frozenset({"conv2d", "depthwise_conv2d", "fully_connected", "transpose_conv2d"})
LARGEST_TENSOR_BYTES = 2**31 - 1

_FLOAT_KINDS = frozenset({"div", "exp", "log", "sqrt"})
_INDEX_KINDS = frozenset({"arg_max", "arg_min"})
_QUANTIZED_TYPES = ("int8", "uint8", "int16")
_SUPPORTED_TYPES = {
    **dict.fromkeys(_FLOAT_KINDS, "float32"),
    "cast": "float32, uint8 and the signed integers",
    "gather": "int32 or int64 indices",
    "quantize": "float32, int8, uint8 or int16, to one of those integers",
}
#: Within these, every multiplier that three scales can give is a finite float32.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-15, 1e10
_FIXED_OUTPUTS = {
    ("logistic", "int8"): (256, -128),
    ("softmax", "int8"): (256, -128),
    ("softmax", "int16"): (65536, -32768),
    ("tanh", "int8"): (128, 0),
}


class UnsupportedError(Exception):
    """The operator is valid, and the compiler has no form for it."""


def refusal(model: str, faults: Iterable[tuple[str, int, str]]) -> CompileError:
    """One error for all of (operator's name, its position in the model, the reason)."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, position, reason in faults:
        groups.setdefault((name, reason), []).append(str(position))
    lines = [
        f"  {name} (operator{'s' * (len(places) > 1)} {', '.join(dict.fromkeys(places))}): {reason}"
        for (name, reason), places in groups.items()
    ]
    return CompileError(
        "\n".join([f"{model} has operators that microrig cannot compile:", *lines])
        + "\nExport the model without them. docs/compiler.md lists what is supported."
    )


def unsupported_reason(operator: Operator) -> str | None:
    """Why no back end can run this operator from graph.py's table, or None if they can."""
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor is not None]
    if any(0 in tensor.shape for tensor in tensors):
        return "empty tensors"
    if any(tensor.size_bytes > LARGEST_TENSOR_BYTES for tensor in tensors):
        return "a tensor of 2 GiB or more"
    if not _types_are_supported(operator, tensors):
        return _type_reason(operator.kind, [tensor.dtype for tensor in tensors])
    if operator.kind == "concatenate":
        differ = len({tensor.quantization for tensor in tensors}) > 1
        return "inputs that are quantized differently" if differ else None
    if operator.kind in MOVING_KINDS | _INDEX_KINDS | {"cast", "gather"}:
        return None
    return _quantization_reason(operator, [t for t in tensors if t.dtype in _QUANTIZED_TYPES])


def quantized_alike(first: Tensor | None, second: Tensor) -> bool:
    assert first is not None
    a, b = first.quantization, second.quantization
    if a is None or b is None:
        return a is b
    return abs(a.scale - b.scale) <= 1e-6 and a.zero_point == b.zero_point


def _types_are_supported(operator: Operator, tensors: list[Tensor]) -> bool:
    kind, types = operator.kind, [tensor.dtype for tensor in tensors]
    if kind in MOVING_KINDS:
        return len(set(types)) == 1 and types[0] != "float16"
    if kind == "gather":
        return types[0] == types[2] != "float16" and types[1] in ("int32", "int64")
    if kind == "cast":
        return set(types) <= {"float32", "int32", "int64", *_QUANTIZED_TYPES}
    if kind in _FLOAT_KINDS:
        return set(types) == {"float32"}
    if kind in _INDEX_KINDS:
        return types[0] in ("float32", *_QUANTIZED_TYPES) and types[1] in ("int32", "int64")
    if kind == "quantize":
        return types[0] in ("float32", *_QUANTIZED_TYPES) and types[1] in _QUANTIZED_TYPES
    if kind == "dequantize":
        return types[0] in _QUANTIZED_TYPES and types[1] == "float32"
    if kind == "softmax" and types == ["int8", "int16"]:
        return True
    if kind in WEIGHTED_KINDS and len(types) == 4 and types[0] == "int8":
        return types == ["int8", "int8", "int32", "int8"]
    return set(types) in ({"float32"}, {"int8"})


def _type_reason(kind: str, types: list[str]) -> str:
    if kind in WEIGHTED_KINDS and types[:2] == ["float32", "int8"]:
        return "int8 weights with float32 activations (quantize the whole model, or none of it)"
    supported = _SUPPORTED_TYPES.get(kind, "float32, or int8 throughout")
    return f"{', '.join(types[:-1])} to {types[-1]} (it supports {supported})"


def _quantization_reason(operator: Operator, tensors: list[Tensor]) -> str | None:
    weights = operator.inputs[1] if operator.kind in WEIGHTED_KINDS else None
    for tensor in tensors:
        quantization = tensor.quantization
        if quantization is None:
            return f"{tensor.dtype} tensors that have no scale"
        smallest = 0 if tensor is weights else _SMALLEST_SCALE
        if not all(smallest <= scale <= _LARGEST_SCALE for scale in quantization.scales):
            return f"a scale outside {_SMALLEST_SCALE:g} to {_LARGEST_SCALE:g}"
        channel_axis = 3 if operator.kind == "depthwise_conv2d" else 0
        if len(quantization.scales) > 1 and (
            tensor is not weights
            or tensor is operator.inputs[0]
            or quantization.axis != channel_axis
        ):
            return "several scales, other than one for each output channel of the weights"
        is_matrix_product = operator.kind == "fully_connected" and tensor.data is None
        if tensor is weights and any(quantization.zero_points) and not is_matrix_product:
            return "weights whose zero point is not 0"
    return _output_reason(operator) if tensors else None


def _output_reason(operator: Operator) -> str | None:
    output = operator.outputs[0]
    if output.quantization is None:
        return None
    if operator.kind in ("average_pool2d", "max_pool2d") and not quantized_alike(
        operator.inputs[0], output
    ):
        return "an output that is quantized differently from its input"
    if (operator.kind, output.dtype) in _FIXED_OUTPUTS:
        steps, zero_point = _FIXED_OUTPUTS[operator.kind, output.dtype]
        close = math.isclose(output.quantization.scale * steps, 1, rel_tol=0.01)
        if not close or output.quantization.zero_point != zero_point:
            return f"an output quantized other than with scale 1/{steps}, zero point {zero_point}"
    if _largest_gain(operator) / output.quantization.scale >= 2**29:
        return "an output scale that is too fine for its inputs"
    return None


def _largest_gain(operator: Operator) -> float:
    """The most that one step of the integer arithmetic can be worth, as a real number."""
    scales = [
        max(tensor.quantization.scales)
        for tensor in operator.inputs[:2]
        if tensor is not None and tensor.quantization is not None
    ]
    if operator.kind in (*WEIGHTED_KINDS, "mul"):
        return math.prod(scales)
    if operator.kind == "squared_difference":
        return (max(scales) / 64) ** 2
    if operator.kind == "rsqrt":
        return 2**-20 / math.sqrt(scales[0])
    if operator.kind == "prelu":
        return max(scales[0], math.prod(scales))
    slope: float = max(abs(operator.attributes.get("alpha", 1)), 1)
    return max(scales, default=0) * slope
