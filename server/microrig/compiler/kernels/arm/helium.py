"""The Cortex-M55: Helium's 128-bit vectors, straight from int8."""

from __future__ import annotations

from microrig.compiler.kernels.arm import helium_streams
from microrig.compiler.kernels.arm.helium_arithmetic import TILE_PIXELS, Dense, Depthwise
from microrig.compiler.kernels.cpu import Arithmetic, Binary, Cpu, Job, Pool
from microrig.compiler.kernels.source import Routine


class Helium(Cpu):
    slack_bytes = 7
    tile_pixels = TILE_PIXELS
    has_fast_look_up = True

    def stage(self, channels: int, to_step: int) -> Routine:
        return helium_streams.stage(channels, to_step)

    def copy(self, length: int, to_step: int, aligned: bool) -> Routine:
        return helium_streams.stage(length, to_step)

    def dense(self, job: Job) -> Arithmetic:
        return Dense(job).write()

    def depthwise(self, job: Job) -> Arithmetic:
        return Depthwise(job).write()

    def direct(self, job: Job) -> Arithmetic | None:
        return self.dense(job) if job.weights.shape[1] >= 4 else None

    def binary(self, binary: Binary) -> Routine:
        return helium_streams.binary(binary)

    def look_up(self) -> Routine:
        return helium_streams.look_up()

    def window_sum(self, pool: Pool) -> Routine:
        return helium_streams.window_sum(pool)

    def window_maximum(self, pool: Pool) -> Routine:
        return helium_streams.window_maximum(pool)
