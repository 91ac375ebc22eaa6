"""Fully connected layers and 1x1 convolutions: rows of input times one matrix."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Arithmetic, Cpu, Job, round_up
from microrig.compiler.kernels.scaling import Scaling
from microrig.compiler.kernels.source import template

_SCRATCH_BYTES = 1024


def matrix_kernel(
    name: str, cpu: Cpu, rows: int, weights: NDArray[np.int8], scaling: Scaling
) -> Kernel:
    channels, depth = weights.shape
    job = Job(name, weights, scaling, depth, channels, frozenset([rows]))
    step = round_up(depth, cpu.alignment) * cpu.value_bytes
    # Scratch should not cost more than overlapping the input and the output saves.
    affordable = rows * min(depth, channels) // step
    group = min(rows, affordable, max(cpu.tile_pixels, _SCRATCH_BYTES // step))
    if group < cpu.rows_worth_staging and (arithmetic := cpu.direct(job)):
        return _direct(cpu, job, rows, arithmetic)
    if cpu.tile_pixels < group < rows:
        group -= group % cpu.tile_pixels
    return _staged(cpu, replace(job, step=step), rows, max(group, 1))


def _direct(cpu: Cpu, job: Job, rows: int, arithmetic: Arithmetic) -> Kernel:
    # A tile reads its rows until its last output is written.
    first = np.arange(rows)
    written = np.minimum(first + cpu.tile_pixels, rows) * job.out_step
    source = template(
        "matrix_direct",
        name=job.name,
        arithmetic=arithmetic.routine.name,
        rows=rows,
        constants=arithmetic.argument,
    )
    return Kernel(
        arithmetic.source + source,
        arithmetic.constants,
        arithmetic.routine.helpers,
        output_lead_bytes=int((written - first * job.step).max()),
    )


def _staged(cpu: Cpu, job: Job, rows: int, group: int) -> Kernel:
    channels, depth = job.weights.shape
    stage = cpu.stage(depth, job.step)
    arithmetic = cpu.dense(
        replace(
            job,
            weights=job.weights[:, list(cpu.order(depth))],
            counts=frozenset([group, rows % group or group]),
        )
    )
    source = template(
        "matrix_staged",
        name=job.name,
        stage=stage.name,
        arithmetic=arithmetic.routine.name,
        constants=arithmetic.argument,
        rows=rows,
        group=group,
        depth=depth,
        channels=channels,
    )
    rows_before_last_group = (rows - 1) // group * group
    return Kernel(
        arithmetic.source + source,
        arithmetic.constants,
        stage.helpers | arithmetic.routine.helpers,
        scratch_bytes=group * job.step + cpu.slack_bytes,
        output_lead_bytes=rows_before_last_group * max(0, channels - depth),
    )
