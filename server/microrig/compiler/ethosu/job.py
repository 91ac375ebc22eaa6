"""Vela's "ethos-u" operator: one command stream, and the memory that goes with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.tflite.reader import DamagedError
from microrig.ethosu import Command, Simulator

NPU_OPERATOR = "ethos-u"

_FAST_REGION = 2
_KERNEL_COMMANDS = ("NPU_OP_CONV", "NPU_OP_DEPTHWISE", "NPU_OP_POOL", "NPU_OP_ELEMENTWISE")


class Block(NamedTuple):
    """What one command writes."""

    #: "CONV", "DEPTHWISE", "POOL" or "ELEMENTWISE".
    unit: str
    height: int
    width: int
    depth: int
    dtype: str


@dataclass
class Job:
    accelerator: str
    payload: bytes
    #: Region 0.
    constants: bytes
    #: Region 1, which also holds the inputs and outputs.
    scratch: Tensor
    #: Region 2. Zero when the stream does not use it.
    fast_bytes: int
    inputs: list[Tensor]
    #: Empty if the stream only writes part of a tensor that a later stream reads.
    outputs: list[Tensor]
    #: By the offset of each command that computes.
    blocks: dict[int, Block]
    stop_offset: int


def read_job(operator: Operator) -> Job:
    tensors = [tensor for tensor in operator.inputs if tensor is not None]
    if len(tensors) < 4 or tensors[0].data is None:
        raise DamagedError("an Ethos-U operator lacks its command stream or its memory")
    stream, constants, scratch, fast, *inputs = tensors
    payload = _content(stream)
    simulator = Simulator(payload)
    commands = simulator.disassemble()
    stops = [command.offset for command in commands if command.name == "NPU_OP_STOP"]
    if not stops:
        raise DamagedError("a command stream has no NPU_OP_STOP")
    uses_fast = any(
        command.name.endswith("_REGION") and command.parameter & 0x1FF == _FAST_REGION
        for command in commands
    )
    return Job(
        simulator.accelerator,
        payload,
        _content(constants),
        scratch,
        fast.size_bytes if uses_fast else 0,
        inputs,
        operator.outputs,
        _blocks(commands),
        stops[0],
    )


def _content(tensor: Tensor) -> bytes:
    return b"" if tensor.data is None else tensor.data.tobytes()


def _blocks(commands: list[Command]) -> dict[int, Block]:
    blocks = {}
    registers: dict[str, int] = {}
    for command in commands:
        registers[command.name] = command.parameter
        if command.name in _KERNEL_COMMANDS:
            height, width, depth = (
                registers.get(f"NPU_SET_OFM_{size}_M1", 0) + 1
                for size in ("HEIGHT", "WIDTH", "DEPTH")
            )
            precision = registers.get("NPU_SET_OFM_PRECISION", 0)
            dtype = f"{'int' if precision & 1 else 'uint'}{8 << (precision >> 1 & 3)}"
            unit = command.name.removeprefix("NPU_OP_")
            blocks[command.offset] = Block(unit, height, width, depth, dtype)
    return blocks
