import json
import sys
import threading
import types
from contextlib import contextmanager

import pytest

from microrig.compiler.archive import write_archive
from microrig.compiler.tuning.records import read_records, winner_of
from microrig.errors import FlashError
from microrig.lab.pool import Pool
from microrig.lab.tuning import Bench, create_builder, create_runner, tune_model
from tests.support import needs
from tests.support.command import microrig
from tests.support.compiled import unpack


def test_tuning_resumes_and_its_records_make_the_model_faster(convolution, tmp_path):
    needs.program("arm-none-eabi-gcc")
    needs.program("qemu-system-arm")
    board, path = ("--board", "mps2-an386"), tmp_path / "the records.jsonl"
    assert "[1/1] conv2d" in microrig("tune", convolution, *board, "--trials=1", "-o", path).stderr
    first = read_records(path)
    result = microrig("tune", convolution, *board, "--trials=3", "-j2", "-o", path)
    assert "[3/3]" in result.stderr and "[1/3]" not in result.stderr
    assert "instruction counts, not cycles" in result.stdout
    records = read_records(path)
    assert records[: len(first)] == first
    tried = [record.sizes for record in records if record.sizes]
    assert len(tried) == len(set(tried)) == 3

    default, tuned = (
        json.loads(microrig("run", convolution, *board, "--check", "--json", *extra).stdout)
        for extra in ([], ["--records", path])
    )
    saved = records[0].cost - winner_of(records).cost
    assert default["instructions"] - tuned["instructions"] == pytest.approx(saved, rel=0.02)


class SabotagedBench(Bench):
    """Before each measurement, puts the next of `faults` into the candidate's C, or raises it."""

    def __init__(self, faults):
        super().__init__("host", Pool())
        self.faults = list(faults)

    def measure(self, archive, inputs):
        fault = self.faults.pop(0)
        if isinstance(fault, Exception):
            raise fault
        folder, manifest = unpack(archive)
        files = {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*.[ch]")}
        entry, source = "int32_t candidate_run(void) {", "codegen/host/src/candidate.c"
        assert entry in files[source]
        files[source] = files[source].replace(entry, entry + fault)
        write_archive(archive, manifest, files)
        return super().measure(archive, inputs)


def test_each_failure_is_one_record_with_its_kind_and_the_next_trial_runs(convolution, tmp_path):
    faults = ["", "not C;", "return 0;", "__builtin_trap();", FlashError("No probe."), ""]
    path = tmp_path / "records"
    tune_model(convolution, path, SabotagedBench(faults), 5, {}, lambda *_: None)
    lines = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    assert " ".join(line["kind"] for line in lines) == "ok build wrong-output device flash ok"
    assert [bool(line["message"]) for line in lines] == [line["cost"] is None for line in lines]


def test_the_boards_of_a_lab_measure_at_once(convolution, tmp_path):
    lab = tmp_path / "lab.toml"
    entry = '[[board]]\nname = "{}"\ntype = "host"\ntags = ["shelf"]\n'
    lab.write_text("version = 1\n" + entry.format("tuning-left") + entry.format("tuning-right"))
    both, used = threading.Barrier(2, timeout=200), []

    class MeetingPool(Pool):
        @contextmanager
        def session(self, *arguments):
            with super().session(*arguments) as session:
                used.append(session.unit.name)
                if len(used) > 1:
                    both.wait()
                yield session

    bench = Bench("shelf", MeetingPool(lab))
    (task,) = tune_model(convolution, tmp_path / "records", bench, 2, {}, lambda *_: None)
    assert [record.kind for record in task.records] == ["ok"] * 3
    assert sorted(used[1:]) == ["tuning-left", "tuning-right"]


def test_a_board_that_never_works_is_an_error(convolution, tmp_path):
    result = microrig("tune", convolution, "-o", tmp_path / "r", "-O", "cflags=-nonsense", status=1)
    assert "No kernel could be measured" in result.stderr and "-nonsense" in result.stderr


def test_special_kernels_and_accelerators_are_not_tuned(tmp_path):
    digits = needs.REPO / "examples/digits/digits.tflite"
    assert "nothing to tune" in microrig("tune", digits, "-o", tmp_path / "r").stdout
    result = microrig("tune", digits, "--board=ethos-u55-128", "-o", tmp_path / "r", status=2)
    assert "compiler of its own" in result.stderr


def product(scale=1.0):
    from tvm import te

    a, b = te.placeholder((8, 8), name="a"), te.placeholder((8, 8), name="b")
    k = te.reduce_axis((0, 8))
    c = te.compute((8, 8), lambda i, j: te.sum(a[i, k] * b[k, j] * scale, k), name="c")
    return te.create_prim_func([a, b, c])


def test_metaschedule_measures_its_own_candidates_on_a_board(tmp_path, monkeypatch):
    from tvm.s_tir import meta_schedule as ms

    # TVM would spend half a minute defining intrinsics for GPUs, which this search never uses.
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    function = product()
    database = ms.tune_tir(
        function,
        {"kind": "llvm", "num-cores": 1},
        str(tmp_path),
        max_trials_global=3,
        builder=create_builder("host"),
        runner=create_runner("host", reference=function),
        cost_model="random",
        strategy="replay-trace",
        seed=1,
    )
    seconds = [float(record.run_secs[0]) for record in database.get_all_tuning_records()]
    assert len(seconds) == 3 and all(0 < each < 100 for each in seconds)


def test_the_builder_and_the_runner_report_failures_by_kind():
    import tvm
    from tvm import te
    from tvm.s_tir import meta_schedule as ms

    half = te.placeholder((2,), "float16")
    unsupported = te.create_prim_func([half, te.compute((2,), lambda i: half[i])])
    modules = [tvm.IRModule({"main": function}) for function in (unsupported, product(2.0))]
    target = tvm.target.Target("llvm")
    refused, wrong = create_builder().build([ms.builder.BuilderInput(m, target) for m in modules])
    assert refused.error_msg.startswith("compile: ")
    runner = create_runner(reference=product())
    (future,) = runner.run([ms.runner.RunnerInput(wrong.artifact_path, "cpu", [])])
    assert future.result().error_msg.startswith("wrong-output: ")
