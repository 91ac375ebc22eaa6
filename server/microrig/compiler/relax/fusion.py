"""Joins the steps that Relax keeps apart: bias, scale, clamp, and the integer form of a layer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.graph import Graph, Operator, Quantization, Tensor
from microrig.compiler.relax.builder import NO_CLAMP, GraphBuilder, is_per_axis
from microrig.compiler.support import unsupported_reason

#: The layers with weights, and the axis of the weights that counts output channels.
_FILTER_AXIS = {"conv2d": 0, "depthwise_conv2d": 3, "transpose_conv2d": 0, "fully_connected": 0}
_ANY_SCALE = {"add", "sub", "mul", "mean", "relu", "leaky_relu", "prelu", "hard_swish"}
_SAME_SCALE = {"average_pool2d", "maximum", "minimum"}
#: The integer forms of these are defined for one output range alone.
_FIXED = {
    "softmax": Quantization((1 / 256,), (-128,)),
    "logistic": Quantization((1 / 256,), (-128,)),
    "tanh": Quantization((1 / 128,), (0,)),
}


def fuse(graph: Graph, builder: GraphBuilder) -> Graph:
    _drop_unused(graph)
    fuser = _Fuser(graph, builder)
    graph.operators = fuser.run()
    _drop_unused(graph)
    return graph


def _drop_unused(graph: Graph) -> None:
    needed: set[Tensor | None] = set(graph.outputs)
    kept = []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    graph.operators = kept[::-1]


class _Fuser:
    def __init__(self, graph: Graph, builder: GraphBuilder) -> None:
        self._graph = graph
        self._builder = builder
        self._absorbed: set[Operator] = set()
        self._readers: dict[Tensor | None, list[Operator]] = defaultdict(list)
        for operator in graph.operators:
            for tensor in operator.inputs:
                self._readers[tensor].append(operator)

    def run(self) -> list[Operator]:
        operators: list[Operator] = []
        for operator in self._graph.operators:
            if operator in self._absorbed:
                continue
            while operator.function is None and (chain := self._chain(operator)):
                follower = chain.pop()
                if follower.kind == "quantize":
                    if not self._make_integer(operator, follower.outputs[0], operators):
                        break
                elif not (
                    self._take_clamp(operator, follower) or self._take_vector(chain, follower)
                ):
                    break
                self._absorb(chain, follower)
            operators.append(operator)
        return operators

    def _chain(self, operator: Operator) -> list[Operator]:
        """The operator, any that only move its float result, and the one that then reads it."""
        chain = [operator]
        while len(chain) == 1 or chain[-1].kind in ("reshape", "transpose"):
            output = chain[-1].outputs[0]
            readers = self._readers[output]
            if output.dtype != "float32" or len(readers) != 1 or output in self._graph.outputs:
                return []
            chain.append(readers[0])
        return chain

    def _absorb(self, chain: list[Operator], follower: Operator) -> None:
        result = follower.outputs[0]
        for step in chain[:-1]:
            between = step.outputs[0]
            between.dtype, between.quantization = result.dtype, result.quantization
            between.source = None
        chain[-1].outputs = [result]
        self._absorbed.add(follower)

    @staticmethod
    def _take_clamp(operator: Operator, follower: Operator) -> bool:
        if follower.kind != "relu" or operator.attributes.get("activation") != NO_CLAMP:
            return False
        operator.attributes["activation"] = follower.attributes["activation"]
        return True

    def _take_vector(self, chain: list[Operator], follower: Operator) -> bool:
        """Takes in a constant that is added to, or multiplies, each output channel."""
        layer = chain[0]
        if layer.kind not in _FILTER_AXIS or layer.attributes["activation"] != NO_CLAMP:
            return False
        vector = _channel_vector(chain, follower)
        _, weights, bias = layer.inputs
        assert weights is not None and weights.data is not None
        if vector is None or (follower.kind == "mul" and weights in self._builder.integers):
            return False
        offsets = None if bias is None else bias.data
        if follower.kind == "add":
            offsets = vector if offsets is None else offsets + vector
        else:
            axes = range(len(weights.shape))
            spread = vector.reshape([-1 if a == _FILTER_AXIS[layer.kind] else 1 for a in axes])
            layer.inputs[1] = self._builder.constant(weights.data * spread).tensor
            offsets = None if offsets is None else offsets * vector
        layer.inputs[2] = None if offsets is None else self._builder.constant(offsets).tensor
        return True

    def _make_integer(self, operator: Operator, result: Tensor, before: list[Operator]) -> bool:
        """Turns dequantize, operator, quantize into the operator on int8, if it has such a form."""
        weighted = operator.kind in _FILTER_AXIS
        operands = operator.inputs[:2] if weighted else operator.inputs
        found = [self._builder.integers.get(tensor) for tensor in operands if tensor]
        integers = [tensor for tensor in found if tensor and tensor.dtype == "int8"]
        if result.dtype != "int8" or len(integers) != len(operands):
            return False
        inputs: list[Tensor | None] = list(integers)
        if weighted:
            inputs.append(self._integer_bias(operator.inputs[2], *integers))
        elif operator.kind == "concatenate" and not any(map(is_per_axis, integers)):
            inputs = [self._requantized(tensor, result, before) for tensor in integers]
        elif operator.kind in _SAME_SCALE:
            if any(tensor.quantization != result.quantization for tensor in integers):
                return False
        elif operator.kind not in _ANY_SCALE and result.quantization != _FIXED.get(operator.kind):
            return False
        if unsupported_reason(replace(operator, inputs=inputs, outputs=[result])):
            return False
        operator.inputs = inputs
        return True

    def _integer_bias(self, bias: Tensor | None, image: Tensor, weights: Tensor) -> Tensor | None:
        """Stays float where int32 cannot hold it, and then so does the layer."""
        assert image.quantization is not None and weights.quantization is not None
        scales = np.float32(image.quantization.scale) * np.array(weights.quantization.scales, "f4")
        if bias is None or bias.data is None or len(scales) not in (1, bias.data.size):
            return bias
        with np.errstate(all="ignore"):
            steps = np.rint(bias.data.astype(np.float64) / scales)
        if not np.all(np.abs(steps) < 2**30):
            return bias
        meaning = Quantization(tuple(scales.tolist()), (0,) * len(scales))
        return self._builder.constant(steps.astype(np.int32), meaning).tensor

    def _requantized(self, tensor: Tensor, like: Tensor, before: list[Operator]) -> Tensor:
        if tensor.quantization == like.quantization:
            return tensor
        output = self._builder.tensor(tensor.shape, "int8", like.quantization)
        before.append(Operator("quantize", [tensor], [output]))
        return output


def _channel_vector(chain: list[Operator], follower: Operator) -> NDArray[Any] | None:
    channels = chain[0].outputs[0].shape[-1]
    computed = chain[-1].outputs[0]
    if follower.kind not in ("add", "mul") or any(step.kind == "transpose" for step in chain):
        return None
    if follower.outputs[0].shape != computed.shape or computed.shape[-1:] != (channels,):
        return None
    other = next(tensor for tensor in follower.inputs if tensor is not computed)
    if other is None or other.data is None or other.data.size != other.shape[-1]:
        return None
    vector = np.broadcast_to(other.data.reshape(-1), (channels,))
    return vector if np.all(np.isfinite(vector)) else None
