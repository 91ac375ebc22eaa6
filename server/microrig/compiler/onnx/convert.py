"""Turns one ONNX node into values: folded, added directly, or through TVM's Relax importer.

TVM sees one node at a time, with every shape fixed. So each fault has its node, one fault does not
hide the next, and each tensor keeps its ONNX name.
"""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from tvm.relax.frontend.onnx import onnx_frontend

from microrig.compiler.onnx.direct import DIRECT
from microrig.compiler.onnx.node import Node
from microrig.compiler.relax.builder import Shape, Value
from microrig.compiler.relax.reader import FunctionReader, flatten
from microrig.compiler.support import LARGEST_TENSOR_BYTES, UnsupportedError

_IMPORTED = frozenset(onnx_frontend._get_convert_map())
#: TVM's importer looks at an operator's name alone, so other domains must be kept from it.
_DOMAINS = ("", "com.microsoft")
_RANDOM = ("Random", "Multinomial", "Bernoulli")
_WINDOWED = ("Conv", "MaxPool", "AveragePool", "LpPool")
#: Values of `mode` that TVM imports as something else.
_MISREAD_MODES = {"RoiAlign": "max", "SpaceToDepth": "CRD"}
NOT_IMPORTED = "TVM's ONNX importer does not have it"


def is_known(proto: Any) -> bool:
    if proto.op_type == "Attention":  # TVM has Microsoft's, and the standard's is another.
        return bool(proto.domain == "com.microsoft")
    return proto.domain in _DOMAINS and (proto.op_type in _IMPORTED or proto.op_type in DIRECT)


def convert(node: Node, types: Sequence[tuple[Shape, str] | None]) -> list[Value | None]:
    """A value for each output that has a name. `types` is what ONNX infers for them."""
    for shape, dtype in filter(None, types):
        if np.prod(shape, dtype=float) * np.dtype(dtype).itemsize > LARGEST_TENSOR_BYTES:
            raise UnsupportedError(f"a tensor of shape {shape} is over the limit of 2 GiB")
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        values = _convert(node, types[0][0] if types and types[0] else None)
    named = [known for name, known in zip(node.proto.output, types, strict=True) if name]
    for value, known in zip(values, named, strict=False):
        if value and known and (value.shape, value.dtype) != known:
            raise UnsupportedError(
                f"TVM imports it as {value.dtype} {value.shape}, and ONNX defines it as "
                f"{known[1]} {known[0]}"
            )
    return values


def _convert(node: Node, shape: Shape | None) -> list[Value | None]:
    kind, standard = node.proto.op_type, not node.proto.domain
    if standard and kind == "Constant" and (tensor := node.attribute("value")) is not None:
        return [node.builder.constant(numpy_helper.to_array(tensor))]
    if standard and _is_foldable(node):
        return _fold(node)
    if not is_known(node.proto):
        raise UnsupportedError(NOT_IMPORTED)
    if standard and kind in DIRECT and (value := DIRECT[kind](node, shape)):
        return [value]
    if kind in _MISREAD_MODES and node.attribute("mode") == _MISREAD_MODES[kind]:
        raise UnsupportedError(f"the mode {_MISREAD_MODES[kind]} is not supported")
    if kind in _WINDOWED:
        _spell_out_padding(node)
    return _through_relax(node)


def _is_foldable(node: Node) -> bool:
    kind = node.proto.op_type
    if kind == "DequantizeLinear" and node.value(0).dtype in ("int8", "uint8", "int32"):
        return bool(node.attribute("block_size", 0)) and _has_constant_inputs(node)
    has_body = any(attribute.HasField("g") for attribute in node.proto.attribute)
    return not (kind.startswith(_RANDOM) or has_body) and _has_constant_inputs(node)


def _has_constant_inputs(node: Node) -> bool:
    return node.constants().keys() == node.named_inputs().keys()


def _fold(node: Node) -> list[Value | None]:
    from onnx.reference import ReferenceEvaluator

    results = ReferenceEvaluator(node.as_model()).run(None, {})
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise UnsupportedError("its result is not a tensor")
    return [node.builder.constant(result) for result in results]


def _spell_out_padding(node: Node) -> None:
    """TVM pads a convolution in a step of its own, and pools with SAME_LOWER come out short."""
    mode = node.attribute("auto_pad", "NOTSET")
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        return
    sizes = np.array(node.value(0).shape[2:])
    window = np.array(node.attribute("kernel_shape") or node.value(1).shape[2:])
    strides, dilations = (np.array(node.attribute(name, 1)) for name in ("strides", "dilations"))
    total = np.maximum((sizes - 1) // strides * strides + (window - 1) * dilations + 1 - sizes, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    kept = [a for a in node.proto.attribute if a.name not in ("auto_pad", "pads", "ceil_mode")]
    pads = helper.make_attribute("pads", [*before.tolist(), *(total - before).tolist()])
    node.proto = helper.make_node(node.proto.op_type, node.proto.input, node.proto.output)
    node.proto.attribute.extend([*kept, pads])


def _through_relax(node: Node) -> list[Value | None]:
    def refuse(operator: str, place: str, reason: str) -> None:
        raise UnsupportedError(reason)

    model, values = node.as_model(), node.named_inputs()
    importer = onnx_frontend.ONNXGraphImporter({}, {}, sanitize=False)
    try:
        module = importer.from_onnx(model.graph, node.opsets[""])
    except Exception:
        # TVM would warn on stderr about the block that it has left open.
        with contextlib.suppress(Exception):
            importer.bb._end_block()
        raise
    arguments = [values[given.name] for given in model.graph.input]
    results = flatten(FunctionReader(node.builder, module, refuse).read(module["main"], arguments))
    if len(results) != len(model.graph.output) or not all(
        result is None or isinstance(result, Value) for result in results
    ):
        raise UnsupportedError("its result is not a tensor")
    return results
