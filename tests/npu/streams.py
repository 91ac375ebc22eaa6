"""Single operations through Vela's external API, and what they should compute, in plain Python."""

import struct
from fractions import Fraction
from math import floor, trunc

import numpy as np
from ethosu.vela import api
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1
from ethosu.vela.register_command_stream_util import get_address, get_strides

from microrig.ethosu import Simulator

ACCELERATORS = [member for member in api.NpuAccelerator if "U85" not in member.name]
U55, U65 = api.NpuAccelerator.Ethos_U55_128, api.NpuAccelerator.Ethos_U65_256
CONSTANTS, ARENA, SHARED_RAM = 0, 1, 0x103


def word(name, parameter=0, data=None):
    """A command, encoded with Vela's table of codes."""
    if data is None:
        return [cmd0[name].value | (parameter & 0xFFFF) << 16]
    return [cmd1[name].value | 0x4000 | (parameter & 0xFFFF) << 16, data & 0xFFFFFFFF]


def payload(words, accelerator=U55):
    return api.npu_create_driver_payload(list(words), accelerator)


def strided_dma(strided_side, dimensions, length, rows, planes, row_step, plane_step):
    """From region 0 to region 1. Vela's API has no such transfer, so it is put together here."""
    words = []
    for region, side in enumerate(["SRC", "DST"]):
        mode = (dimensions - 1) * (side == strided_side)
        words += word(f"NPU_SET_DMA0_{side}_REGION", region | mode << 9)
        words += word(f"NPU_SET_DMA0_{side}", data=0)
    words += word("NPU_SET_DMA0_LEN", data=length)
    words += word("NPU_SET_DMA0_SIZE0", rows) + word("NPU_SET_DMA0_SIZE1", planes)
    words += word("NPU_SET_DMA0_SKIP0", data=row_step - length)
    words += word("NPU_SET_DMA0_SKIP1", data=plane_step - rows * length)
    words += word("NPU_OP_DMA_START") + word("NPU_OP_STOP")
    return payload(words, U65)


def rescale(value, multiplier, shift, mode):
    """Exact fractions, rounded as Vela documents each mode."""
    half = Fraction(1, 2)
    exact = Fraction(int(value) * multiplier, 2**shift)
    if mode == "TRUNCATE":
        return trunc(exact)
    if mode == "NATURAL" or shift <= 31:
        return floor(exact + half)
    high = floor(Fraction(int(value) * multiplier, 2**31) + half)
    return (1 if high >= 0 else -1) * floor(Fraction(abs(high), 2 ** (shift - 31)) + half)


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.array(values, np.int64), limits.min, limits.max).astype(dtype)


def upscaled(values, mode):
    if mode == "NONE":
        return values
    large = values.repeat(2, axis=0).repeat(2, axis=1)
    if mode == "TRANSPOSE":
        large[1::2], large[:, 1::2] = 0, 0
    return large


class Bench:
    """Memory for a few operations. Maps get random layouts and tiles, placed by Vela's formula."""

    def __init__(self, seed=0, accelerator=None):
        self.rng = np.random.default_rng(seed)
        self.accelerator = accelerator or ACCELERATORS[seed % len(ACCELERATORS)]
        self.constants, self.arena = bytearray(), bytearray()
        self.operations = []

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def choice(self, items):
        return items[self.between(0, len(items) - 1)]

    def values(self, shape, dtype):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def zero_point(self, dtype):
        return int(self.values((), dtype)) if np.dtype(dtype).itemsize == 1 else 0

    def constant(self, data):
        data = bytes(data) + bytes(-len(data) % 16)
        self.constants += data
        return api.NpuAddressRange(CONSTANTS, len(self.constants) - len(data), len(data))

    def reserve(self, size):
        address = len(self.arena)
        self.arena += self.rng.bytes(size + -size % 16)
        return address

    def output(self, shape, dtype, zero_point=0, scale=None, plain=False):
        height, width, depth = shape
        fm = api.NpuFeatureMap()
        fm.data_type = api.NpuDataType[np.dtype(dtype).name.upper()]
        fm.region, fm.shape = ARENA, api.NpuShape3D(height, width, depth)
        fm.quantization = api.NpuQuantization(scale, zero_point)
        fm.layout = api.NpuLayout.NHWC if plain else self.choice(list(api.NpuLayout))
        splits = (height, height, width)
        if not plain:
            splits = [self.between(1, size) for size in splits]
        tile_bytes = height * get_strides(fm).height
        fm.tiles = api.NpuTileBox(*splits, [self.reserve(tile_bytes) for _ in range(4)])
        return fm

    def input(self, values, *arguments, **keywords):
        fm = self.output(values.shape, values.dtype, *arguments, **keywords)
        for index, address in self._addresses(fm):
            self.arena[address : address + values.itemsize] = values[index].tobytes()
        return fm

    def read(self, fm):
        values = np.zeros(fm.shape, fm.data_type.name.lower())
        for index, address in self._addresses(fm):
            (values[index],) = struct.unpack_from(values.dtype.char, self.arena, address)
        return values

    def _addresses(self, fm):
        strides = get_strides(fm)
        return [(index, get_address(fm, strides, *index)) for index in np.ndindex(*fm.shape)]

    def add(self, operation):
        if not isinstance(operation, api.NpuDmaOperation):
            blocks = api.npu_find_block_configs(operation, self.accelerator)
            operation.block_config = self.choice(blocks)
        self.operations.append(operation)
        return operation

    def add_weights(self, operation, weights, records):
        """Weights are OHWI, and records are (bias, multiplier, shift) for each channel."""
        cores = 2 if "512" in self.accelerator.name else 1
        kernel = operation.kernel
        operation.weights, operation.biases = [], []
        for core in range(min(cores, len(weights))):
            stream = api.npu_encode_weights(
                self.accelerator,
                weights[core::cores].astype(np.int16),
                (kernel.dilation_x, kernel.dilation_y),
                operation.ifm.data_type.size_in_bits(),
                operation.block_config.depth // cores,
                isinstance(operation, api.NpuConvDepthWiseOperation),
                getattr(operation, "block_traversal", api.NpuBlockTraversal.DEPTH_FIRST),
            )
            scales = [api.npu_encode_bias(np.int64(b), m, s) for b, m, s in records[core::cores]]
            operation.weights.append(self.constant(stream))
            operation.biases.append(self.constant(b"".join(scales)))

    def load_table(self, table, slot=0):
        kib = {"32": 16, "64": 16, "128": 24}.get(self.accelerator.name.split("_")[-1], 48)
        source = self.constant(table.tobytes())
        address = (kib - 2) * 1024 + 256 * slot
        self.add(
            api.NpuDmaOperation(source, api.NpuAddressRange(SHARED_RAM, address, source.length))
        )
        activation = api.NpuActivation(api.NpuActivationOp.TABLE_LOOKUP)
        activation.lookup_table_index = slot
        return activation

    def words(self):
        return api.npu_generate_register_command_stream(self.operations, self.accelerator)

    def simulator(self, words=None):
        regions = {CONSTANTS: memoryview(self.constants).toreadonly(), ARENA: self.arena}
        return Simulator(payload(words or self.words(), self.accelerator), regions)

    def run(self):
        """The last operation's output, read from memory."""
        self.simulator().run()
        return self.read(self.operations[-1].ofm)

    def copy(self, source, target, activation=None):
        """The usual way to move or activate a map: an average over one position."""
        operation = api.NpuPoolingOperation(api.NpuPoolingOp.AVERAGE)
        operation.ifm, operation.ofm, operation.activation = source, target, activation
        operation.kernel, operation.padding = api.NpuKernel(1, 1), api.NpuPadding(0, 0, 0, 0)
        return self.add(operation)

    def small_convolution(self):
        """1x1, from 8 channels to 8. Returns the operation, its input and its weights."""
        values, weights = self.values((2, 2, 8), "int8"), self.values((8, 1, 1, 8), "int8")
        operation = api.NpuConv2DOperation()
        operation.ifm = self.input(values, plain=True)
        operation.ofm = self.output((2, 2, 8), "int32", plain=True)
        operation.kernel, operation.padding = api.NpuKernel(1, 1), api.NpuPadding(0, 0, 0, 0)
        self.add_weights(self.add(operation), weights, [(0, 1, 0)] * 8)
        return operation, values.astype(int), weights[:, 0, 0].astype(int)
