"""Describes a compiled graph for metadata.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.naming import name_interface
from microrig.compiler.request import CompileRequest
from microrig.compiler.source import Source
from microrig.project.manifest import (
    MANIFEST_VERSION,
    LayerEntry,
    Manifest,
    QuantizationEntry,
    TensorEntry,
)


def build_manifest(
    source: Source,
    request: CompileRequest,
    offsets: Mapping[Tensor, int],
    arena_bytes: int,
    details: Mapping[str, Any],
    operators: Sequence[Operator] | None = None,
) -> Manifest:
    """The layers are `operators`, by default the graph's. Each lists its outputs in `offsets`."""
    graph = source.graph
    name_interface(graph)

    def entries(tensors: Sequence[Tensor]) -> list[TensorEntry]:
        return [_tensor_entry(tensor, offsets[tensor]) for tensor in tensors]

    layers = [
        LayerEntry(
            name=operator.outputs[0].name or f"layer_{index}",
            operator=operator.kind,
            outputs=entries([tensor for tensor in operator.outputs if tensor in offsets]),
        )
        for index, operator in enumerate(graph.operators if operators is None else operators)
    ]
    return Manifest(
        version=MANIFEST_VERSION,
        name=request.name or "model",
        backend=request.backend,
        target=request.target,
        source_format=source.format,
        source_sha256=source.sha256,
        arena_bytes=arena_bytes,
        inputs=entries(graph.inputs),
        outputs=entries(graph.outputs),
        layers=layers,
        details=dict(details),
    )


def _tensor_entry(tensor: Tensor, offset: int) -> TensorEntry:
    quantization = None
    if tensor.quantization is not None:
        quantization = QuantizationEntry(
            scales=[float(scale) for scale in tensor.quantization.scales],
            zero_points=[int(point) for point in tensor.quantization.zero_points],
            axis=tensor.quantization.axis,
        )
    return TensorEntry(
        name=tensor.name,
        shape=[int(size) for size in tensor.shape],
        dtype=tensor.dtype,
        quantization=quantization,
        offset=int(offset),
        source=tensor.source,
    )
