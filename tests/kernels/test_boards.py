"""The micro-kernels against tflite-micro, in real firmware on every board."""

import numpy as np
import pytest

import microrig
from benchmarks import kernels as benchmark
from microrig.compiler.c import backend
from microrig.compiler.c.packing import align
from microrig.compiler.c.planner import Plan, computed_inputs
from tests.kernels.bare import CPU_FLAGS, BareModel
from tests.kernels.boards import TARGETS, wrong_layers
from tests.kernels.sweeps import SWEEPS, random_shapes, sweep, tables
from tests.support import needs
from tests.support.compiled import compile_archive
from tests.support.random_models import CORE_KINDS, random_model

SPECIAL_KINDS = (
    *("conv_2d", "depthwise_conv_2d") * 2,
    *("fully_connected", "add", "sub", "mul", "average_pool_2d", "max_pool_2d"),
    *("transpose_conv", "concatenation", "pad", "mean"),
)


def tightest_plan(graph, kernels):
    """For independent layers: each overlaps its input as far as it claims that it may.

    Its scratch ends where its output starts, so that an overrun spoils the result.
    """
    offsets, scratch_offsets, end = {}, {}, 0
    for index, (operator, kernel) in enumerate(zip(graph.operators, kernels, strict=True)):
        (first, *others), output = computed_inputs(operator), operator.outputs[0]
        lead = output.size_bytes if kernel.output_lead_bytes is None else kernel.output_lead_bytes
        if kernel.scratch_bytes:
            scratch_offsets[index] = end
        offsets[output] = align(end + kernel.scratch_bytes, 4)
        offsets[first] = offsets[output] + align(lead, 4)
        end = align(max(offsets[tensor] + tensor.size_bytes for tensor in (first, output)), 4)
        for tensor in others:
            offsets[tensor] = end
            end = align(end + tensor.size_bytes, 4)
    return Plan(end, offsets, scratch_offsets)


def check_layers(layers, board, folder, monkeypatch):
    monkeypatch.setattr(backend, "plan_memory", tightest_plan)
    model = layers.finish()
    archive = compile_archive(model, folder, target=TARGETS[board])
    with benchmark.deployed(archive, board, folder) as (device, _):
        assert wrong_layers(device, model, layers.cases(2)) == []


def check_graph(model, board, folder):
    archive = microrig.compile(model.write(folder), folder / "model.tar", board=board)
    with benchmark.deployed(archive, board, folder) as (device, _):
        assert wrong_layers(device, model.data, model.cases(2)) == [], model.kinds


def test_shape_sweeps(board, tmp_path, monkeypatch):
    check_layers(sweep([*SWEEPS, tables]), board, tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 4))
def test_many_random_shapes(board, seed, tmp_path, monkeypatch):
    check_layers(sweep([random_shapes] * 12, seed), board, tmp_path, monkeypatch)


@pytest.mark.parametrize("kinds", [SPECIAL_KINDS, CORE_KINDS], ids=["special", "mixed"])
def test_random_graph(board, kinds, tmp_path):
    seed = list(TARGETS).index(board)
    check_graph(random_model(seed, kinds=kinds, length=12, largest=12), board, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 110))
def test_many_random_graphs(board, seed, tmp_path):
    kinds = SPECIAL_KINDS + CORE_KINDS * (seed % 2)
    check_graph(random_model(seed, kinds=kinds, length=10, largest=20), board, tmp_path)


@pytest.mark.parametrize("name", benchmark.MODELS)
def test_model_is_bit_exact_and_within_its_budget(board, name, tmp_path):
    model = needs.shared(f"models/{name}_int8.tflite")
    vectors = np.load(needs.shared(f"vectors/{name}_int8.npz"))
    archive = microrig.compile(model, tmp_path / "model.tar", board=board)
    with benchmark.deployed(archive, board, tmp_path) as (device, report):
        cost = benchmark.cost_of(name, device, report)
        case = {device.inputs[0].name: vectors["input"][1]}
        assert wrong_layers(device, model, [case]) == []
    if board != "host":
        assert benchmark.shortfalls(board, name, cost) == []
    if name == "kws" and board in CPU_FLAGS:
        assert_a_link_of_the_model_alone_agrees(model, case, board, cost, tmp_path)


def assert_a_link_of_the_model_alone_agrees(model, case, board, cost, folder):
    """That is how CMSIS-NN was measured. It has another clock, and none of our firmware."""
    archive = compile_archive(model, folder, target=TARGETS[board], name="model")
    alone = BareModel(archive, board, flags=("-O2", "-fhosted"))
    _, instructions = alone.run(case)
    assert cost == pytest.approx((instructions.sum(), *alone.linked_alone()), rel=0.005)
