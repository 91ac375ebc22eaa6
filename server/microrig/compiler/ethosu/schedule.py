"""Lays the CPU's operators and the NPU's layers out as one list of steps, in one arena.

The arena starts with Vela's own plan. Above it lie the NPU's fast memory, what the CPU's kernels
need besides, and last the copies of layers, which only exist to be looked at.
"""

from __future__ import annotations

from dataclasses import dataclass

from microrig.compiler.c.packing import Block, align, pack
from microrig.compiler.c.planner import ARENA_ALIGNMENT, Plan, computed_inputs
from microrig.compiler.ethosu.job import Job
from microrig.compiler.ethosu.layers import Layer
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.kernel import Kernel
from microrig.compiler.tflite.reader import DamagedError


@dataclass
class CpuStep:
    operator: Operator
    kernel: Kernel


@dataclass
class NpuStep:
    job: Job
    #: All of the job's layers, and which one this is.
    layers: list[Layer]
    index: int

    @property
    def layer(self) -> Layer:
        return self.layers[self.index]

    @property
    def operator(self) -> Operator:
        """The layer as the manifest lists it. The job's outputs are there when it ends."""
        outputs = [self.layer.output]
        if self.index == len(self.layers) - 1:
            copied = {layer.output.source for layer in self.layers if layer.stripes}
            outputs += [tensor for tensor in self.job.outputs if tensor.source not in copied]
        return Operator(self.layer.kind, [], outputs)


Step = CpuStep | NpuStep


@dataclass
class Layout:
    plan: Plan
    fast_offset: int
    #: The arena without the copies of layers.
    ram_bytes: int


def lay_out(graph: Graph, steps: list[Step], vela_plan: dict[Tensor, int]) -> Layout:
    jobs = [step.job for step in steps if isinstance(step, NpuStep) and step.index == 0]
    shared = [tensor for job in jobs for tensor in (job.scratch, *job.inputs, *job.outputs)]
    if any(tensor not in vela_plan for tensor in shared if tensor.data is None):
        raise DamagedError("its memory plan leaves out a tensor of the NPU")
    blocks = _lifetimes(graph, steps)
    offsets = {tensor: vela_plan[tensor] for tensor in (*shared, *blocks) if tensor in vela_plan}
    if any(offset % ARENA_ALIGNMENT for offset in offsets.values()):
        raise DamagedError(f"its memory plan is not aligned to {ARENA_ALIGNMENT} bytes")
    ends = (offset + tensor.size_bytes for tensor, offset in offsets.items())
    fast_offset = align(max(ends, default=0), ARENA_ALIGNMENT)
    end = fast_offset + max((job.fast_bytes for job in jobs), default=0)

    unplanned = {tensor: block for tensor, block in blocks.items() if tensor not in offsets}
    scratch = {
        index: Block(step.kernel.scratch_bytes, ARENA_ALIGNMENT, index, index)
        for index, step in enumerate(steps)
        if isinstance(step, CpuStep) and step.kernel.scratch_bytes
    }
    places, ram_bytes = _stack([*unplanned.values(), *scratch.values()], end)
    copies = _copies(steps)
    copy_places, arena_bytes = _stack(list(copies.values()), ram_bytes)
    offsets.update({tensor: places[block] for tensor, block in unplanned.items()})
    offsets.update({tensor: copy_places[block] for tensor, block in copies.items()})
    scratch_offsets = {index: places[block] for index, block in scratch.items()}
    return Layout(Plan(arena_bytes, offsets, scratch_offsets), fast_offset, ram_bytes)


def _lifetimes(graph: Graph, steps: list[Step]) -> dict[Tensor, Block]:
    """Of the tensors that the caller or the CPU touches."""
    uses = [(-1, graph.inputs)]
    for index, step in enumerate(steps):
        if isinstance(step, CpuStep):
            uses.append((index, [*computed_inputs(step.operator), *step.operator.outputs]))
    blocks: dict[Tensor, Block] = {}
    for index, tensors in (*uses, (len(steps), graph.outputs)):
        for tensor in tensors:
            block = blocks.setdefault(
                tensor, Block(tensor.size_bytes, ARENA_ALIGNMENT, index, index)
            )
            block.last = index
    return blocks


def _copies(steps: list[Step]) -> dict[Tensor, Block]:
    """A copy lives from the step in which its first stripe passes, which a cascade makes early."""
    copies = {}
    for index, step in enumerate(steps):
        if isinstance(step, NpuStep) and step.layer.stripes:
            first_command = step.layer.stripes[0].command
            early = sum(each.last_command >= first_command for each in step.layers[: step.index])
            output = step.layer.output
            copies[output] = Block(output.size_bytes, ARENA_ALIGNMENT, index - early, index)
    return copies


def _stack(blocks: list[Block], floor: int) -> tuple[dict[Block, int], int]:
    """Packs blocks above `floor`, and says where they end."""
    floor = align(floor, ARENA_ALIGNMENT)
    places = {block: floor + at for block, at in zip(blocks, pack(blocks), strict=True)}
    end = max((place + block.size for block, place in places.items()), default=floor)
    return places, align(end, ARENA_ALIGNMENT)
