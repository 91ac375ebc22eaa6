"""Templates in microTVM's style, on the standalone_crt layout of our runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import microrig as rig
from microrig.compat import get_standalone_crt_dir
from microrig.errors import ArchiveError, DeviceError, LinkError
from tests.support import handmade_archives, needs
from tests.support.command import microrig

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]


def built(template, archive, folder, **options):
    options = {"build_system": "make", **options}
    project = rig.create_project(archive, folder, template=template, options=options)
    project.build()
    return project


@pytest.fixture(scope="module")
def adder(old_template, tmp_path_factory):
    archive = needs.shared("archives/add_operator.tar")
    with built(old_template, archive, tmp_path_factory.mktemp("adder"), sanitize=True) as project:
        yield project


def test_the_command_line_from_create_to_run(old_template, tmp_path):
    project, vectors = tmp_path / "new/project", np.load(needs.shared("vectors/kws_int8.npz"))
    np.save(tmp_path / "in.npy", vectors["input"][:2])
    archive = needs.shared("archives/kws_graph_params.tar")
    microrig("create", project, archive, "--template", old_template, "-O", "build_system=make")
    microrig("build", project)
    microrig("flash", project, "-O", "stamp=here")
    assert (project / "flashed").read_text() == "here"
    result = microrig(
        "run", project, "--input", tmp_path / "in.npy", "--output", tmp_path / "o.npz"
    )
    assert "builds only from scratch" in result.stderr
    (outputs,) = np.load(tmp_path / "o.npz").values()
    np.testing.assert_array_equal(outputs, vectors["expected_legacy"][:2])


def test_a_model_from_our_compiler_under_cmake(old_template, tmp_path):
    needs.program("cmake")
    needs.modules("tvm", "tflite")
    vectors = np.load(needs.shared("vectors/ad_int8.npz"))
    np.save(tmp_path / "in.npy", vectors["input"][:3])
    microrig(
        *("run", needs.shared("models/ad_int8.tflite"), "--template", old_template),
        *("-O", "build_system=cmake", "--input", tmp_path / "in.npy"),
        *("--output", tmp_path / "out.npz"),
    )
    (outputs,) = np.load(tmp_path / "out.npz").values()
    np.testing.assert_array_equal(outputs, vectors["expected"][:3])


def test_kernels_that_are_linked_last_get_their_workspace(old_template, tmp_path):
    needs.program("cmake")
    vectors, archive = np.load(needs.shared("vectors/kws_int8.npz")), "archives/kws_aot.tar"
    project = built(old_template, needs.shared(archive), tmp_path / "p", build_system="cmake")
    with project, project.connect() as device:
        (output,) = device.run({device.inputs[0].name: vectors["input"][0]}).values()
    np.testing.assert_array_equal(output, vectors["expected_legacy"][0])


def test_calls_logs_and_timing_leave_no_memory_behind(adder):
    a, b, total = np.int8([2, 3]), np.int8([4]), np.int8([0, 0])
    with adder.connect() as device:
        blocks = device.call("port.report", "blocks")
        device.call("add", a, b, total)
        assert total.tolist() == [6, 7]
        assert min(device.time("add", a, b, total, number=2000, repeat=2)) > 0
        assert device.call("port.report", "measurements") == 1
        assert device.call("port.report", "blocks") == blocks
        assert device.logs[0] == "asked for blocks"
        assert not any("too detailed" in line for line in device.logs)
        device.call("port.report", "x" * 1000)
        assert len(device.logs[-1]) == 255


def test_a_full_pool_is_an_error_and_the_session_goes_on(adder):
    with adder.connect() as device:
        with pytest.raises(DeviceError, match="TVMPlatformMemoryAllocate cannot give"):
            device.call("port.report", np.zeros(2 << 20, np.int8))
        assert device.call("port.report", "measurements") == 0


def test_a_failed_check_is_logged_and_aborts(adder):
    with adder.connect() as device:
        with pytest.raises(LinkError, match="closed"):
            device.call("port.report", "a", "b")
        assert device.logs[-1].endswith("Check failed: count == 1: got 2 arguments")


def test_the_allocators_and_the_sample_port(tmp_path):
    crt = Path(get_standalone_crt_dir())
    (tmp_path / "crt_config.h").write_bytes((crt / "templates/crt_config.h.template").read_bytes())
    sources = [
        *crt.glob("src/runtime/crt/memory/*.c"),
        *crt.glob("src/runtime/crt/common/*.c"),
        crt / "templates/platform.c.template",
        Path(__file__).parent / "allocators.c",
    ]
    flags = [*STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command = ["cc", *flags, "-I", crt / "include", "-I.", "-o", "check", "-xc", *sources]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "check"], check=True)


def test_the_layer_compiles_for_a_microcontroller(tmp_path):
    crt = Path(get_standalone_crt_dir())
    config = tmp_path / "crt_config.h"
    config.write_text("#define TVM_CRT_MAX_PACKET_SIZE_BYTES 100\n")
    variables = {
        "CC": needs.program("arm-none-eabi-gcc"),
        "BUILD_DIR": tmp_path,
        "CRT_CONFIG": config,
        "EXTRA_CFLAGS": " ".join([*STRICT, "-mcpu=cortex-m0"]),
    }
    subprocess.run(["make", "-C", crt, *(f"{k}={v}" for k, v in variables.items())], check=True)
    assert len(list(tmp_path.glob("lib*.a"))) == 8


def test_the_layout_is_mended_and_respects_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MICRORIG_CACHE_DIR", str(tmp_path / "cache"))
    makefile = Path(get_standalone_crt_dir(), "Makefile")
    original = makefile.read_text()
    makefile.write_text("edited")
    assert Path(get_standalone_crt_dir(), "Makefile").read_text() == original

    code = "import microrig.compat as c, os; print(d := c.get_standalone_crt_dir()); os.stat(d)"
    env = {**os.environ, "MICRORIG_NO_CACHE": "1"}
    temporary = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()
    assert not temporary.startswith(str(tmp_path))
    assert not Path(temporary).exists()


def test_our_own_projects_have_none_of_the_layer(small_archive, tmp_path):
    rig.create_project(small_archive, tmp_path / "p").close()
    files = [path for path in (tmp_path / "p").rglob("*") if path.is_file()]
    assert files and not any(b"TVMPlatform" in path.read_bytes() for path in files)


def test_the_handler_gets_a_checked_plain_tar(old_template, tmp_path):
    settings = {"template": old_template, "options": {"build_system": "make"}}
    members = handmade_archives.operator()
    packed = handmade_archives.write_tar(tmp_path / "good.tgz", members, "w:gz")
    rig.create_project(packed, tmp_path / "good", **settings).close()
    assert (tmp_path / "good/model/metadata.json").is_file()

    unsafe = handmade_archives.write_tar(tmp_path / "bad.tar", {**members, "../outside": "x"})
    with pytest.raises(ArchiveError, match="outside"):
        rig.create_project(unsafe, tmp_path / "bad", **settings)
    assert not (tmp_path / "bad").exists()
