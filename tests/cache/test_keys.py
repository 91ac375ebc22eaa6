"""Nothing stale comes from the cache or from the last build, whatever changed in between."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import microrig
from microrig.compiler.request import CompileRequest
from microrig.workflow.compiling import _cache_key
from tests.support import handmade_archives as made
from tests.support import needs

# The answer is 1 unless a flag, a header or a library says otherwise.
BODY = """
#if __has_include("answer.h")
#include "answer.h"
#endif
#ifndef ANSWER
#define ANSWER 1
#endif
result->v_int64 = ANSWER;
"""
FAST = "-O0"


@pytest.fixture
def create(tmp_path):
    def create(name, body=BODY, **options):
        archive = made.write_tar(tmp_path / f"{name}.tar", made.operator(body))
        microrig.create_project(
            archive, tmp_path / name, options={"cflags": FAST, **options}
        ).close()
        return tmp_path / name

    return create


def answer(directory):
    """Through a new server, which sees the environment as it is now."""
    with microrig.open_project(directory) as project:
        project.build()
        with project.connect() as device:
            return device.call("probe")


def came_from_the_cache(directory):
    answer(directory)
    return not (directory / "build/make.log").exists()


def define(header, value):
    header.parent.mkdir(exist_ok=True)
    header.write_text(f"#define ANSWER {value}\n")


def add_rules(directory, text):
    makefile = directory / "Makefile"
    last_line = "include firmware.mk"
    makefile.write_text(makefile.read_text().replace(last_line, f"{text}\n{last_line}"))


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_headers_on_a_search_path(create, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "headers"))
    project = create("project")
    assert answer(project) == 1
    for value in (2, 3):
        define(tmp_path / "headers/answer.h", value)
        assert answer(project) == value


def test_a_header_that_a_source_reaches_outside_the_project(create, tmp_path):
    body = f'\n#include "{tmp_path}/outside.h"\n{BODY}'
    define(tmp_path / "outside.h", 2)
    assert answer(create("first", body)) == 2
    define(tmp_path / "outside.h", 3)
    assert answer(tmp_path / "first") == answer(create("second", body)) == 3


def test_a_library_that_the_compiler_command_names(create, tmp_path):
    def build_library(value):
        source = f"int outside(void) {{ return {value}; }}"
        command = ["cc", "-c", "-xc", "-", "-o", tmp_path / "outside.o"]
        subprocess.run(command, input=source, text=True, check=True)

    body = "int outside(void); result->v_int64 = outside();"
    project = create("project", body, compiler=f"cc -Wl,{tmp_path}/outside.o")
    for value in (2, 3):
        build_library(value)
        assert answer(project) == value


def test_a_new_header_that_hides_another(create):
    project = create("project")
    define(project / "crt/include/answer.h", 2)
    assert answer(project) == 2
    define(project / "model/codegen/host/src/answer.h", 3)
    assert answer(project) == 3


def test_rules_that_the_makefile_includes(create):
    project = create("project")
    add_rules(project, "include local.mk")
    for value in (2, 3):
        (project / "local.mk").write_text(f"MODEL_CFLAGS += -DANSWER={value}\n")
        assert answer(project) == value


def test_a_library_source_in_a_folder_of_the_users(create):
    body = "int extra(void); result->v_int64 = extra();"
    for value in (2, 3):
        project = create(f"project{value}", body)
        add_rules(project, "LIBRARY_SOURCES += extra.c")
        (project / "extra.c").write_text(f"int extra(void) {{ return {value}; }}")
        assert answer(project) == value


def test_only_the_environment_that_make_reads_counts(create, monkeypatch):
    assert answer(create("first")) == 1
    for name in ("CFLAGS", "LDFLAGS"):
        monkeypatch.setenv(name, "-DANSWER=2")
    assert came_from_the_cache(create("second"))
    monkeypatch.setenv("INCLUDES", "-DANSWER=3")
    assert answer(create("third")) == 3


def test_the_place_of_a_compiler_or_a_search_path_does_not_count(create, tmp_path, monkeypatch):
    def create_with_tools(name):
        tools = tmp_path / f"{name} tools"
        tools.mkdir()
        (tools / "cc").symlink_to(shutil.which("cc"))
        monkeypatch.setenv("CPATH", str(tools))
        return create(name, compiler=f"'{tools}/cc'")

    assert not came_from_the_cache(create_with_tools("first"))
    assert came_from_the_cache(create_with_tools("second"))


def test_a_port_and_a_board_file(tmp_path):
    def firmware(name):
        with microrig.create_project(archive, tmp_path / name, board=board) as project:
            project.build()
        return (tmp_path / name / "build/firmware").read_bytes()

    needs.program("arm-none-eabi-gcc")
    archive = made.write_tar(tmp_path / "model.tar", made.operator())
    boards = shutil.copytree(microrig.resources.TEMPLATES_DIR / "mcu/boards", tmp_path / "boards")
    board = boards / "mps2-an386.toml"
    first = firmware("first")
    assert firmware("same") == first
    assert not (tmp_path / "same/build/make.log").exists()
    (boards / "mps.c").write_text("\n" + (boards / "mps.c").read_text())
    assert first != (second := firmware("other-port"))
    board.write_text(board.read_text().replace("clock_hz = 25", "clock_hz = 50"))
    assert firmware("other-clock") != second


def archive_key(tmp_path, *folders):
    """Empty if such an archive is not to be cached."""
    script = """
import pathlib, sys
from microrig.compiler.request import CompileRequest
from microrig.workflow.compiling import _cache_key
print(_cache_key(pathlib.Path(sys.argv[1]), CompileRequest()) or "", end="")
"""
    (tmp_path / "model.tflite").write_bytes(b"model")
    return subprocess.run(
        [sys.executable, "-c", script, "model.tflite"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        check=True,
    ).stdout


def test_the_tvm_that_python_would_import_decides(tmp_path):
    for folder in ("old", "new", "checkout"):
        (tmp_path / folder / "tvm").mkdir(parents=True)
        (tmp_path / folder / "tvm/__init__.py").touch()
    (tmp_path / "old/apache_tvm-1.0.dist-info").mkdir()
    (tmp_path / "new/apache_tvm-2.0.dist-info").mkdir()
    assert b"" != archive_key(tmp_path, "old", "new") != archive_key(tmp_path, "new", "old")
    assert archive_key(tmp_path, "checkout", "new") == b""


def test_microrigs_own_source_counts_and_its_place_does_not(tmp_path):
    package = Path(microrig.__file__).parent
    copy = shutil.copytree(package, tmp_path / "copy/microrig")
    keys = {archive_key(tmp_path), archive_key(tmp_path, "copy")}
    assert len(keys) == 1
    for name in ("compiler/kernels/c/copy.c", "project/glue.py", "ethosu.py"):
        (copy / name).write_text((copy / name).read_text() + "\n")
        keys.add(archive_key(tmp_path, "copy"))
    assert len(keys) == 4


def test_external_weights_and_records_count_and_their_places_do_not(tmp_path):
    def key(folder):
        request = CompileRequest(records=folder / "records")
        return _cache_key(folder / "model.onnx", request)

    needs.modules("onnx")
    import onnx

    weights = onnx.numpy_helper.from_array(np.zeros(1024, np.float32), "weights")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], [weights]))
    (here := tmp_path / "here").mkdir()
    onnx.save(model, here / "model.onnx", save_as_external_data=True, location="weights")
    (here / "records").write_text("first")
    keys = {key(here), key(shutil.copytree(here, tmp_path / "there"))}
    assert len(keys) == 1
    for name in ("weights", "records"):
        (here / name).write_bytes(b"\1" + (here / name).read_bytes()[1:])
        keys.add(key(here))
    assert len(keys) == 3
