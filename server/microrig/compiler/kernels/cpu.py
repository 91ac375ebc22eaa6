"""What a CPU supplies, so that convolutions can be scheduled in one way for all of them.

A layer runs in two steps. *Staging* copies a few input pixels to scratch, in the form that the CPU
multiplies best and with the padding filled in. The *arithmetic* then makes output pixels from the
staged patches, and knows nothing of images or borders. `c/types.c` has both signatures.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.kernels.scaling import Scaling
from microrig.compiler.kernels.source import Routine, shared, specialised, template


@dataclass(frozen=True)
class Job:
    """The arithmetic of one layer."""

    #: The prefix of its constants.
    name: str
    #: One row for each output channel: a weight for each value of a patch, or for each tap.
    weights: NDArray[np.int8]
    scaling: Scaling
    #: Bytes from one patch to the next, and from one output pixel to the next.
    step: int
    out_step: int
    #: Every number of pixels that it is called with.
    counts: frozenset[int]
    #: Depthwise only: bytes from one tap to the next, and the channel at each place in a tap.
    tap_step: int = 0
    order: tuple[int, ...] = ()


@dataclass(frozen=True)
class Arithmetic:
    routine: Routine
    #: The C expression for the routine's last parameter, and what that expression needs.
    argument: str
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    source: str = ""


class Operand(NamedTuple):
    zero_point: int
    multiplier: int
    shift: int

    @property
    def halves(self) -> bool:
        """True of the addend with the larger scale, which then needs no rounding."""
        return (self.multiplier, self.shift) == (1 << 30, 0)


@dataclass(frozen=True)
class Binary:
    """For "add" and "sub", each input is centred, shifted left by 20 and rescaled first."""

    kind: str
    first: Operand
    second: Operand
    output: Operand
    low: int
    high: int


@dataclass(frozen=True)
class Pool:
    channels: int
    row_bytes: int
    low: int = -128
    high: int = 127


class Cpu(ABC):
    """The methods that are not abstract give portable C."""

    #: The size of a staged value.
    value_bytes = 1
    #: A patch or tap starts at a multiple of this many values.
    alignment = 1
    #: How far the arithmetic may read past the last staged value. What it finds is not used.
    slack_bytes = 0
    #: The most pixels that the dense arithmetic works on at once.
    tile_pixels = 1
    #: With fewer rows at a time than this, `direct` is the better way to multiply by a matrix.
    rows_worth_staging = math.inf
    #: Whether `look_up` beats the loop that TVM writes for an activation.
    has_fast_look_up = False
    #: The channels that pooling works on at once, and how its loops over them should be compiled.
    pool_lanes = 4
    lane_loop = "MICRORIG_UNROLL"

    def order(self, channels: int) -> tuple[int, ...]:
        """The channel at each place of a pixel that `stage` has copied."""
        return tuple(range(channels))

    def stage(self, channels: int, to_step: int) -> Routine:
        return self.stage_repeated(channels, 1, to_step)

    def stage_repeated(self, channels: int, copies: int, to_step: int) -> Routine:
        """Staging that keeps the channels in order and writes each `copies` times."""
        value = "int8_t" if self.value_bytes == 1 else "microrig_wide"
        text = template("stage", value=value, channels=channels, copies=copies, to_step=to_step)
        return specialised("stage", text, shared("types"))

    def copy(self, length: int, to_step: int, aligned: bool) -> Routine:
        """Is called like `stage`, but moves runs of bytes unchanged, from the lowest address up.

        `aligned` promises that every run starts and ends on a word.
        """
        unit, size = ("microrig_word", 4) if aligned else ("int8_t", 1)
        text = template("copy", unit=unit, units=length // size, to_step=to_step)
        return specialised("copy", text, shared("types"))

    @abstractmethod
    def dense(self, job: Job) -> Arithmetic:
        """Every output channel is a dot product with the whole staged patch."""

    @abstractmethod
    def depthwise(self, job: Job) -> Arithmetic:
        """Every output channel takes one value from each tap of the staged patch."""

    def direct(self, job: Job) -> Arithmetic | None:
        """As `dense`, but on the rows of a tensor where they lie. None if it cannot be done."""
        return None

    def binary(self, binary: Binary) -> Routine:
        """f(first, second, out, count). `out` may be an operand."""
        a, b = (
            f"microrig_addend({value}, {operand.multiplier}, {operand.shift})"
            for value, operand in (("a", binary.first), ("b", binary.second))
        )
        text = template(
            "binary",
            first_zero_point=binary.first.zero_point,
            second_zero_point=binary.second.zero_point,
            combined={"add": f"{a} + {b}", "sub": f"{a} - {b}", "mul": "a * b"}[binary.kind],
            **binary.output._asdict(),
            low=binary.low,
            high=binary.high,
        )
        return specialised(binary.kind, text, shared("types", "requantize", "addend"))

    def look_up(self) -> Routine:
        """f(in, table, out, count), indexed by unsigned bytes. `out` may be `in`."""
        return specialised("look_up", template("scalar_look_up"), shared("types"))

    def window_sum(self, pool: Pool) -> Routine:
        """f(corner, sums, rows, columns) gives each channel's sum over a window."""
        steps = {"initial": 0, "combined": "total + value", "finished": "total"}
        return self._reduce("sum", pool, result="microrig_sum", **steps)

    def window_maximum(self, pool: Pool) -> Routine:
        """f(corner, out, rows, columns) gives each channel's clamped maximum over a window."""
        return self._reduce(
            "maximum",
            pool,
            result="int8_t",
            initial=pool.low,
            combined="value > total ? value : total",
            finished=f"total < {pool.high} ? total : {pool.high}" if pool.high < 127 else "total",
        )

    def _reduce(self, kind: str, pool: Pool, **steps: object) -> Routine:
        text = template(
            "reduce", **vars(pool), lanes=self.pool_lanes, lane_loop=self.lane_loop, **steps
        )
        return specialised(kind, text, shared("types"))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def pad_to(array: NDArray[Any], *multiples: int) -> NDArray[Any]:
    """Appends zeros along each axis, up to a multiple of that axis's number."""
    widths = [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)]
    return np.pad(array, widths)
