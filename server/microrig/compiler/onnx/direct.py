"""Nodes that go straight into the graph.

TVM's importer writes most of these as opaque TIR, which could be neither fused nor kept in int8.
A converter returns None for a form that it leaves to TVM.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from microrig.compiler.onnx.node import Node
from microrig.compiler.onnx.resize import resize
from microrig.compiler.relax.builder import Shape, Value
from microrig.compiler.relax.movement import concatenate, pad, reshape, select, take
from microrig.compiler.relax.pointwise import activate, apply, cast, clamp
from microrig.compiler.relax.statistics import reduce
from microrig.compiler.support import UnsupportedError

#: Takes the node and the shape of its output, if ONNX can infer that.
Direct = Callable[[Node, Shape | None], Value | None]


def _shape(node: Node, _: Shape | None) -> Value:
    sizes = node.value(0).shape[node.attribute("start", 0) : node.attribute("end")]
    return node.builder.constant(np.array(sizes, np.int64))


def _size(node: Node, _: Shape | None) -> Value:
    return node.builder.constant(np.int64(math.prod(node.value(0).shape)))


def _reshape(node: Node, shape: Shape | None) -> Value:
    if shape is None:
        raise UnsupportedError("the shape of its result is not known before it runs")
    if math.prod(shape) != math.prod(node.value(0).shape):
        raise UnsupportedError(f"it cannot turn the shape {node.value(0).shape} into {shape}")
    return reshape(node.builder, node.value(0), shape)


def _clip(node: Node, _: Shape | None) -> Value | None:
    if not all(bound is None or bound.is_constant for bound in node.inputs[1:]):
        return None
    bounds = []
    for index, name, unbounded in ((1, "min", -math.inf), (2, "max", math.inf)):
        data = node.data(index, name)
        bound = node.attribute(name, unbounded) if data is None else data.item()
        bounds.append(unbounded if math.isnan(bound) else bound)
    return clamp(node.builder, node.value(0), *bounds)


def _hard_swish(node: Node, _: Shape | None) -> Value | None:
    value = node.value(0)
    return activate(node.builder, "hard_swish", value) if value.dtype == "float32" else None


def _pairwise(name: str, node: Node, _: Shape | None) -> Value:
    values = [node.value(index) for index in range(len(node.inputs))]
    return functools.reduce(functools.partial(apply, node.builder, name), values)


def _gather(node: Node, _: Shape | None) -> Value | None:
    if not node.value(1).is_constant:
        return None
    positions = node.builder.data(node.value(1), "indices")
    return take(node.builder, node.value(0), positions, node.attribute("axis", 0))


def _scatter(node: Node, _: Shape | None) -> Value:
    """Exporters write an assignment to a slice so. Each element is looked up, old or new."""
    builder, value, updates = node.builder, node.value(0), node.value(2)
    if node.attribute("reduction", "none") != "none":
        raise UnsupportedError("a reduction is not supported")
    indices = builder.data(node.value(1), "indices")
    old, new = math.prod(value.shape), math.prod(updates.shape)
    positions = np.arange(old).reshape(value.shape)
    positions[tuple(np.moveaxis(indices, -1, 0))] = old + np.arange(new).reshape(updates.shape)
    both = [reshape(builder, value, (old,)), reshape(builder, updates, (new,))]
    return take(builder, concatenate(builder, both, 0), positions, 0)


def _pad(node: Node, _: Shape | None) -> Value:
    value = node.value(0)
    amounts, fill, axes = node.data(1, "pads"), node.data(2, "value"), node.data(3, "axes")
    flat = node.attribute("pads") if amounts is None else amounts.tolist()
    widths = [(0, 0)] * value.rank
    for index, axis in enumerate(range(value.rank) if axes is None else axes):
        widths[axis] = (flat[index], flat[index + len(flat) // 2])
    mode = node.attribute("mode", "constant")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise UnsupportedError(f"there is no mode {mode!r}")
    constant = node.attribute("value", 0) if fill is None else fill.item()
    return pad(node.builder, value, widths, mode, constant)


def _dropout(node: Node, _: Shape | None) -> Value:
    if node.data(2, "training mode"):
        raise UnsupportedError("it is in training mode")
    return node.value(0)


def _power(node: Node, _: Shape | None) -> Value | None:
    base, exponent = node.value(0), node.value(1)
    if exponent.is_constant and exponent.shape == () and node.data(1, "exponent") == 2:
        return apply(node.builder, "multiply", base, base)
    if not base.dtype.startswith("float"):
        raise UnsupportedError("its base must be a float")
    return apply(node.builder, "power", base, cast(node.builder, exponent, base.dtype))


def _is_infinite(node: Node, _: Shape | None) -> Value | None:
    """TVM ignores the choice of sign."""
    signs = [node.attribute(f"detect_{name}", 1) for name in ("negative", "positive")]
    if all(signs):
        return None
    wanted = -math.inf if signs[0] else math.inf if signs[1] else math.nan
    return apply(node.builder, "equal", node.value(0), wanted)


def _normalize(node: Node, _: Shape | None) -> Value:
    builder, value, axes = node.builder, node.value(0), [node.attribute("axis", -1)]
    if node.attribute("p", 2) == 1:
        norm = reduce(builder, "sum", apply(builder, "abs", value), axes)
    else:
        squares = apply(builder, "multiply", value, value)
        norm = apply(builder, "sqrt", reduce(builder, "sum", squares, axes))
    # A vector of zeros stays as it is.
    least = float(np.finfo(value.dtype).tiny)
    return apply(builder, "divide", value, apply(builder, "maximum", norm, least))


def _slice(node: Node, _: Shape | None) -> Value:
    starts, ends, axes, steps = (
        node.attribute(name) if (data := node.data(index, name)) is None else data.tolist()
        for index, name in enumerate(("starts", "ends", "axes", "steps"), start=1)
    )
    value, count = node.value(0), len(starts)
    ranges = {}
    for start, end, axis, step in zip(
        starts, ends, axes or range(count), steps or [1] * count, strict=True
    ):
        size = value.shape[axis]
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        ranges[axis] = range(size)[max(start, -size) : end : step]
    return select(node.builder, value, ranges)


DIRECT: dict[str, Direct] = {
    "Shape": _shape,
    "Size": _size,
    "Identity": lambda node, _: node.value(0),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Clip": _clip,
    "Dropout": _dropout,
    "Pow": _power,
    "IsInf": _is_infinite,
    "LpNormalization": _normalize,
    "HardSwish": _hard_swish,
    "Sum": functools.partial(_pairwise, "add"),
    "Max": functools.partial(_pairwise, "maximum"),
    "Min": functools.partial(_pairwise, "minimum"),
    "Gather": _gather,
    "ScatterND": _scatter,
    "Pad": _pad,
    "Slice": _slice,
    "Resize": resize,
    "Upsample": resize,
}
