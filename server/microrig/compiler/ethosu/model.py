"""Reads Vela's output: the graph, its memory plan, and how it relates to the source model."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tflite

from microrig.compiler.ethosu.job import NPU_OPERATOR
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.tflite.importer import convert
from microrig.compiler.tflite.memory_plan import PLAN_NAME
from microrig.compiler.tflite.reader import DamagedError, ModelFile, Node, read_model
from microrig.errors import CompileError

_PLAN_HEADER_WORDS = 3
# Places in the vtable of the schema's Tensor.
_SHAPE_FIELD, _SIGNATURE_FIELD = 4, 18


def is_for_npu(node: Node) -> bool:
    return node.is_custom and node.name == NPU_OPERATOR


def with_shapes(data: bytes, label: str, shapes: Mapping[str, Sequence[int]]) -> bytes:
    """Vela takes sizes from the file alone, so it gets a copy that has the chosen ones."""
    file = read_model(data)
    convert(file, label, shapes, ())
    copy = bytearray(data)
    graph = tflite.Model.GetRootAs(copy, 0).Subgraphs(0)
    for index, tensor in enumerate(file.tensors):
        entry = graph.Tensors(index)
        if entry.ShapeLength() == len(tensor.shape) > 0:
            entry.ShapeAsNumpy()[:] = tensor.shape
    return bytes(copy)


def without_signatures(data: bytes) -> bytes:
    """Points each shape signature at the shape itself.

    Regor believes the signature and tflite-micro the shape. Tools that edit models let them differ.
    """
    copy = bytearray(data)
    graph = tflite.Model.GetRootAs(data, 0).Subgraphs(0)
    for index in range(graph.TensorsLength()):
        table = graph.Tensors(index)._tab
        shape, signature = table.Offset(_SHAPE_FIELD), table.Offset(_SIGNATURE_FIELD)
        if shape and signature:
            place = table.Pos + signature
            struct.pack_into("<I", copy, place, table.Indirect(table.Pos + shape) - place)
    return bytes(copy)


def read_plan(data: bytes, file: ModelFile) -> dict[Tensor, int]:
    """The arena offsets that Vela chose. Its command streams have them built in."""
    model = tflite.Model.GetRootAs(data, 0)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() != PLAN_NAME:
            continue
        if entry.Buffer() >= model.BuffersLength():
            raise DamagedError("its memory plan is missing")
        buffer = model.Buffers(entry.Buffer())
        if buffer.DataLength() < 4 * (_PLAN_HEADER_WORDS + len(file.tensors)):
            raise DamagedError("its memory plan is too short")
        offsets = np.frombuffer(
            buffer.DataAsNumpy(), "<i4", len(file.tensors), 4 * _PLAN_HEADER_WORDS
        )
        pairs = zip(file.tensors, offsets.tolist(), strict=True)
        return {tensor: offset for tensor, offset in pairs if offset >= 0}
    return {}


def import_graph(file: ModelFile, label: str, plan: dict[Tensor, int]) -> Graph:
    for node in filter(is_for_npu, file.nodes):
        for tensor in (*node.inputs, *node.outputs):
            if tensor in file.obstacles:
                raise CompileError(
                    f"{label} has {file.obstacles[tensor]}, which microrig cannot run. "
                    "Export the model without them."
                )
    graph = convert(file, f"The part of {label} that Vela leaves to the CPU", {}, {NPU_OPERATOR})
    graph.operators = [step for each in graph.operators for step in _feed_constants(each, plan)]
    return graph


def _feed_constants(operator: Operator, plan: dict[Tensor, int]) -> list[Operator]:
    """The importer works out operators on constants, but the NPU looks for their results in RAM."""
    copies = []
    if operator.kind == NPU_OPERATOR:
        for tensor in operator.inputs[4:]:
            if tensor is not None and tensor.data is not None and tensor in plan:
                copies.append(Operator("reshape", [tensor], [replace(tensor, data=None)]))
                plan[copies[-1].outputs[0]] = plan[tensor]
    return [*copies, operator]


def restore_identities(file: ModelFile, graph: Graph, original: ModelFile, label: str) -> None:
    """Vela renumbers tensors. Callers and the reference know them as the source model has them."""
    uses = Counter(tensor.name for tensor in original.tensors)
    by_name = {tensor.name: tensor for tensor in original.tensors if uses[tensor.name] == 1}
    written = [tensor for operator in graph.operators for tensor in operator.outputs]
    for tensor in {*file.tensors, *written}:
        same = by_name.get(tensor.name) if tensor.source is not None else None
        tensor.source = same.source if same and _alike(tensor, same) else None

    interface = [*original.inputs, *dict.fromkeys(original.outputs)]
    compiled = [*graph.inputs, *graph.outputs]
    if len(compiled) != len(interface) or not all(map(_alike, compiled, interface)):
        raise CompileError(
            f"Vela has changed the inputs or outputs of {label}. Try its other core, with "
            "-O vela_core=regor or -O vela_core=legacy."
        )
    for tensor, same in zip(compiled, interface, strict=True):
        tensor.name, tensor.source = same.name, same.source


def _alike(first: Tensor, second: Tensor) -> bool:
    return (first.dtype, first.size_bytes) == (second.dtype, second.size_bytes)
