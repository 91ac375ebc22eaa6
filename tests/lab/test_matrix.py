import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from microrig.errors import UsageError
from microrig.lab.matrix.records import Record, read_report
from microrig.lab.matrix.reports import write_reports
from microrig.transport.process import Child
from tests.support import needs
from tests.support.attached_board import needs_board
from tests.support.command import microrig
from tests.support.processes import assert_all_end, descendants, eventually

MATRIX = [sys.executable, "-m", "microrig", "matrix"]
SIX_SIZES = "workspace_size_bytes=" + ",".join(str(100_000 + step) for step in range(6))


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def archive():
    return needs.shared("archives/add_aot.tar")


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


def test_a_misspelt_option_stops_it_before_it_starts(archive):
    assert "Did you mean 'cflags'" in microrig("matrix", archive, "-O", "cflag=a", status=2).stderr


def test_it_finishes_on_dask_when_a_worker_is_killed(archive, suite, tmp_path):
    needs.modules("distributed")
    lab = suite.lab({"name": "bench", "type": "host"}, {"name": "nowhere", "type": "host"})
    dask, found = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as cluster:
        cluster.enter_context(
            Child([*dask, "scheduler", *local, "--port=0", "--scheduler-file", found])
        )
        address = json.loads(eventually(lambda: found.exists() and found.read_text(), 120))[
            "address"
        ]
        workers = []
        for name in ("one", "two"):
            own_lab = shutil.copy(lab, tmp_path / f"{name}.toml")
            command = [
                *dask,
                "worker",
                address,
                *local,
                "--no-nanny",
                "--nthreads=1",
                "--resources=bench=1",
            ]
            workers.append(
                cluster.enter_context(Child(command, env={"MICRORIG_LAB": str(own_lab)}))
            )
        eventually(lambda: all("Registered to" in worker.tail(50) for worker in workers), 120)

        model = shutil.copy(archive, tmp_path / "only-here.tar")
        flags = ["--lab", lab, "--board", "bench", "nowhere", "--wait", "5", "-O", SIX_SIZES]
        with subprocess.Popen(
            [*MATRIX, model, *flags, "--scheduler", address], stderr=subprocess.PIPE, text=True
        ) as run:
            seen = ""
            while ": passed" not in seen:
                seen += (line := run.stderr.readline())
                assert line, seen
            os.remove(model)
            busy = eventually(lambda: [worker for worker in workers if descendants(worker.pid)])
            os.kill(busy[0].pid, signal.SIGKILL)
            rest = run.stderr.read()
    assert "--resources nowhere=1" in rest
    assert [row["status"] for row in results()] == ["passed"] * 6 + ["lab failure"] * 6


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
