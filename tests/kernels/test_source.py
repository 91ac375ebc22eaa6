"""The generated C on its own: other compilers and flags, sanitizers, stack use and CPU guards."""

import json
import subprocess

import pytest

from benchmarks import kernels as benchmark
from microrig.compiler.kernels import CPUS, special_kernel
from microrig.compiler.reference import compare, run_reference
from microrig.compiler.tflite import import_tflite
from tests.kernels.bare import CPU_FLAGS, BareModel
from tests.kernels.boards import TARGETS
from tests.kernels.layers import Layers
from tests.kernels.sweeps import SWEEPS, sweep, tables
from tests.support import needs
from tests.support.compiled import (
    SANITIZED,
    STRICT,
    HostModel,
    assert_matches_reference,
    compile_archive,
    run_tool,
    unpack,
)

M4 = ("-mcpu=cortex-m4", "-mthumb")
SMALL_FRAMES = "-Wframe-larger-than=1024"


def one_of_each(layers):
    layers.convolution((1, 7, 7, 3), 6)
    layers.convolution((1, 5, 5, 8), 20, window=(1, 1))
    layers.convolution((1, 5, 5, 6), window=(5, 5))
    layers.transposed((1, 3, 3, 4), 4, (3, 3), (2, 2))
    layers.dense(1, 21, 7)
    layers.concatenation([(3, 5), (3, 8)], 1)
    layers.pad((1, 3, 3, 4), (0, 0), (1, 1), (0, 1), (0, 0))
    layers.binary("ADD", (30,), (30,))
    layers.pool("MAX_POOL_2D", (1, 4, 4, 22), (2, 2), (2, 2))
    layers.pool("AVERAGE_POOL_2D", (1, 4, 4, 22), (3, 3), (2, 2))
    layers.mean((1, 3, 3, 5), (1, 2))


@pytest.fixture(scope="module")
def each():
    """A model with one layer of each kind, an input, and the reference's value of every layer."""
    needs.modules("tvm", "tflite", "tflite_micro")
    layers = sweep([one_of_each, tables])
    model, (case,) = layers.finish(), layers.cases(1)
    return model, case, run_reference(model, [case], isolated=False)[0].layers


def assert_equal_layers(actual, expected):
    assert len(actual) > 10
    assert {source: compare(values, expected[source]) for source, values in actual.items()} == (
        dict.fromkeys(actual)
    )


def build_command(compiler, flags, target, folder):
    archive = compile_archive(sweep([one_of_each]).finish(), folder, target=target, name="each")
    files = unpack(archive)[0] / "codegen/host"
    paths = ["-I", files / "include", files / "src/each.c", "-o", folder / "each.o"]
    return [needs.program(compiler), *STRICT, "-ffreestanding", *flags, *paths]


@pytest.mark.parametrize("target", CPUS)
def test_every_swept_layer_has_a_special_kernel(target):
    for operator in import_tflite(sweep(SWEEPS).finish()).operators:
        assert special_kernel(operator, "layer", target), (operator.kind, operator.outputs[0].shape)


@pytest.mark.parametrize("target", ["generic", "host"])
def test_portable_kernels_under_sanitizers(target, tmp_path):
    layers = sweep(SWEEPS, seed=1)
    assert_matches_reference(layers.finish(), layers.cases(2), tmp_path, SANITIZED, target=target)


@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang"])
@pytest.mark.parametrize("board", CPU_FLAGS)
def test_arm_kernels_in_a_users_build(each, board, compiler, level, tmp_path):
    model, case, expected = each
    archive = compile_archive(model, tmp_path, target=TARGETS[board], name="model")
    outputs, _ = BareModel(archive, board, compiler, (level, SMALL_FRAMES)).run(case)
    assert_equal_layers(outputs, expected)


@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("generic", "gcc", ("-O0",)),
        ("rv32", "clang", ("-Os",)),
        ("host", "clang", ("-O0", "-march=native")),
        ("host", "gcc", ("-O3", "-march=native", SMALL_FRAMES)),
        ("host", "clang", ("-O3", "-march=native", SMALL_FRAMES)),
    ],
)
def test_portable_kernels_in_a_users_build(each, target, compiler, flags, tmp_path):
    model, case, expected = each
    built = HostModel(compile_archive(model, tmp_path, target=target), flags, compiler)
    assert_equal_layers(built.layers(case), expected)


@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("generic", "arm-none-eabi-gcc", ("-mcpu=cortex-m0", "-mthumb", "-O3")),
        ("rv32", "riscv64-unknown-elf-gcc", ("-march=rv32imac", "-mabi=ilp32", "-O3")),
        ("host", "gcc", ("-O3",)),
    ],
)
def test_builds_without_warnings_in_small_frames(target, compiler, flags, tmp_path):
    run_tool(*build_command(compiler, flags, target, tmp_path), "-c", SMALL_FRAMES)


@pytest.mark.parametrize(
    ("target", "compiler", "flags", "advice"),
    [
        ("cortex-m4", "gcc", (), "-mcpu=cortex-m4"),
        ("cortex-m4", "arm-none-eabi-gcc", ("-mcpu=cortex-m3", "-mthumb"), "-mcpu=cortex-m4"),
        ("cortex-m55", "arm-none-eabi-gcc", M4, "-mcpu=cortex-m55"),
        ("cortex-m55", "arm-none-eabi-gcc", ("-mcpu=cortex-m55",), "-mfloat-abi=hard"),
    ],
)
def test_the_wrong_cpu_is_the_first_error(target, compiler, flags, advice, tmp_path):
    command = [*build_command(compiler, flags, target, tmp_path), "-c"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    first_error = next(line for line in result.stderr.splitlines() if "error" in line)
    assert "This model was compiled for" in first_error
    assert advice in first_error


def test_sums_that_would_overflow_when_shifted_are_left_to_tvm():
    layers = Layers(0)
    layers.dense(1, 64, 4, gains=[2.0**20])
    (operator,) = import_tflite(layers.finish()).operators
    assert special_kernel(operator, "layer", "cortex-m4") is None


@pytest.mark.parametrize(("factor", "problems"), [(0.9, 0), (1.019, 0), (1.021, 1)])
def test_only_a_rise_above_two_percent_fails(factor, problems):
    recorded = json.loads(benchmark.BASELINE.read_text())["riscv32-virt"]["kws"]
    cost = benchmark.Cost(int(recorded * factor), 0, 0)
    assert len(benchmark.shortfalls("riscv32-virt", "kws", cost)) == problems
