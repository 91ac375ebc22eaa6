"""Convolutions, dense and depthwise, of any size, stride, dilation and padding.

The input rows under one output row are staged column by column, as [column][row][channel]. Every
window is then one run of memory, and an input value is copied once for each row of the window
rather than once for each of its taps.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Arithmetic, Cpu, Job, pad_to, round_up
from microrig.compiler.kernels.scaling import Scaling
from microrig.compiler.kernels.source import Routine, initializer, shared, template
from microrig.compiler.kernels.window import Columns, Strip, Window

_SCRATCH_BYTES = 2048
# Narrower strips would stage the columns that they share too often.
_DEPTHWISE_PIXELS = 4


@dataclass(frozen=True)
class Convolution:
    name: str
    window: Window
    #: [output channel, row, column, input channel]; the last has one entry if depthwise.
    weights: NDArray[np.int8]
    scaling: Scaling
    input_zero_point: int


class _Staging:
    def __init__(self, cpu: Cpu, layer: Convolution, pixel_values: int, fewest_pixels: int) -> None:
        self.cpu, self.layer = cpu, layer
        window = layer.window
        self.columns = Columns(window.horizontal)
        self.pixel_bytes = pixel_values * cpu.value_bytes
        column_values = round_up(window.vertical.window * pixel_values, cpu.alignment)
        self.column_bytes = column_values * cpu.value_bytes
        self.strips = self._divide(fewest_pixels)

    def _divide(self, multiple: int) -> list[Strip]:
        window = self.layer.window
        smaller_image = min(
            window.vertical.size * window.row_bytes, window.vertical.out_size * window.out_row_bytes
        )
        # Overlapping the input and the output saves about the smaller of them. Spend part of that.
        budget = max(min(_SCRATCH_BYTES, smaller_image // 2), smaller_image // 4)
        pixels = self.columns.pixels_within(budget // self.column_bytes)
        if pixels < window.horizontal.out_size:
            pixels = max(1, pixels // multiple) * multiple
        # A whole tile may exceed the budget, but by no more than one window over the saving.
        most_columns = smaller_image // self.column_bytes + window.horizontal.window
        pixels = min(pixels, self.columns.pixels_within(most_columns))
        return self.columns.strips(pixels)

    def job(self, weights: NDArray[np.int8], order: tuple[int, ...] = ()) -> Job:
        return Job(
            self.layer.name,
            weights,
            self.layer.scaling,
            step=self.columns.advance * self.column_bytes,
            out_step=self.columns.out_step * self.layer.window.out_pixel_bytes,
            counts=frozenset(strip.pixels for strip in self.strips),
            tap_step=self.pixel_bytes,
            order=order,
        )

    def kernel(self, stage: Routine, arithmetic: Arithmetic) -> Kernel:
        name, window = self.layer.name, self.layer.window
        rows = window.vertical
        padded = rows.is_padded or window.horizontal.is_padded
        blank_bytes = round_up(window.channels, 4) if padded else 0
        staged_bytes = max(strip.columns for strip in self.strips) * self.column_bytes
        layer = initializer(
            stage=stage.name,
            arithmetic=arithmetic.routine.name,
            constants=arithmetic.argument,
            strips=f"{name}_strips",
            strip_count=len(self.strips),
            batches=window.batches,
            height=rows.size,
            out_height=rows.out_size,
            window_height=rows.window,
            stride=rows.stride,
            dilation=rows.dilation,
            padding_top=rows.padding_before,
            row_bytes=window.row_bytes,
            out_row_bytes=window.out_row_bytes,
            column_step=self.columns.step * window.channels,
            staged_pixel_bytes=self.pixel_bytes,
            staged_column_bytes=self.column_bytes,
            blank_bytes=blank_bytes,
            zero_point=self.layer.input_zero_point,
        )
        strips = "\n".join(
            f"  {{{strip.column * window.channels}, {strip.before}, {strip.inside}, {strip.after}, "
            f"{strip.output * window.out_pixel_bytes}, {strip.pixels}}},"
            for strip in self.strips
        )
        return Kernel(
            arithmetic.source + template("convolution", name=name, strips=strips, layer=layer),
            arithmetic.constants,
            stage.helpers | arithmetic.routine.helpers | shared("slide"),
            scratch_bytes=blank_bytes + staged_bytes + self.cpu.slack_bytes,
            output_lead_bytes=window.output_lead(self.strips, self.columns.out_step),
        )


def dense_kernel(cpu: Cpu, layer: Convolution) -> Kernel:
    channels = layer.window.channels
    staging = _Staging(cpu, layer, channels, cpu.tile_pixels)
    by_column = layer.weights[..., list(cpu.order(channels))].transpose(0, 2, 1, 3)
    columns = pad_to(by_column.reshape(*by_column.shape[:2], -1), 1, 1, cpu.alignment)
    arithmetic = cpu.dense(staging.job(columns.reshape(len(columns), -1)))
    return staging.kernel(cpu.stage(channels, staging.column_bytes), arithmetic)


def depthwise_kernel(cpu: Cpu, layer: Convolution) -> Kernel:
    channels, out_channels = layer.window.channels, layer.scaling.channels
    staging = _Staging(cpu, layer, round_up(out_channels, cpu.alignment), _DEPTHWISE_PIXELS)
    if channels == out_channels:
        stage, order = cpu.stage(channels, staging.column_bytes), cpu.order(channels)
    else:
        stage = cpu.stage_repeated(channels, out_channels // channels, staging.column_bytes)
        order = tuple(range(out_channels))
    taps = layer.weights.transpose(0, 2, 1, 3).reshape(out_channels, -1)
    return staging.kernel(stage, cpu.depthwise(staging.job(taps, order)))
