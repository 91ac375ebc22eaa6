"""Cuts a command stream into the source model's layers, and finds where their outputs pass.

Between two layers, Vela may store a tensor in bricks, or only ever a few rows of it. So the
firmware copies each stripe out as the NPU writes it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from microrig.compiler.ethosu.job import NPU_OPERATOR, Job
from microrig.compiler.ethosu.vela import Mark
from microrig.compiler.graph import Tensor
from microrig.compiler.tflite.reader import ModelFile, Node

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_ARITHMETIC = ("ADD", "SUB", "MUL", "MEAN", "SOFTMAX")
_ACTIVATIONS = ("RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH", "QUANTIZE")
# The units that write an operator's output in its own order. After any other, such as a copy that
# interleaves channels, the order is unknown.
_FINAL_UNITS = {
    **dict.fromkeys(_WEIGHTED, ("CONV", "DEPTHWISE")),
    **dict.fromkeys(_POOLS, ("POOL", "CONV", "DEPTHWISE")),
    **dict.fromkeys((*_ARITHMETIC, "PRELU", "MAXIMUM", "MINIMUM"), ("ELEMENTWISE",)),
    **dict.fromkeys(_ACTIVATIONS, ("POOL", "ELEMENTWISE", "CONV", "DEPTHWISE")),
}
# Operators that Vela never merges into the one before them.
_STANDALONE = {*_WEIGHTED, *_POOLS, *_ARITHMETIC}
# Operators that keep values, and may vanish, so that what follows them is merged across them.
_TRANSPARENT = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CONCATENATION", "PAD"}


class Stripe(NamedTuple):
    """After the command at `command`, its output belongs at `start` bytes into the tensor."""

    command: int
    start: int
    row_bytes: int
    pixel_bytes: int


@dataclass
class Layer:
    kind: str
    output: Tensor
    #: The layer is complete once the stream has run through this offset.
    last_command: int
    #: Empty when the output cannot be seen.
    stripes: list[Stripe] = field(default_factory=list)


def split_layers(job: Job, marks: list[Mark], model: ModelFile | None) -> list[Layer]:
    """Without Vela's record of where commands came from, the whole stream is one layer."""
    by_operator: dict[int, list[Mark]] = defaultdict(list)
    if model is not None and all(mark.offset in job.blocks for mark in marks):
        for mark in marks:
            if 0 <= mark.operator < len(model.nodes):
                by_operator[mark.operator].append(mark)
    if model is None or not by_operator:
        return [Layer(NPU_OPERATOR, replace((*job.outputs, job.scratch)[0]), job.stop_offset)]

    layers = []
    for position, own in by_operator.items():
        node = model.nodes[position]
        layer = Layer(node.name.lower(), replace(node.outputs[0]), own[-1].offset)
        in_order = job.blocks[layer.last_command].unit in _FINAL_UNITS.get(node.name, ())
        if in_order and _stays_unmerged(node.outputs[0], model.nodes):
            final = [mark.offset for mark in own if mark.operation == own[-1].operation]
            layer.stripes = _place_stripes(job, final, layer.output)
        layers.append(layer)
    layers.sort(key=lambda layer: layer.last_command)
    layers[-1].last_command = job.stop_offset
    return layers


def _stays_unmerged(tensor: Tensor, nodes: list[Node]) -> bool:
    """Whether the NPU really computes these values, and not just those of a later activation."""
    return all(
        node.name in _STANDALONE
        or (node.name in _TRANSPARENT and _stays_unmerged(node.outputs[0], nodes))
        for node in nodes
        if tensor in node.inputs
    )


def _place_stripes(job: Job, commands: list[int], tensor: Tensor) -> list[Stripe]:
    """Stripes go down the tensor, and each is cut into slices of channels.

    Gives nothing if the commands do not cover the tensor in just that way.
    """
    first = job.blocks[commands[0]]
    *_, width, depth = (1, 1, *tensor.shape)
    if len(commands) == 1:
        depth = first.depth
    element = np.dtype(tensor.dtype).itemsize
    pixel_bytes = depth * element
    row_bytes = first.width * pixel_bytes
    stripes, row, channel, height = [], 0, 0, first.height
    for command in commands:
        block = job.blocks[command]
        height = block.height if channel == 0 else height
        fits = (block.height, block.width, block.dtype) == (height, first.width, tensor.dtype)
        if not fits or channel + block.depth > depth or (row and first.width != width):
            return []
        stripes.append(Stripe(command, row * row_bytes + channel * element, row_bytes, pixel_bytes))
        channel += block.depth
        if channel == depth:
            row, channel = row + height, 0
    return stripes if not channel and row * first.width * depth == math.prod(tensor.shape) else []
