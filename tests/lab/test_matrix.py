import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from microrig.errors import UsageError
from microrig.lab import leases
from microrig.lab.lab_file import read_lab
from microrig.lab.matrix.measure import Conditions, run_job
from microrig.lab.matrix.plan import plan_jobs
from microrig.lab.matrix.records import Record, read_report
from microrig.lab.matrix.reports import write_reports
from microrig.lab.pool import Pool
from microrig.transport.deadline import Deadline
from microrig.transport.process import Child
from tests.support import needs
from tests.support.attached_board import needs_board
from tests.support.command import microrig
from tests.support.processes import assert_all_end, descendants, eventually

MATRIX = [sys.executable, "-m", "microrig", "matrix"]
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SIX_SIZES = "workspace_size_bytes=" + ",".join(str(100_000 + step) for step in range(6))


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def archive():
    return needs.shared("archives/add_aot.tar")


class Cluster(ExitStack):
    """A real Dask scheduler, and workers, each a process."""

    def start_scheduler(self, found):
        command = [*DASK, "scheduler", *LOOPBACK, "--port=0", "--scheduler-file", found]
        self.scheduler = self.enter_context(Child(command))
        eventually(lambda: found.exists() and found.read_text().rstrip().endswith("}"))
        self.address = json.loads(found.read_text())["address"]

    def start_worker(self, *flags, env=None):
        command = [*DASK, "worker", self.address, *LOOPBACK, "--no-nanny", "--nthreads=1", *flags]
        worker = self.enter_context(Child(command, env=env))
        eventually(lambda: "Registered to" in worker.tail(50))
        return worker


@pytest.fixture
def cluster(tmp_path):
    needs.modules("distributed")
    with Cluster() as cluster:
        cluster.start_scheduler(tmp_path / "scheduler.json")
        yield cluster


def results():
    with open("matrix-report/report.json") as file:
        return json.load(file)["results"]


def test_one_failure_does_not_stop_the_rest_and_text_stays_text(tmp_path):
    needs.modules("tflite_micro")
    needs_board("mps2-an386")
    broken = tmp_path / "=1+1<img src=x onerror=alert(1)>.tflite"
    broken.write_bytes(needs.digits_model().read_bytes()[:500])
    flags = ["--board", "host", "mps2-an386", "-O", "stack_bytes=4096,8192"]
    run = microrig("matrix", broken.name, needs.digits_model(), *flags, status=1)
    assert "[6/6]" in run.stderr
    assert re.search(r"digits.tflite +mps2-an386 stack_bytes=8192 +qemu +passed", run.stdout)
    assert [row["error_kind"] for row in results()] == ["compile"] * 3 + [None] * 3
    emulated = results()[-1]
    assert (emulated["checked_against"], emulated["layer_unit"]) == ("tflite-micro", "instructions")
    total = sum(layer["cost"] for layer in emulated["layers"])
    assert total == pytest.approx(emulated["instructions"], rel=0.05)

    with open("matrix-report/report.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["model"], rows[-1]["ram_bytes"]) == (
        f"'{broken.name}",
        str(emulated["ram_bytes"]),
    )
    suite = ElementTree.parse("matrix-report/junit.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/failure"))) == ("6", 3)
    page = (tmp_path / "matrix-report/report.html").read_text()
    assert "<img" not in page
    assert not re.search("<script|https?:", page)
    assert page.count('<svg class="strip"') == 3


def test_a_regression_past_the_threshold_fails(archive, tmp_path):
    report = json.loads(microrig("matrix", archive, "--json").stdout)
    report["results"][0]["flash_bytes"] /= 1.05
    (tmp_path / "old.json").write_text(json.dumps(report))
    flags = [archive, "--baseline", "old.json"]
    assert "flash_bytes rose 5.0%" in microrig("matrix", *flags, status=1).stderr
    microrig("matrix", *flags, "--threshold", 6)
    assert (
        "nothing would be compared"
        in microrig("matrix", *flags, "-O", "verbose=0", status=2).stderr
    )
    own = ["--baseline", "matrix-report/report.json"]
    assert "overwrite its baseline" in microrig("matrix", archive, *own, status=2).stderr


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_four_models_on_five_boards_give_a_complete_report():
    needs.modules("tvm", "tflite_micro", "ethosu")
    emulated = ["mps2-an386", "mps3-an547", "riscv32-virt"]
    for board in emulated:
        needs_board(board)
    models = [needs.shared(f"models/{name}_int8.tflite") for name in ("ad", "kws", "resnet", "vww")]
    microrig("matrix", *models, "--board", "host", *emulated, "ethos-u55-128", timeout=3500)
    assert [row["checked_against"] for row in results()] == ["tflite-micro"] * 20
    on_cpu = {layer["operator"] for row in results()[::5] for layer in row["layers"]}
    for row in results():
        assert all(row[name] for name in ("seconds", "flash_bytes", "ram_bytes", "layers"))
        assert bool(row["instructions"]) == (row["board"] in emulated)
        assert bool(row["estimated_cycles"]) == (row["board"] == "ethos-u55-128")
        assert {layer["operator"] for layer in row["layers"]} <= on_cpu
    with open("matrix-report/report.html", encoding="utf-8") as page:
        assert page.read().count('<svg class="strip"') == 20


def test_the_npus_operators_have_the_cpus_names():
    needs.modules("ethosu")
    microrig("matrix", needs.digits_model(), "--board", "host", "ethos-u55-128", "--no-check")
    on_cpu, on_npu = ({layer["operator"] for layer in row["layers"]} for row in results())
    assert {"conv2d", "fully_connected"} <= on_npu <= on_cpu


def test_damaged_onnx_and_a_busy_board_each_cost_one_result(archive, suite):
    needs.modules("onnx", "tvm")
    lab = suite.lab({"name": "only", "type": "host"})
    damaged = suite.write("cut.onnx", "location")
    with closing(leases.acquire(read_lab(lab), "nightly job", Deadline(0), print)):
        run = microrig("matrix", damaged, archive, "--lab", lab, "--wait", 3, status=1)
    assert "Waiting for a board. 'only' is held by nightly job" in run.stderr
    assert [row["status"] for row in results()] == ["failed", "lab failure"]


def test_a_killed_run_leaves_no_process_and_resumes(archive):
    command = [*MATRIX, archive, "-O", SIX_SIZES, "-j1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr.readline().startswith("[1/6]")
        children = eventually(lambda: descendants(run.pid))
        run.kill()
    assert_all_end(children)
    progress = microrig("matrix", archive, "-O", SIX_SIZES).stderr
    resumed = int(re.search(r"Resuming: (\d) of 6", progress)[1])
    assert progress.count(": passed") == 6 - resumed
    assert [row["status"] for row in results()] == ["passed"] * 6
    assert not os.path.exists("matrix-report/unfinished.jsonl")


def test_a_missing_board_is_the_labs_failure(archive, suite):
    needs_board("mps2-an386")
    lab = suite.lab(
        {"name": "gone", "type": "mps2-an386", "serial_number": "451", "flash_runner": "none"}
    )
    microrig("matrix", archive, "--lab", lab, "--board", "gone", "host", status=1)
    assert [row["status"] for row in results()] == ["lab failure", "passed"]
    assert len(ElementTree.parse("matrix-report/junit.xml").findall(".//error")) == 1


def test_a_job_imports_nothing_from_the_working_folder(archive, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('a file of the user')")
    (job,) = plan_jobs([archive], Pool().targets("host"), {}, check=False)
    assert run_job(job, Conditions("a run", 0, 300)).error is None


def test_a_misspelt_option_stops_it_before_it_starts(archive):
    assert "Did you mean 'cflags'" in microrig("matrix", archive, "-O", "cflag=a", status=2).stderr


def test_it_finishes_on_dask_when_a_worker_is_killed(archive, suite, cluster, tmp_path):
    lab = suite.lab({"name": "bench", "type": "host"}, {"name": "nowhere", "type": "host"})
    shelves = [str(shutil.copy(lab, tmp_path / name)) for name in ("one.toml", "two.toml")]
    workers = [
        cluster.start_worker("--resources=bench=1", env={"MICRORIG_LAB": shelf})
        for shelf in shelves
    ]
    model = shutil.copy(archive, tmp_path / "only-here.tar")
    flags = ["--lab", lab, "--board", "bench", "nowhere", "--wait", "10", "-O", SIX_SIZES]
    command = [*MATRIX, model, *flags, "--scheduler", cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert any(": passed" in line for line in run.stderr)
        os.remove(model)
        busy = eventually(lambda: [worker for worker in workers if descendants(worker.pid)])
        os.kill(busy[0].pid, signal.SIGKILL)
        rest = run.stderr.read()
    assert "--resources nowhere=1" in rest
    assert [row["status"] for row in results()] == ["passed"] * 6 + ["lab failure"] * 6


def test_a_scheduler_that_dies_or_is_absent_ends_the_run_and_loses_no_result(archive, cluster):
    cluster.start_worker()
    flags = [archive, "-O", SIX_SIZES, "--scheduler", cluster.address]
    with subprocess.Popen([*MATRIX, *flags], stderr=subprocess.PIPE, text=True) as run:
        assert any(": passed" in line for line in run.stderr)
        os.kill(cluster.scheduler.pid, signal.SIGKILL)
        rest = run.stderr.read()
    assert (run.returncode, "Traceback" in rest) == (1, False), rest
    assert re.search(f"error: .*scheduler at {cluster.address}", rest)
    again = microrig("matrix", *flags, "--wait", 1, status=1).stderr
    assert re.search(r"(?s)Resuming: [1-5] of 6.*cannot be used", again)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.text(), st.text(), st.integers(0, 400))
def test_any_text_survives_the_reports_and_a_cut_report_is_refused(tmp_path, name, error, cut):
    layers = [{"name": name, "operator": error, "cost": 3}]
    record = Record(name, "host", {name: error}, layer_unit="instructions", layers=layers)
    _, report, table, junit = write_reports([record.fail("failed", "build", error)], tmp_path)
    assert read_report(report) == [record]
    assert ElementTree.parse(junit).find(".//failure") is not None
    with open(table, newline="", encoding="utf-8") as file:
        assert len(list(csv.reader(file))) == 2
    report.write_bytes(report.read_bytes()[:cut])
    with pytest.raises(UsageError, match="not a matrix report"):
        read_report(report)
