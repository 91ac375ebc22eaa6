"""Plans the arena: inputs, outputs, all tensors between them, and each kernel's scratch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microrig.compiler.c.packing import Block, align, pack
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.kernel import Kernel

ARENA_ALIGNMENT = 16
_WORD = 4


@dataclass
class Plan:
    arena_bytes: int
    offsets: dict[Tensor, int]
    #: By layer, for the layers that have scratch.
    scratch_offsets: dict[int, int]


def computed_inputs(operator: Operator) -> list[Tensor]:
    return [tensor for tensor in operator.inputs if tensor is not None and tensor.data is None]


def is_alias(operator: Operator) -> bool:
    """Whether the output is the input's bytes under another shape, so that no code is needed."""
    if operator.function is not None or len(computed_inputs(operator)) != 1:
        return False
    source = computed_inputs(operator)[0]
    if operator.kind == "transpose":
        moved = [axis for axis in operator.attributes["permutation"] if source.shape[axis] > 1]
        return moved == sorted(moved)
    return operator.kind == "reshape"


def plan_memory(graph: Graph, kernels: Sequence[Kernel | None]) -> Plan:
    """`kernels` has an entry for each operator, which is None for an alias."""
    blocks: dict[Tensor, Block] = {}
    scratch: dict[int, Block] = {}

    def use(tensor: Tensor, step: int, alignment: int = _WORD) -> None:
        block = blocks.setdefault(tensor, Block(tensor.size_bytes, _WORD, step, step))
        block.last = step
        block.alignment = max(block.alignment, alignment, np.dtype(tensor.dtype).itemsize)

    for tensor in graph.inputs:
        use(tensor, -1)
    layers = list(enumerate(zip(graph.operators, kernels, strict=True)))
    for step, (operator, kernel) in layers:
        if kernel is None:
            blocks[operator.outputs[0]] = blocks[computed_inputs(operator)[0]]
        for tensor in (*computed_inputs(operator), *operator.outputs):
            use(tensor, step, kernel.alignment if kernel else _WORD)
        if kernel is not None and kernel.scratch_bytes:
            scratch[step] = Block(kernel.scratch_bytes, kernel.alignment, step, step)
    for tensor in graph.outputs:
        use(tensor, len(layers))
    for step, (operator, kernel) in layers:
        sources = [blocks[tensor] for tensor in computed_inputs(operator)]
        lead = kernel.output_lead_bytes if kernel else None
        if (
            lead is not None
            and sources
            and sources[0].last == step
            and sources[0] not in sources[1:]
        ):
            blocks[operator.outputs[0]].leads[sources[0]] = lead

    distinct = list(dict.fromkeys([*blocks.values(), *scratch.values()]))
    offsets = dict(zip(distinct, pack(distinct), strict=True))
    return Plan(
        align(max(offset + block.size for block, offset in offsets.items()), _WORD),
        {tensor: offsets[block] for tensor, block in blocks.items()},
        {step: offsets[block] for step, block in scratch.items()},
    )
