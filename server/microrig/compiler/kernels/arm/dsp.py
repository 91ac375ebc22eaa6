"""The Cortex-M4: SMLAD multiplies two pairs of 16-bit values, so inputs are staged as 16 bits.

SXTB16 widens bytes 0 and 2 of a word, or bytes 1 and 3. Four channels are therefore staged in the
order 0, 2, 1, 3, which costs nothing since the weights are reordered to match.
"""

from __future__ import annotations

from microrig.compiler.kernels.arm import dsp_streams
from microrig.compiler.kernels.arm.dsp_arithmetic import (
    TILE_PIXELS,
    WIDENED,
    Dense,
    Depthwise,
    Direct,
)
from microrig.compiler.kernels.cpu import Arithmetic, Binary, Cpu, Job, Pool
from microrig.compiler.kernels.source import Routine


class Dsp(Cpu):
    value_bytes = 2
    alignment = 2
    slack_bytes = 6
    tile_pixels = TILE_PIXELS
    # Staging pays when several rows share the work of widening each weight.
    rows_worth_staging = 3

    def order(self, channels: int) -> tuple[int, ...]:
        whole = channels - channels % 4
        swapped = (first + lane for first in range(0, whole, 4) for lane in WIDENED)
        return (*swapped, *range(whole, channels))

    def stage(self, channels: int, to_step: int) -> Routine:
        return dsp_streams.stage(channels, to_step)

    def dense(self, job: Job) -> Arithmetic:
        return Dense(job).write()

    def depthwise(self, job: Job) -> Arithmetic:
        return Depthwise(job).write()

    def direct(self, job: Job) -> Arithmetic | None:
        return Direct(job).write() if job.weights.shape[1] >= 4 else None

    def binary(self, binary: Binary) -> Routine:
        if binary.output.shift >= 0 or not binary.output.multiplier:
            return super().binary(binary)
        return dsp_streams.binary(binary)

    def window_maximum(self, pool: Pool) -> Routine:
        if pool.channels < 4:
            return super().window_maximum(pool)
        return dsp_streams.window_maximum(pool)
