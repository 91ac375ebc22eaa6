"""Writes an archive whose code is one StableHLO module. Any TPU generation can build it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from microrig.compiler.archive import write_archive
from microrig.compiler.graph import Graph, Tensor
from microrig.compiler.manifest import build_manifest
from microrig.compiler.request import CompileRequest
from microrig.compiler.source import load_source
from microrig.compiler.stablehlo import OPTIONS, PRECISIONS
from microrig.compiler.stablehlo.layer import computed_inputs
from microrig.compiler.stablehlo.module import lower_graph
from microrig.errors import UsageError
from microrig.protocol.options import resolve_options

STABLEHLO_MEMBER = "codegen/stablehlo/model.mlir"

_ALIGNMENT = 64


def compile_model(model: Any, destination: Path, request: CompileRequest) -> None:
    if request.records is not None:
        raise UsageError("Tuning records are for C boards. Leave out --records for a TPU.")
    precision = resolve_options(OPTIONS, request.options)["precision"]
    source = load_source(model, request)
    graph = source.graph
    text = lower_graph(graph, PRECISIONS[precision], str(request.name))
    offsets, arena_bytes = _place_tensors(graph)
    layer_inputs = [[offsets[tensor] for tensor in computed_inputs(op)] for op in graph.operators]
    details = {"precision": precision, "layer_inputs": layer_inputs}
    manifest = build_manifest(source, request, offsets, arena_bytes, details)
    write_archive(destination, manifest, {STABLEHLO_MEMBER: text})


def _place_tensors(graph: Graph) -> tuple[dict[Tensor, int], int]:
    """Nothing is shared: this arena is on the host, and only a run by layers touches all of it."""
    between = [tensor for operator in graph.operators for tensor in operator.outputs]
    offsets, end = {}, 0
    for tensor in dict.fromkeys([*graph.inputs, *graph.outputs, *between]):
        offsets[tensor] = end
        end += (tensor.size_bytes // _ALIGNMENT + 1) * _ALIGNMENT
    return offsets, end
