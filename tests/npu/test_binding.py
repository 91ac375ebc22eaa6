"""microrig.ethosu as a user meets it."""

import gc
import sys
import threading
import time

import numpy as np
import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1
from numpy.testing import assert_array_equal

from microrig import _ethosu
from microrig.errors import UsageError
from microrig.ethosu import Counters, Simulator, load
from tests.npu.streams import ACCELERATORS, ARENA, U55, Bench, payload, word
from tests.support import needs, vela


@pytest.fixture(scope="module")
def kws_file(tmp_path_factory):
    model = needs.shared("models/kws_int8.tflite").read_bytes()
    return vela.compile_raw(model, tmp_path_factory.mktemp("kws"))


def test_runs_velas_raw_output(kws_file):
    vectors = np.load(needs.shared("vectors/kws_int8.npz"))
    simulator = load(kws_file)
    for case, expected in zip(vectors["input"], vectors["expected"], strict=True):
        assert_array_equal(vela.infer(simulator, [case], [expected])[0], expected)
    assert simulator.counters.multiply_accumulates == 2_656_768


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_names_the_accelerator(accelerator):
    simulator = Simulator(payload(word("NPU_OP_STOP"), accelerator))
    assert simulator.accelerator == accelerator.name.lower().replace("_", "-")


def test_disassembles_every_command_that_vela_knows():
    wanted = [(code.name, 7, None) for code in cmd0] + [(code.name, 7, 99) for code in cmd1]
    commands = Simulator(payload(part for each in wanted for part in word(*each))).disassemble()
    assert [command[1:] for command in commands] == wanted
    assert str(commands[0]).split() == ["0x000000", "NPU_OP_STOP", "7"]
    assert commands[-1].offset == 4 * len(cmd0) + 8 * (len(cmd1) - 1)


def test_steps_by_operation_and_counts():
    bench = Bench(0, U55)
    operation, values, weights = bench.small_convolution()
    simulator = bench.simulator()
    assert simulator.step().name == "NPU_OP_CONV"
    assert_array_equal(simulator.last_output(), values @ weights.T)
    assert simulator.step().name == "NPU_OP_STOP"
    assert simulator.step() is None
    assert simulator.counters == Counters(
        commands=len(simulator.disassemble()),
        convolutions=1,
        depthwise_convolutions=0,
        poolings=0,
        elementwise_operations=0,
        dma_transfers=0,
        multiply_accumulates=2 * 2 * 8 * 8,
        bytes_read=32 + operation.weights[0].length + operation.biases[0].length,
        bytes_written=32 * 4,
    )
    simulator.restart()
    assert not any(simulator.counters)
    assert simulator.step().name == "NPU_OP_CONV"


def test_weights_that_change_in_memory_are_decoded_again():
    bench, other = Bench(0, U55), Bench(0, U55)
    other.values(3, "int32")
    _, values, _ = bench.small_convolution()
    _, _, new_weights = other.small_convolution()
    simulator = bench.simulator()
    simulator.run()
    bench.constants[:] = other.constants
    simulator.run()
    assert_array_equal(simulator.last_output(), values @ new_weights.T)


def test_memory_is_shared_and_kept_alive():
    bench = Bench(0, U55)
    operation, values, weights = bench.small_convolution()
    simulator = bench.simulator()
    del bench
    gc.collect()
    simulator.run()
    start = operation.ofm.tiles.addresses[0]
    stored = simulator.memory(ARENA)[start : start + 128].view(np.int32)
    assert_array_equal(stored, (values @ weights.T).ravel())
    with pytest.raises(UsageError, match="Region 4 is not mapped"):
        simulator.memory(4)


def test_a_run_releases_the_gil():
    idle_stream = payload(word("NPU_OP_IRQ") * 100_000 + word("NPU_OP_STOP"))
    seen, go = threading.Event(), threading.Event()
    watcher = threading.Thread(target=lambda: go.wait() and seen.set())
    watcher.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The watcher can then only run when this thread lets go.
    try:
        go.set()
        give_up = time.monotonic() + 60
        while not seen.is_set() and time.monotonic() < give_up:
            _ethosu.Simulator(idle_stream).run_for(1.0)
        assert seen.is_set()
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


def test_a_run_has_a_deadline(kws_file):
    with pytest.raises(TimeoutError):
        load(kws_file).run(timeout=0)


@pytest.mark.parametrize("memory", [4096, np.zeros((4, 4), np.uint8)[:, :2]])
def test_a_region_must_be_contiguous_memory(memory):
    with pytest.raises(UsageError, match="Region 1 cannot be used in place"):
        Simulator(payload(word("NPU_OP_STOP")), {1: memory})


def test_a_tflite_file_is_not_raw_output():
    with pytest.raises(UsageError, match=r"not a zip file.*--output-format raw"):
        load(needs.REPO / "examples/digits/digits.tflite")


@pytest.mark.parametrize("keep", [0, 10, 5000])
def test_a_damaged_file_is_named(kws_file, tmp_path, keep):
    path = tmp_path / "cut.npz"
    path.write_bytes(kws_file.read_bytes()[:keep])
    with pytest.raises(UsageError, match=r"Cannot load .*cut\.npz.*--output-format raw"):
        load(path)
