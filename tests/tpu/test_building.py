"""Compiling, and building with the real libtpu."""

import fcntl
import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import pytest

import microrig
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.stablehlo.module import lower_graph
from microrig.errors import ArchiveError, BuildError, MissingDependencyError, UsageError
from microrig.platforms.tpu.executable import (
    EXECUTABLE,
    STABLEHLO,
    build_through_cache,
    report_of_build,
)
from microrig.project.archive import read_archive
from tests.support import needs

pytestmark = pytest.mark.usefixtures("offline")


def stablehlo(archive):
    return read_archive(archive).read("codegen/stablehlo/model.mlir").decode()


def test_precision_defaults_to_full(tmp_path):
    model = needs.shared("models/resnet_float.tflite")

    def precisions(**options):
        archive = microrig.compile(model, tmp_path / "a.tar", board="tpu-v4", options=options)
        return re.findall(r"precision_config = \[#stablehlo<precision (\w+)", stablehlo(archive))

    assert precisions() == ["HIGHEST"] * 10
    assert precisions(precision="bfloat16") == ["DEFAULT"] * 10
    with pytest.raises(UsageError, match="full, high, bfloat16"):
        precisions(precision="fp8")


def test_archives_are_refused_by_the_other_platforms(archive, tmp_path):
    with pytest.raises(ArchiveError, match="'stablehlo' back end"):
        microrig.create_project(archive, tmp_path / "project", board="host")
    with pytest.raises(ArchiveError, match="'c' back end"):
        microrig.create_project(
            needs.shared("archives/add_aot.tar"), tmp_path / "p", board="tpu-v4"
        )


def test_the_report_has_the_compilers_figures(built):
    with microrig.open_project(built) as project:
        report = project.report()
    assert (report["board"], report["details"]["device_kind"]) == ("tpu-v5e", "TPU v5 lite")
    # The model has 264,192 weights, and uses each in one multiplication and one addition.
    assert report["flash_bytes"] > 264_192
    assert report["details"]["cost"]["operations"] >= 2 * 264_192
    assert report["ram_bytes"] >= 2 * 640
    assert f"{report['flash_bytes']:,} bytes" in " ".join(report["notes"])


def test_the_executable_comes_from_the_cache_until_an_input_changes(built, tmp_path, monkeypatch):
    first = (built / EXECUTABLE).read_bytes()
    (tmp_path / "make").write_text("#!/bin/sh\necho 'error: make ran'; exit 1\n")
    (tmp_path / "make").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (built / EXECUTABLE).write_bytes(b"damaged")
    with microrig.open_project(built) as project:
        project.build()
        assert (built / EXECUTABLE).read_bytes() == first
        with pytest.raises(BuildError, match="make ran"):
            project.build({"board": "tpu-v4"})
        assert not (built / EXECUTABLE).exists()
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_tpu_scoped_vmem_limit_kib=8192")
    with microrig.open_project(built) as project, pytest.raises(BuildError, match="make ran"):
        project.build()


@pytest.mark.parametrize(
    "machine, message", [("x86_64", r"pip install '\.\[tpu\]'"), ("arm64", "needs Linux on x86-64")]
)
def test_a_missing_compiler_is_named_with_a_step_that_helps(built, monkeypatch, machine, message):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    with pytest.raises(MissingDependencyError, match=message):
        build_through_cache(built, pytest.fail)


def test_plain_make_waits_for_its_turn_and_builds(built, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    subprocess.run(["make", "clean"], cwd=built, check=True)
    command = ["make", f"PYTHON={sys.executable}", "BOARD=tpu-v5p"]
    with suppress(FileExistsError):
        open("/tmp/microrig-libtpu.lock", "x").close()
    with open("/tmp/microrig-libtpu.lock") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with subprocess.Popen(command, cwd=built, stderr=subprocess.PIPE, text=True) as make:
            assert any("Waiting for another build" in line for line in make.stderr)
            assert not (built / EXECUTABLE).exists()
            turn.close()
            assert make.wait() == 0
    assert report_of_build(built)["details"]["device_kind"] == "TPU v5"


def test_a_model_that_is_too_large_fails_the_build(built):
    column, row = Tensor("a", (100_000, 1), "float32"), Tensor("b", (100_000,), "float32")
    table = Tensor("c", (100_000, 100_000), "float32")
    graph = Graph([column, row], [table], [Operator("maximum", [column, row], [table])])
    (built / STABLEHLO).write_text(lower_graph(graph, "HIGHEST", "large"))
    with microrig.open_project(built) as project, pytest.raises(BuildError) as failure:
        project.build()
    assert "too large for one tpu-v5e chip" in str(failure.value)
    assert "Traceback" not in str(failure.value)
    assert not (built / EXECUTABLE).exists()


def internet_calls(log, *command):
    """Every system call of a process tree that names an internet address, and its programs."""
    tracer = [needs.program("strace"), "-f", "--seccomp-bpf", "-e", "trace=network,execve"]
    subprocess.run([*tracer, "-s", "200", "-o", log, *command], check=True)
    lines = log.read_text().splitlines()
    calls = [line for line in lines if re.search(r"(connect|send\w*)\(.*AF_INET", line)]
    return calls, "\n".join(line for line in lines if "execve(" in line)


def test_compiling_and_building_make_no_network_call(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        control = f"import socket; socket.create_connection({server.getsockname()})"
        assert internet_calls(tmp_path / "control", sys.executable, "-c", control)[0]
    monkeypatch.setenv("MICRORIG_NO_CACHE", "1")
    script = (
        "import sys, microrig; _, model, folder = sys.argv\n"
        "archive = microrig.compile(model, folder + '.tar', board='tpu-v6e')\n"
        "with microrig.create_project(archive, folder, board='tpu-v6e') as p: p.build()"
    )
    arguments = [needs.shared("models/ad_int8.tflite"), tmp_path / "project"]
    calls, programs = internet_calls(tmp_path / "log", sys.executable, "-c", script, *arguments)
    assert '"worker", "compile"' in programs
    assert calls == []


def test_the_users_environment_cannot_undo_the_offline_settings(worker_folder, tmp_path):
    """Against a stand-in for JAX, which only shows what it would have been started with."""
    (tmp_path / "jax.py").write_text("import os, sys; print(dict(os.environ)); sys.exit()")
    unwanted = {"TPU_SKIP_MDS_QUERY": "0", "JAX_PLATFORMS": "tpu", "JAX_FORCE_TPU_INIT": "1"}
    seen = subprocess.check_output(
        [sys.executable, "-m", "worker", "compile", "none", "tpu-v4", tmp_path / "none"],
        cwd=worker_folder,
        env={**unwanted, "PYTHONPATH": str(tmp_path)},
        stderr=subprocess.STDOUT,
        text=True,
    )
    for setting in ("'TPU_SKIP_MDS_QUERY': '1'", "'JAX_PLATFORMS': 'cpu'", "'v4-8'", "'localhost'"):
        assert setting in seen
    assert "JAX_FORCE_TPU_INIT" not in seen
