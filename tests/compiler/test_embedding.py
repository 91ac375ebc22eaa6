"""The generated C in other people's programs."""

import numpy as np
import pytest

from tests.support import needs
from tests.support.compiled import compile_archive, run_tool, unpack
from tests.support.tflite_builder import ModelBuilder

CPP_MAIN = """
#include <cstdio>
#include "negate.h"
int main() {
  for (int index = 0; index < NEGATE_INPUT0_COUNT; ++index) negate_input0()[index] = int8_t(index);
  if (negate_run_layer(-1) == 0 || negate_run_layer(NEGATE_LAYER_COUNT) == 0) return 1;
  if (negate_run() != 0) return 2;
  std::printf("%g", NEGATE_OUTPUT0_SCALE * (negate_output0()[3] - NEGATE_OUTPUT0_ZERO_POINT));
}
"""


def test_the_example_links_two_models(tmp_path):
    names, cmake, build = ("kws_int8", "resnet_int8"), needs.program("cmake"), tmp_path / "a build"
    first, second = (needs.shared(f"models/{name}.tflite") for name in names)
    run_tool(
        *(cmake, "-S", needs.REPO / "examples/embed", "-B", build),
        *(f"-DFIRST_MODEL={first}", f"-DSECOND_MODEL={second}"),
        f"-DMICRORIG={needs.program('microrig')}",
        "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Werror",
    )
    run_tool(cmake, "--build", build)
    expected = []
    for role, name in zip(("first", "second"), names, strict=True):
        vectors = np.load(needs.shared(f"vectors/{name}.npz"))
        vectors["input"][0].tofile(tmp_path / role)
        scores = (vectors["expected"][0].astype(int) + 128) / 256
        expected.append(f"{role}: class {scores.argmax()}, score {scores.max():.3f}")
    printed = run_tool(build / "two_models", tmp_path / "first", tmp_path / "second")
    assert printed.decode().splitlines() == expected


@pytest.mark.parametrize(("c", "cpp"), [("gcc", "g++"), ("clang", "clang++")])
def test_the_header_works_from_cpp(c, cpp, tmp_path):
    builder = ModelBuilder()
    inputs = [builder.input((4,), "int8", 0.5), builder.constant(np.int8([-1]), 1.0)]
    output = builder.operator("MUL", inputs, builder.tensor((4,), "int8", 0.25, -7), "MulOptions")
    folder, _ = unpack(compile_archive(builder.finish([output]), tmp_path, name="negate"))
    (tmp_path / "main.cpp").write_text(CPP_MAIN)
    flags = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", folder / "codegen/host/include")
    run_tool(needs.program(c), *flags, "-c", folder / "codegen/host/src/negate.c", cwd=tmp_path)
    run_tool(needs.program(cpp), *flags, "-std=c++11", "main.cpp", "negate.o", cwd=tmp_path)
    assert run_tool(tmp_path / "a.out") == b"-1.5"
