"""Convolution arithmetic with SMLAD and SMLAxy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.kernels.arm.assembly import (
    Assembly,
    Cursor,
    records,
    register_list,
    tile_sizes,
)
from microrig.compiler.kernels.arm.dsp_scaling import requantize, scale_words
from microrig.compiler.kernels.cpu import Arithmetic, Job, pad_to

WIDENED = (0, 2, 1, 3)
TILE_PIXELS = 6
_INPUT, _OUT, _COUNTER, _TABLE = "r0", "r1", "r2", "r3"
_SUMS = ("r4", "r5", "r6", "r7", "r8", "r9")
_SLOT_A, _SLOT_B, _PIXELS, _CONSTANTS = "[sp]", "[sp, #4]", "[sp, #8]", "[sp, #12]"


class _Writer:
    """What the three kinds of arithmetic share.

    Each channel's scale follows its weights in the table. If all have the same, it is stored once,
    at the start.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.scaling = job, job.scaling
        self.code = Assembly("needs_dsp")
        self.bias = job.scaling.bias.astype("<i4")
        words = scale_words(job.scaling)
        self.scale = ("r10", "r11", "r12", "lr")[: words.shape[1]]
        self.uniform = job.scaling.uniform
        self.header = records(words[:1]) if self.uniform else np.zeros(0, np.uint8)
        self.scales = words[:, :0] if self.uniform else words
        self.code("push {r0-r12, lr}")

    def rewind_table(self) -> None:
        self.code(f"ldr {_TABLE}, {_CONSTANTS}")
        self.code.add(_TABLE, len(self.header))

    def load_scale(self) -> None:
        if self.uniform:
            self.code(f"ldr r10, {_CONSTANTS}", f"ldm r10, {register_list(self.scale)}")
        else:
            self.code(f"ldm {_TABLE}!, {register_list(self.scale)}")

    def store_channels(self, sums: Sequence[str]) -> None:
        for index, value in enumerate(sums):
            if index == 0 or not self.uniform:
                self.load_scale()
            requantize(self.code, self.scaling, value, self.scale)
            self.code(f"strb {value}, [{_OUT}], #1")

    def groups_of_four(self) -> list[slice]:
        channels = self.scaling.channels
        return [slice(first, min(first + 4, channels)) for first in range(0, channels, 4)]

    def group_record(self, group: slice, weights: NDArray[np.generic]) -> NDArray[np.uint8]:
        return records(self.bias[None, group], weights[None], self.scales[None, group])

    def finish(self, kind: str, *table: NDArray[np.uint8]) -> Arithmetic:
        self.code("add sp, #16", "pop {r4-r12, pc}")
        return self.code.arithmetic(kind, self.job, np.concatenate([self.header, *table]))


class Dense(_Writer):
    """One channel of up to six pixels at a time: 21 instructions for 24 products."""

    def write(self) -> Arithmetic:
        code, counts = self.code, self.job.counts
        weights = pad_to(self.job.weights, 1, 4)
        self.words = weights.shape[1] // 4
        packed = weights.reshape(len(weights), -1, 4)[..., list(WIDENED)]
        table = records(self.bias, packed, self.scales)

        code.add("r4", len(self.header) + len(table), source=_TABLE)
        code(f"str r4, {_SLOT_A}")
        # Of the sizes that need the fewest tiles, take the one that needs the least code.
        size = min(
            range(1, TILE_PIXELS + 1),
            key=lambda size: (sum(-(-n // size) for n in counts), sum(tile_sizes(counts, size))),
        )
        code.tiles(tile_sizes(counts, size), _PIXELS, _COUNTER, self._tile)
        return self.finish("dense", table)

    def _tile(self, pixels: int) -> None:
        code, job, sums = self.code, self.job, _SUMS[:pixels]
        # LDRD reaches 1020 bytes either way, so point into the middle of distant patches.
        self.middle = 1020 if (pixels - 1) * job.step + 64 > 1020 else 0
        code.add(_INPUT, self.middle)
        self.rewind_table()
        top = code.here()
        code(f"ldr {sums[-1]}, [{_TABLE}], #4")
        if self.words <= 5:
            self._multiply(sums, self.words, start=sums[-1])
        else:
            code(*(f"mov {value}, {sums[-1]}" for value in sums[:-1]))
            code.unrolled(self.words, 4, lambda words: self._multiply(sums, words), _COUNTER)
        code.add(_INPUT, -8 * self.words)

        self.load_scale()
        out = Cursor(code, _OUT, 0, 4095)
        for pixel, value in enumerate(sums):
            requantize(code, self.scaling, value, self.scale)
            code(f"strb {value}, {out.at(pixel * job.out_step)}")
        out.move_to(1)
        code(f"ldr {_COUNTER}, {_SLOT_A}", f"cmp {_TABLE}, {_COUNTER}", f"bne {top}")
        code.add(_INPUT, pixels * job.step - self.middle)
        code.add(_OUT, pixels * job.out_step - self.scaling.channels)

    def _multiply(self, sums: Sequence[str], words: int, start: str | None = None) -> None:
        code = self.code
        patches = Cursor(code, _INPUT, -1020, 1020)
        for word in range(words):
            code(f"ldr r11, [{_TABLE}], #4", "sxtb16 r10, r11", "sxtb16 r11, r11, ror #8")
            for pixel, value in enumerate(sums):
                code(f"ldrd r12, lr, {patches.at(pixel * self.job.step + 8 * word - self.middle)}")
                code(f"smlad {value}, r12, r10, {start or value}")
                code(f"smlad {value}, lr, r11, {value}")
            start = None
        patches.move_to(8 * words)


class Direct(_Writer):
    """Four channels of one row at a time, with no scratch: 20 instructions for 16 products."""

    def write(self) -> Arithmetic:
        code, job = self.code, self.job
        channels, depth = job.weights.shape
        top = code.here()
        self.rewind_table()
        if channels >= 4:
            with code.loop(channels // 4, _COUNTER, _SLOT_A):
                self._group(4)
        if channels % 4:
            self._group(channels % 4)
        code.add(_INPUT, job.step)
        code(f"ldr r2, {_PIXELS}", "subs r2, #1", f"str r2, {_PIXELS}", f"bne {top}")

        # A last partial word is read so that it ends with the row, and its overlap weighs nothing.
        overlap = [depth - depth % 4] * (-depth % 4)
        words = np.insert(job.weights, overlap, 0, axis=1).reshape(channels, -1, 4)
        table = [self.group_record(g, words[g].transpose(1, 0, 2)) for g in self.groups_of_four()]
        return self.finish("dense", *table)

    def _group(self, channels: int) -> None:
        code, sums = self.code, _SUMS[:channels]
        depth = self.job.weights.shape[1]
        code(f"ldm {_TABLE}!, {register_list(sums)}")
        code.unrolled(depth // 4, 4, lambda words: self._multiply(sums, words), _COUNTER, _SLOT_B)
        if depth % 4:
            code.add(_INPUT, depth % 4 - 4)
            self._multiply(sums, 1)
        code.add(_INPUT, -depth)
        self.store_channels(sums)

    def _multiply(self, sums: Sequence[str], words: int) -> None:
        code, weights = self.code, ("r8", "r9", "r10", "r11")[: len(sums)]
        for _ in range(words):
            code(f"ldr lr, [{_INPUT}], #4", "sxtb16 r12, lr", "sxtb16 lr, lr, ror #8")
            code(f"ldm {_TABLE}!, {register_list(weights)}")
            for value, word in zip(sums, weights, strict=True):
                code(f"sxtb16 r2, {word}", f"smlad {value}, r12, r2, {value}")
                code(f"sxtb16 r2, {word}, ror #8", f"smlad {value}, lr, r2, {value}")


class Depthwise(_Writer):
    """Four channels of one pixel at a time: 22 instructions for 12 products."""

    def write(self) -> Arithmetic:
        code, job = self.code, self.job
        channels = self.scaling.channels
        whole = channels - channels % 4
        top = code.here()
        self.rewind_table()
        if whole:
            with code.loop(whole // 4, _COUNTER, _SLOT_A):
                self._group(job.order[:4])
        if channels % 4:
            self._group(range(channels % 4))
        code.add(_INPUT, job.step - 8 * -(-channels // 4))
        code.add(_OUT, job.out_step - channels)
        code(f"ldr r2, {_PIXELS}", "subs r2, #1", f"str r2, {_PIXELS}", f"bne {top}")

        taps = pad_to(job.weights[list(job.order)], 4, 1)
        table = [
            self.group_record(group, taps[[group.start + place for place in WIDENED]].T)
            for group in self.groups_of_four()
        ]
        return self.finish("depthwise", *table)

    def _group(self, order: Sequence[int]) -> None:
        code, sums = self.code, _SUMS[: len(order)]
        taps = self.job.weights.shape[1]
        code(f"ldm {_TABLE}!, {register_list(sums)}")
        code.unrolled(taps, 10, lambda count: self._multiply(order, count), _COUNTER)
        code.add(_INPUT, 8 - taps * self.job.tap_step)
        self.store_channels(sums)

    def _multiply(self, order: Sequence[int], taps: int) -> None:
        code = self.code
        patch = Cursor(code, _INPUT, -1020, 1020)
        for tap in range(taps):
            if tap % 3 == 0:
                code(f"ldm {_TABLE}!, {register_list(('r8', 'r9', 'r10')[: taps - tap])}")
            code(f"ldrd r12, lr, {patch.at(tap * self.job.tap_step)}")
            for place, channel in enumerate(order):
                if place % 2 == 0:
                    code(f"sxtb16 r11, r{8 + tap % 3}, ror #{4 * place}")
                value, halves = _SUMS[channel], ("bb", "tt")[place % 2]
                code(f"smla{halves} {value}, {('r12', 'lr')[place // 2]}, r11, {value}")
        patch.move_to(taps * self.job.tap_step)
