"""Average and maximum pooling, and means over neighbouring axes."""

from __future__ import annotations

import math

from microrig.compiler import quantization
from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Cpu, Pool
from microrig.compiler.kernels.source import shared, template
from microrig.compiler.kernels.window import Columns, window_of

# Sums are kept for a whole pixel, so a mean over leading axes alone could take much scratch.
_MOST_MEAN_CHANNELS = 2048


def pool_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    if any(tensor and tensor.data is not None for tensor in operator.inputs):
        return None
    window = window_of(operator, operator.attributes["window"])
    rows, columns = window.vertical, window.horizontal
    if rows.has_empty_window or columns.has_empty_window:
        return None
    pool = Pool(window.channels, window.row_bytes, *quantization.activation_range(operator))
    if operator.kind == "max_pool2d":
        routine, scratch_bytes = cpu.window_maximum(pool), 0
        pixel = f"(void)scratch;\n  {routine.name}(corner, output, rows, columns);"
        helpers = routine.helpers
    else:
        routine, scratch_bytes = cpu.window_sum(pool), 4 * pool.channels
        pixel = (
            f"{routine.name}(corner, scratch, rows, columns);\n  microrig_average("
            f"scratch, rows * columns, output, {pool.channels}, {pool.low}, {pool.high});"
        )
        helpers = routine.helpers | shared("requantize", "average")
    source = template(
        "pool",
        name=name,
        pixel=pixel,
        batches=window.batches,
        channels=window.channels,
        **{f"y_{field}": value for field, value in vars(rows).items()},
        **{f"x_{field}": value for field, value in vars(columns).items()},
    )
    # A pixel's first channels are written while its window is still being read.
    lead = window.output_lead(Columns(columns).strips(1), 1) + window.channels
    return Kernel(source, {}, helpers, scratch_bytes, output_lead_bytes=lead)


def mean_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    source, axes = operator.inputs[0], sorted(operator.attributes["axes"])
    assert source is not None
    if source.data is not None or not axes or axes != list(range(axes[0], axes[-1] + 1)):
        return None
    count = math.prod(source.shape[axis] for axis in axes)
    channels = math.prod(source.shape[axes[-1] + 1 :])
    if channels > _MOST_MEAN_CHANNELS:
        return None
    routine = cpu.window_sum(Pool(channels, count * channels))
    multiplier, shift = quantization.mean_multiplier(operator)
    text = template(
        "mean",
        name=name,
        routine=routine.name,
        batches=math.prod(source.shape[: axes[0]]),
        count=count,
        channels=channels,
        offset=-count * quantization.zero_point_of(source),
        multiplier=multiplier,
        shift=shift,
        zero_point=quantization.zero_point_of(operator.outputs[0]),
    )
    return Kernel(
        text, {}, routine.helpers | shared("requantize"), 4 * channels, output_lead_bytes=0
    )
