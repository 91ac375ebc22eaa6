"""The examples, really built and called. Ascend's toolkit is a stand-in that is built here."""

import os
import platform
import struct
import subprocess
import sys

import pytest

from tests.ext.conftest import write_module
from tests.support import needs
from tests.support.command import microrig

EXAMPLES = needs.REPO / "examples/extensions"
SOC = "Ascend910B1"

RELAX_CALLER = """
import sys
import numpy as np, tvm
from tvm import relax
from microrig import ext

ext.load(sys.argv[1], "tvm").register("example.scaled_add", 2.5)
builder = relax.BlockBuilder()
a, b = (relax.Var(name, relax.TensorType((2, 3), "float32")) for name in "ab")
with builder.function("main", [a, b]):
    summed = builder.emit(relax.call_dps_packed("example.scaled_add", (a, b), a.ty))
    builder.emit_func_output(summed)
machine = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tvm.cpu())
x, y = np.random.default_rng(0).normal(size=(2, 2, 3)).astype("float32")
result = machine["main"](tvm.runtime.tensor(x), tvm.runtime.tensor(y)).numpy()
np.testing.assert_allclose(result, x + 2.5 * y, rtol=1e-6)
try:
    tvm.get_global_func("example.scaled_add")(*[tvm.runtime.tensor(np.int8([1]))] * 3)
except ValueError as error:
    print(error)
"""


def python(*arguments):
    result = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_relax_calls_a_custom_operator():
    needs.modules("tvm", "pybind11")
    assert "dense float32" in python(RELAX_CALLER, EXAMPLES / "scaled_add.cpp")


@pytest.mark.slow
def test_the_ethos_u_example_reads_a_payload_from_vela():
    needs.modules("ethosu", "pybind11")
    from ethosu.vela import api

    from microrig import ext

    dma = api.NpuDmaOperation(api.NpuAddressRange(0, 0, 64), api.NpuAddressRange(1, 0, 64))
    accelerator = api.NpuAccelerator.Ethos_U55_128
    words = api.npu_generate_register_command_stream([dma], accelerator)
    module = ext.load(EXAMPLES / "command_counts.cpp", "ethos-u")
    name, counts = module.count(bytes(api.npu_create_driver_payload(words, accelerator)))
    assert name == "ethos-u55-128"
    assert (counts["NPU_OP_DMA_START"], counts["NPU_OP_STOP"]) == (1, 1)
    with pytest.raises(RuntimeError):
        module.count(struct.pack("<I", 7))


def build_library(path, text, *link):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [needs.program("gcc"), "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path]
    subprocess.run([*command, "-xc", "-", *link], input=text.encode(), check=True)


def make_toolkit(home, separate, hardware_devices=8):
    """Nothing here is from CANN but the names of folders, libraries and one function."""
    packages = f"{platform.machine()}-linux/pkg_inc"
    # An older toolkit may have a part of the newer layout.
    (home / packages / "runtime").mkdir(parents=True, exist_ok=True)
    layout = [packages, f"{packages}/profiling", f"{packages}/runtime"]
    folders = layout if separate else ["include/experiment", "include/experiment/msprof"]
    headers = {f"{folder}/part{index}.h": "" for index, folder in enumerate(folders)}
    headers["include/acl/acl.h"] = "\n".join(
        [
            *(f"#include <part{index}.h>" for index in range(len(folders))),
            f"#if defined(SEPARATE_PKG_ARCH) != {int(separate)}\n#error wrong layout\n#endif",
            'extern "C" int aclrtGetDeviceCount(unsigned*);',
            'extern "C" int profiler_version() __attribute__((weak));\n',
        ]
    )
    for name, text in headers.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    libraries = {
        "lib64/libascendcl.so": "int devices(void);"
        "int aclrtGetDeviceCount(unsigned* count) { *count = devices(); return 0; }",
        "lib64/libruntime.so": f"int devices(void) {{ return {hardware_devices}; }}",
        "lib64/libmsprofiler.so": "int profiler_version(void) { return 100; }",
        f"tools/simulator/{SOC}/lib/libruntime_camodel.so": "int devices(void) { return 1; }",
    }
    for name, text in libraries.items():
        build_library(home / name, text)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "tool kit"))
    return tmp_path / "tool kit"


@pytest.fixture
def probe(tmp_path):
    """Its value is the number of devices, plus 100 if the profiler is linked."""
    prelude = """#include <acl/acl.h>
    static int probe() {
      unsigned count;
      aclrtGetDeviceCount(&count);
      return count + (profiler_version ? profiler_version() : 0);
    }"""
    return write_module(tmp_path / "probe.cpp", "probe()", prelude)


def ascend_value(source, keywords, attribute="value"):
    call = f"ext.load(sys.argv[1], 'ascend', {keywords}).{attribute}"
    return int(python(f"import sys; from microrig import ext; print({call})", source))


@pytest.mark.parametrize("separate", [False, True], ids=["experiment", "pkg_inc"])
def test_ascend_links_the_runtime_that_was_asked_for(home, probe, separate):
    make_toolkit(home, separate)
    assert ascend_value(probe, "simulator=False") == 108
    assert ascend_value(probe, f"simulator=True, soc='{SOC}'") == 1


def test_the_ascend_example_imports_and_is_labelled(home, tmp_path):
    make_toolkit(home, separate=True)
    source = EXAMPLES / "ascend_devices.cpp"
    arguments = ["--sdk", "ascend", "--simulator", "--soc", SOC, "-o", tmp_path]
    assert "never been run against CANN" in microrig("ext", "build", source, *arguments).stderr
    libraries = f"{home}/lib64:{home}/tools/simulator/{SOC}/lib"
    command = [sys.executable, "-c", "import ascend_devices; print(ascend_devices.count())"]
    environment = {**os.environ, "LD_LIBRARY_PATH": libraries}
    assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"1\n"


def test_a_new_toolkit_rebuilds_and_a_moved_one_does_not(home, probe, compiler, monkeypatch):
    make_toolkit(home, separate=True)
    assert (ascend_value(probe, "simulator=False"), compiler.new_links()) == (108, 1)
    make_toolkit(home, separate=True, hardware_devices=4)
    assert (ascend_value(probe, "simulator=False"), compiler.new_links()) == (104, 1)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(home.rename(home.with_name("moved"))))
    assert (ascend_value(probe, "simulator=False"), compiler.new_links()) == (104, 0)


def test_ascend_says_what_is_missing(home, probe):
    def error(*arguments, status):
        return microrig("ext", "build", probe, "--sdk", "ascend", *arguments, status=status).stderr

    assert "set_env.sh" in error("--hardware", status=1)
    make_toolkit(home, separate=False)
    assert "either --simulator or --hardware" in error(status=2)
    assert "only one of" in error("--hardware", "--simulator", status=2)
    assert "needs --soc" in error("--simulator", status=2)
    assert f"has: {SOC}" in error("--simulator", "--soc", "Ascend310", status=2)
    (home / "lib64/libmsprofiler.so").unlink()
    assert "libmsprofiler.so" in error("--hardware", status=1)
