"""Each unit against arithmetic written out in Python, on streams from Vela's external API."""

from fractions import Fraction
from math import floor

import numpy as np
import pytest
from ethosu.vela import api
from ethosu.vela.scaling import quantise_scale
from numpy.testing import assert_array_equal

from microrig.ethosu import Simulator
from tests.npu.streams import (
    ACCELERATORS,
    Bench,
    rescale,
    saturated,
    strided_dma,
    upscaled,
)

TYPES = ("int8", "uint8", "int16")
ROUNDINGS = ("TFL", "NATURAL", "TRUNCATE")
UPSCALES = ("NONE", "NEAREST", "TRANSPOSE")


def give_window(bench, operation, size, largest_kernel, dilates, pads=True):
    """Chooses a kernel and padding for an input of this height and width. Returns the output's."""
    axes = []
    while len(axes) < 2:
        taps, stride = bench.between(1, largest_kernel), bench.between(1, 3)
        dilation = bench.between(1, 2) if dilates else 1
        span = (taps - 1) * dilation + 1
        before, after = (bench.between(0, span - 1) * pads for _ in range(2))
        slack = size[len(axes)] + before + after - span
        if slack >= 0 and slack % stride == 0:
            axes.append((taps, stride, dilation, before, after, slack // stride + 1))
    y, x = axes
    operation.kernel = api.NpuKernel(x[0], y[0], x[1], y[1], x[2], y[2])
    operation.padding = api.NpuPadding(y[3], x[3], y[4], x[4])
    return y[5], x[5]


def windows(operation, values, fill):
    """(output position, the values under the kernel there)."""
    kernel, padding = operation.kernel, operation.padding
    widths = [(padding.top, padding.bottom), (padding.left, padding.right), (0, 0)]
    padded = np.pad(values, widths, constant_values=fill)
    for y, x in np.ndindex(*operation.ofm.shape[:2]):
        rest = padded[
            y * kernel.stride_y :: kernel.dilation_y, x * kernel.stride_x :: kernel.dilation_x
        ]
        yield (y, x), rest[: kernel.height, : kernel.width]


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("seed", range(54))
def test_convolution(seed, depthwise):
    bench = Bench(seed)
    dtype, upscale = TYPES[seed // 6 % 3], UPSCALES[seed // 18]
    output_type, rounding = bench.choice([dtype, dtype, "int32"]), bench.choice(ROUNDINGS)
    values = bench.values((bench.between(1, 5), bench.between(1, 5), bench.between(1, 40)), dtype)
    zero_in, zero_out = bench.zero_point(dtype), bench.zero_point(output_type)
    seen = upscaled(values.astype(np.int64) - zero_in, upscale)
    channels = values.shape[2] if depthwise else bench.between(1, 40)

    operation = api.NpuConvDepthWiseOperation() if depthwise else api.NpuConv2DOperation()
    if not depthwise:
        operation.block_traversal = bench.choice(list(api.NpuBlockTraversal))
    size = give_window(bench, operation, seen.shape, bench.choice([3, 10]), dilates=True)
    operation.ifm = bench.input(values, zero_in, 1.0)
    operation.ofm = bench.output((*size, channels), output_type, zero_out, 1.0)
    operation.ifm_upscale = api.NpuResamplingMode[upscale]
    operation.rounding_mode = api.NpuRoundingMode[rounding]
    kernel = operation.kernel
    shape = (channels, kernel.height, kernel.width, 1 if depthwise else values.shape[2])
    weights = bench.rng.integers(-255, 256, shape)
    records = [
        (bench.between(-5000, 5000), bench.between(2**30, 2**31 - 1), bench.between(37, 44))
        for _ in range(channels)
    ]
    bench.add_weights(bench.add(operation), weights, records)

    expected = np.zeros((*size, channels), np.int64)
    for position, window in windows(operation, seen, 0):
        for c, (bias, multiplier, shift) in enumerate(records):
            total = (weights[c] * (window[..., c : c + 1] if depthwise else window)).sum()
            expected[position][c] = rescale(total + bias, multiplier, shift, rounding) + zero_out
    assert_array_equal(bench.run(), saturated(expected, output_type))


@pytest.mark.parametrize("mode", ["MAX", "AVERAGE"])
@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_pooling(seed, mode, pads):
    bench = Bench(seed)
    dtype, upscale = TYPES[seed % 3], UPSCALES[seed // 6]
    values = bench.values((bench.between(2, 7), bench.between(2, 7), bench.between(1, 20)), dtype)
    seen = upscaled(values.astype(float), upscale)
    operation = api.NpuPoolingOperation(api.NpuPoolingOp[mode])
    size = give_window(bench, operation, seen.shape, 4, dilates=False, pads=pads)
    operation.ifm = bench.input(values, 0, 1.0)
    operation.ofm = bench.output((*size, values.shape[2]), dtype, 0, 1.0)
    operation.ifm_upscale = api.NpuResamplingMode[upscale]
    operation.rounding_mode = api.NpuRoundingMode[bench.choice(["TFL", "NATURAL"])]
    bench.add(operation)

    expected = np.zeros(operation.ofm.shape)
    for position, window in windows(operation, seen, np.nan):
        exact = (np.nanmax if mode == "MAX" else np.nanmean)(window, axis=(0, 1))
        expected[position] = np.sign(exact) * np.floor(np.abs(exact) + 0.5)
    assert_array_equal(bench.run(), expected)


@pytest.mark.parametrize("dtype", [*TYPES, "int32"])
def test_sum_over_channels(dtype):
    bench = Bench(5)
    values, zero_point = bench.values((3, 4, 37), dtype) // 64, bench.zero_point(dtype)
    operation = api.NpuPoolingOperation(api.NpuPoolingOp.REDUCE_SUM)
    operation.ifm = bench.input(values, zero_point, plain=True)
    operation.ofm = bench.output((3, 4, 1), "int32")
    operation.kernel, operation.padding = api.NpuKernel(1, 1), api.NpuPadding(0, 0, 0, 0)
    bench.add(operation)
    assert_array_equal(bench.run(), (values.astype(int) - zero_point).sum(axis=2, keepdims=True))


@pytest.mark.parametrize("mode", ["ADD", "SUB", "MUL", "MIN", "MAX"])
@pytest.mark.parametrize("seed", range(12))
def test_binary_elementwise(seed, mode):
    bench = Bench(seed)
    dtype, rounding = TYPES[seed % 3], ROUNDINGS[seed // 4]
    shape = (bench.between(1, 4), bench.between(1, 4), bench.between(1, 20))
    first = bench.values(shape, dtype)
    second = bench.values([bench.choice([1, size]) for size in shape], dtype)
    zero_points = [bench.zero_point(dtype) for _ in range(3)]
    operation = api.NpuElementWiseOperation(api.NpuElementWiseOp[mode])
    operation.ifm = bench.input(first, zero_points[0])
    operation.ifm2 = bench.input(second, zero_points[1])
    operation.ofm = bench.output(shape, dtype, zero_points[2])
    if seed % 4 == 3:
        second[:] = second.flat[0]
        operation.ifm2_scalar = int(second.flat[0]) - zero_points[1]
    operation.reversed_operands = bench.choice([False, True])
    operation.rounding_mode = api.NpuRoundingMode[rounding]
    operation.rescale = (3 << 29, 31 + (mode == "MUL") * 7 * first.itemsize)
    bench.add(operation)

    operands = [first.astype(int) - zero_points[0], second.astype(int) - zero_points[1]]
    names = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "MIN": "minimum", "MAX": "maximum"}
    exact = getattr(np, names[mode])(*operands[:: -1 if operation.reversed_operands else 1])
    if mode not in ("MIN", "MAX"):
        exact = np.reshape(
            [rescale(value, *operation.rescale, rounding) for value in exact.flat], shape
        )
    assert_array_equal(bench.run(), saturated(exact + zero_points[2], dtype))


@pytest.mark.parametrize("mode", ["ABS", "LRELU"])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_unary_elementwise(mode, dtype, rounding):
    bench = Bench(len(dtype) + len(rounding))
    values = bench.values((3, 5, 18), dtype)
    zero_in, zero_out = bench.zero_point(dtype), bench.zero_point(dtype)
    operation = api.NpuElementWiseOperation(api.NpuElementWiseOp[mode])
    operation.ifm = bench.input(values, zero_in, 1.0)
    operation.ofm = bench.output(values.shape, dtype, zero_out, 0.375)
    operation.rounding_mode = api.NpuRoundingMode[rounding]
    bench.add(operation)

    def function(value):
        if mode == "LRELU" and value >= 0:
            return value
        return rescale(abs(value) if mode == "ABS" else value, *quantise_scale(0.375), rounding)

    expected = [function(int(value) - zero_in) + zero_out for value in values.flat]
    assert_array_equal(bench.run().ravel(), saturated(expected, dtype))


@pytest.mark.parametrize(
    ("mode", "rounding", "function"),
    [
        ("CLZ", "TFL", lambda a, b: 32 - (a % 2**32).bit_length()),
        ("SHL", "TFL", lambda a, b: a << b),
        ("SHR", "NATURAL", lambda a, b: rescale(a, 1, b, "NATURAL")),
        ("SHR", "TRUNCATE", lambda a, b: rescale(a, 1, b, "TRUNCATE")),
        ("MUL", "TFL", lambda a, b: a * b),
    ],
)
def test_32_bit_elementwise(mode, rounding, function):
    bench = Bench(2)
    shape = (4, 4, 20)
    first = (bench.values(shape, "int32") >> bench.rng.integers(0, 32, shape)).astype("int32")
    second = bench.rng.integers(0, 32, shape, "int32")
    operation = api.NpuElementWiseOperation(api.NpuElementWiseOp[mode])
    operation.ifm, operation.ofm = bench.input(first), bench.output(shape, "int32")
    operation.ifm2 = None if mode == "CLZ" else bench.input(second)
    operation.rounding_mode = api.NpuRoundingMode[rounding]
    bench.add(operation)
    expected = [function(int(a), int(b)) for a, b in zip(first.flat, second.flat, strict=True)]
    assert_array_equal(bench.run().ravel(), saturated(expected, "int32"))


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize(("dtype", "slot"), [("int8", 0), ("uint8", 7)])
def test_8_bit_table(accelerator, dtype, slot):
    bench = Bench(1, accelerator)
    table, lowest = bench.values(256, dtype), np.iinfo(dtype).min
    values = np.arange(lowest, lowest + 256).astype(dtype).reshape(2, 8, 16)
    activation = bench.load_table(table, slot)
    bench.copy(bench.input(values), bench.output(values.shape, dtype), activation)
    assert_array_equal(bench.run().ravel(), table)


def test_16_bit_table_is_interpolated():
    bench = Bench(3)
    points = bench.rng.integers(-16000, 16000, 513)
    table = np.stack([points[:-1], np.diff(points)], axis=1).astype("int16")
    values = bench.values((4, 8, 16), "int16")
    values.flat[:2] = -32768, 32767
    activation = bench.load_table(table)
    bench.copy(bench.input(values), bench.output(values.shape, "int16"), activation)
    exact = np.interp(values, np.arange(-32768, 32769, 128), points)
    assert bench.run().ravel().tolist() == [floor(Fraction(x) + Fraction(1, 2)) for x in exact.flat]


@pytest.mark.parametrize("strided_side", ["SRC", "DST"])
@pytest.mark.parametrize(("dimensions", "planes"), [(2, 1), (3, 4)])
def test_strided_dma(strided_side, dimensions, planes):
    length, rows, row_step, plane_step = 5, 3, 9, 40
    source, target = np.random.default_rng(0).bytes(200), bytearray(200)
    stream = strided_dma(strided_side, dimensions, length, rows, planes, row_step, plane_step)
    Simulator(stream, {0: source, 1: target}).run()

    expected = bytearray(200)
    for packed, (plane, row, byte) in enumerate(np.ndindex(planes, rows, length)):
        spread = plane * plane_step + row * row_step + byte
        read, written = (spread, packed) if strided_side == "SRC" else (packed, spread)
        expected[written] = source[read]
    assert target == expected
