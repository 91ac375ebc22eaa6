"""Nearest and linear Resize, one axis at a time, as look-ups at places that are worked out here.

TVM takes the ratio of the sizes for the scale, which is wrong where the model gives another.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.onnx.node import Node
from microrig.compiler.relax.builder import Shape, Value
from microrig.compiler.relax.faults import Unsupported
from microrig.compiler.relax.movement import take
from microrig.compiler.relax.pointwise import along, apply

Places = NDArray[np.float32]


def resize(node: Node, shape: Shape | None) -> Value | None:
    if shape is None:
        raise Unsupported("the shape of its result is not known before it runs")
    if node.attribute("antialias", 0):
        raise Unsupported("antialias is not supported")
    if node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("keep_aspect_ratio_policy must be 'stretch'")
    value, method = node.value(0), node.attribute("mode", "nearest")
    ratios = np.array(shape, np.float32) / np.array(value.shape, np.float32)
    scales = ratios.copy()
    given = node.data(1 if node.opsets[""] < 11 else 2, "scales")
    given = np.array(node.attribute("scales", ()), np.float32) if given is None else given
    if given.size:
        scales[node.attribute("axes", slice(None))] = given
    if method != "nearest" and (method != "linear" or value.dtype != "float32"):
        if not np.allclose(scales, ratios, rtol=1e-6, atol=0):
            raise Unsupported(f"in {method} mode its scales must give whole sizes")
        return None
    for axis in np.flatnonzero(scales != 1).tolist():
        places = _places(node, value.shape[axis], shape[axis], scales[axis])
        if method == "nearest":
            value = take(node.builder, value, _nearest(node, places, scales[axis]), axis)
        else:
            value = _blend(node, value, places, axis)
    return value


def _places(node: Node, size: int, resized: int, scale: np.float32) -> Places:
    """Where in the input each element of the output lies."""
    default = "half_pixel" if node.opsets[""] >= 11 else "asymmetric"
    mode = node.attribute("coordinate_transformation_mode", default)
    steps = np.arange(resized, dtype=np.float32)
    centred = (steps + 0.5) / scale
    by_mode = {
        "asymmetric": steps / scale,
        "align_corners": steps * (size - 1) / max(resized - 1, 1),
        "half_pixel": centred - 0.5,
        "half_pixel_symmetric": centred - 0.5 + (size - resized / scale) / 2,
        "pytorch_half_pixel": (centred - 0.5) * (resized > 1),
        "tf_half_pixel_for_nn": centred,
    }
    if mode not in by_mode:
        raise Unsupported(f"the coordinate transformation {mode} is not supported")
    return np.asarray(np.clip(by_mode[mode], 0, size - 1), np.float32)


def _nearest(node: Node, places: Places, scale: np.float32) -> NDArray[np.int64]:
    rounding = node.attribute("nearest_mode", "round_prefer_floor")
    if node.opsets[""] < 11:
        rounding = "floor" if scale >= 1 else "ceil"
    by_rounding = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
    }
    return np.asarray(by_rounding[rounding], np.int64)


def _blend(node: Node, value: Value, places: Places, axis: int) -> Value:
    builder, share = node.builder, places - np.floor(places)
    parts = [
        apply(
            builder,
            "multiply",
            take(builder, value, neighbours.astype(np.int64), axis),
            along(builder, builder.constant(weights), axis, value.rank),
        )
        for neighbours, weights in ((np.floor(places), 1 - share), (np.ceil(places), share))
    ]
    return apply(builder, "add", *parts)
