"""Arithmetic in portable C: blocked for the registers of scalar cores, or laid out for vectors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.kernels.cpu import Arithmetic, Cpu, Job, pad_to
from microrig.compiler.kernels.source import Routine, initializer, shared, specialised, template

# The values of a patch that one turn of the scalar inner loop takes.
_RUN = 4


class Scalar(Cpu):
    """Keeps the sums of four channels of `tile_pixels` pixels in registers."""

    slack_bytes = _RUN - 1

    def __init__(self, tile_pixels: int) -> None:
        self.tile_pixels = tile_pixels

    def stage(self, channels: int, to_step: int) -> Routine:
        return self.copy(channels, to_step, aligned=channels % 4 == 0)

    def dense(self, job: Job) -> Arithmetic:
        padded = replace(job, weights=pad_to(job.weights, 1, _RUN))
        return self._dense(padded, _RUN)

    def direct(self, job: Job) -> Arithmetic:
        # Unlike scratch, a tensor may not be read past its end.
        return self._dense(job, 1 if job.weights.shape[1] % _RUN else _RUN)

    def depthwise(self, job: Job) -> Arithmetic:
        sizes = {"taps": job.weights.shape[1], "tap_step": job.tap_step}
        return self._arithmetic(job, "depthwise", job.weights.ravel(), **sizes)

    def _dense(self, job: Job, run: int) -> Arithmetic:
        weights = _interleave(job.weights, 4, 1)
        return self._arithmetic(job, "dense", weights, tile=self.tile_pixels, run=run)

    def _arithmetic(
        self, job: Job, kind: str, weights: NDArray[np.int8], **sizes: int
    ) -> Arithmetic:
        scaling = job.scaling
        text = template(f"scalar_{kind}", amplifies=int(scaling.amplifies), **sizes)
        scales = slice(1 if scaling.uniform else None)
        tables: dict[str, NDArray[Any]] = {
            "weights": weights,
            "bias": pad_to(scaling.bias, 4).astype(np.int32),
            "multipliers": scaling.multipliers[scales].astype(np.int32),
            "shifts": scaling.shifts[scales].astype(np.int8),
        }
        routine = specialised(kind, text, shared("types", "requantize", "scalar"))
        mask = 0 if scaling.uniform else -1
        return _describe(job, routine, "microrig_scalar_layer", tables, scale_mask=mask)


class Vector(Cpu):
    """Works on 16 channels at once, from 16-bit values, in loops that compilers vectorise."""

    value_bytes = 2
    slack_bytes = 30
    tile_pixels = 4
    rows_worth_staging = 2
    pool_lanes = 16
    # gcc would otherwise unroll these loops before it looks for vectors.
    lane_loop = '_Pragma("GCC unroll 1")'

    def dense(self, job: Job) -> Arithmetic:
        return self._arithmetic(job, "vector_dense", _interleave(job.weights, 16, 2))

    def direct(self, job: Job) -> Arithmetic:
        return self._arithmetic(job, "vector_direct", pad_to(job.weights, 16, 1).ravel())

    def depthwise(self, job: Job) -> Arithmetic:
        return self._arithmetic(job, "vector_depthwise", _interleave(job.weights, 16, 1))

    def _arithmetic(self, job: Job, file: str, weights: NDArray[np.int8]) -> Arithmetic:
        tables: dict[str, NDArray[Any]] = {
            "weights": weights,
            "bias": pad_to(job.scaling.bias, 16).astype(np.int32),
            "multipliers": pad_to(job.scaling.multipliers, 16).astype(np.int32),
            "shifts": pad_to(job.scaling.shifts, 16).astype(np.int32),
        }
        routine = Routine(f"microrig_{file}", shared("types", "requantize", "vector", file))
        return _describe(job, routine, "microrig_vector_layer", tables, tap_step=job.tap_step)


def _interleave(weights: NDArray[np.int8], channels: int, run: int) -> NDArray[np.int8]:
    """Orders the weights as they are used: `run` of them for each of `channels` rows in turn."""
    padded = pad_to(weights, channels, run)
    blocks = padded.reshape(-1, channels, padded.shape[1] // run, run)
    return blocks.transpose(0, 2, 1, 3).ravel()


def _describe(
    job: Job, routine: Routine, struct: str, tables: dict[str, NDArray[Any]], **more: int
) -> Arithmetic:
    layer = initializer(
        **{table: f"{job.name}_{table}" for table in tables},
        **more,
        channels=job.scaling.channels,
        depth=job.weights.shape[1],
        step=job.step,
        out_step=job.out_step,
        zero_point=job.scaling.zero_point,
        low=job.scaling.low,
        high=job.scaling.high,
    )
    return Arithmetic(
        routine,
        f"&{job.name}_layer",
        {f"{job.name}_{table}": values for table, values in tables.items()},
        f"static const {struct} {job.name}_layer = {layer};\n\n",
    )
