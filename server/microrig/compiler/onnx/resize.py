"""Resize, one axis at a time, as look-ups at places that are worked out here.

TVM takes the ratio of the sizes for the scale, which is wrong where the model gives another.
"""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.onnx.node import Node
from microrig.compiler.relax.builder import Shape, Value
from microrig.compiler.relax.movement import take
from microrig.compiler.relax.pointwise import along, apply
from microrig.compiler.support import UnsupportedError

Places = NDArray[np.float32]

#: The neighbours that each mode blends, counted from the one at or before the place.
_TAPS = {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}


def resize(node: Node, shape: Shape | None) -> Value:
    if shape is None:
        raise UnsupportedError("the shape of its result is not known before it runs")
    if node.attribute("antialias", 0):
        raise UnsupportedError("antialias is not supported")
    if node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("keep_aspect_ratio_policy must be 'stretch'")
    value, method = node.value(0), node.attribute("mode", "nearest")
    scales = np.array(shape, np.float32) / np.array(value.shape, np.float32)
    given = node.data(1 if node.opsets[""] < 11 else 2, "scales")
    given = np.array(node.attribute("scales", ()), np.float32) if given is None else given
    if given.size:
        scales[node.attribute("axes", slice(None))] = given
    if method != "nearest" and (method not in _TAPS or value.dtype != "float32"):
        raise UnsupportedError(f"the mode {method!r} is not supported for {value.dtype}")
    for axis in np.flatnonzero(scales != 1).tolist():
        places = _places(node, value.shape[axis], shape[axis], scales[axis])
        if method == "nearest":
            inside = np.clip(places, 0, value.shape[axis] - 1)
            value = take(node.builder, value, _nearest(node, inside, scales[axis]), axis)
        else:
            value = _blend(node, method, value, places, axis)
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
        raise UnsupportedError(f"the coordinate transformation {mode} is not supported")
    return np.asarray(by_mode[mode], np.float32)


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


def _blend(node: Node, method: str, value: Value, places: Places, axis: int) -> Value:
    builder, size = node.builder, value.shape[axis]
    neighbours = np.floor(places).astype(np.int64) + np.array(_TAPS[method])[:, None]
    inside, gap = np.clip(neighbours, 0, size - 1), np.abs(neighbours - places)
    if method == "linear":
        weights = 1 - gap
    else:
        slope = node.attribute("cubic_coeff_a", -0.75)
        near = (gap - 1) * ((slope + 2) * gap**2 - gap - 1)
        weights = np.where(gap <= 1, near, slope * (gap - 1) * (gap - 2) ** 2)
    if node.attribute("exclude_outside", 0):
        weights = weights * (inside == neighbours)
        weights /= weights.sum(axis=0)
    parts = (
        apply(
            builder,
            "multiply",
            take(builder, value, positions, axis),
            along(builder, builder.constant(shares.astype(np.float32)), axis, value.rank),
        )
        for positions, shares in zip(inside, weights, strict=True)
    )
    return functools.reduce(functools.partial(apply, builder, "add"), parts)
