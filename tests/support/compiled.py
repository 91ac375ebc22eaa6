"""Runs a C archive on this machine with nothing but a C compiler and a small main."""

import itertools
import json
import subprocess
import tarfile
from pathlib import Path

import numpy as np

from microrig.compiler.driver import compile_model
from microrig.compiler.reference import compare, run_reference
from microrig.compiler.request import CompileRequest
from tests.support import needs

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
SANITIZED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")

# Reads an arena, and writes it back after the whole run or, given an argument, after each layer.
_MAIN = """
#include <stdio.h>
#include "{name}.h"
static int show(void) {{ return fwrite({name}_arena, sizeof {name}_arena, 1, stdout) != 1; }}
int main(int count, char** arguments) {{
  (void)arguments;
  while (fread({name}_arena, sizeof {name}_arena, 1, stdin) == 1) {{
    if (count == 1 && ({name}_run() || show())) return 1;
    for (int index = 0; count > 1 && index < {upper}_LAYER_COUNT; ++index) {{
      if ({name}_run_layer(index) || show()) return 1;
    }}
  }}
  return 0;
}}
"""
_numbers = itertools.count()


def compile_archive(model, folder, **request):
    """Bytes are a TFLite file."""
    stem = Path(folder) / f"model{next(_numbers)}"
    if isinstance(model, bytes):
        stem.with_suffix(".tflite").write_bytes(model)
        model = stem.with_suffix(".tflite")
    compile_model(model, stem.with_suffix(".tar"), CompileRequest(**request))
    return stem.with_suffix(".tar")


def unpack(archive):
    """The folder beside the archive that now holds its files, and its manifest."""
    folder = Path(f"{archive}.files")
    with tarfile.open(archive) as tar:
        for member in tar:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(tar.extractfile(member).read())
    return folder, json.loads((folder / "metadata.json").read_text())["microrig"]


def run_tool(*command, **keywords):
    result = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, **keywords)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[:4000]
    return result.stdout


class HostModel:
    def __init__(self, archive, flags=("-O1",), compiler="gcc"):
        self.folder, self.manifest = unpack(archive)
        name = self.manifest["name"]
        self.include = self.folder / "codegen/host/include"
        self.source = self.folder / f"codegen/host/src/{name}.c"
        self.program, main = self.folder / "program", self.folder / "main.c"
        main.write_text(_MAIN.format(name=name, upper=name.upper()))
        options = [*STRICT, *flags, "-I", self.include, "-o", self.program]
        run_tool(needs.program(compiler), *options, self.source, main, "-lm")

    def run(self, inputs):
        """The outputs by name."""
        (arena,) = self._arenas(inputs)
        return {entry["name"]: _view(arena, entry) for entry in self.manifest["outputs"]}

    def layers(self, inputs):
        """Each layer's outputs by `source`, in order."""
        arenas = self._arenas(inputs, "layers")
        return {
            entry["source"]: _view(arena, entry)
            for layer, arena in zip(self.manifest["layers"], arenas, strict=True)
            for entry in layer["outputs"]
            if entry["source"] is not None
        }

    def _arenas(self, inputs, *arguments):
        # Noise shows up a kernel that relies on what the arena held before.
        arena = np.random.default_rng(0).integers(0, 256, self.manifest["arena_bytes"], np.uint8)
        for entry in self.manifest["inputs"]:
            _view(arena, entry)[...] = inputs[entry["name"]]
        output = run_tool(self.program, *arguments, input=arena.tobytes())
        return np.frombuffer(output, np.uint8).reshape(-1, arena.size)


def _view(arena, entry):
    return np.ndarray(entry["shape"], entry["dtype"], arena, entry["offset"])


def assert_matches_reference(model, cases, folder, flags=("-O1",), **request):
    """Compiles a model, and compares every layer and output. Returns the HostModel."""
    host = HostModel(compile_archive(model, folder, **request), flags)
    kinds = {
        e["source"]: layer["operator"]
        for layer in host.manifest["layers"]
        for e in layer["outputs"]
    }
    sources = [source for source in kinds if source is not None]
    expected = run_reference(model, cases, sources=sources, isolated=False)
    for case, reference in zip(cases, expected, strict=True):
        for source, values in host.layers(case).items():
            difference = compare(values, reference.layers[source])
            assert difference is None, f"{kinds[source]} (tensor {source}): {difference}"
        for name, values in host.run(case).items():
            difference = compare(values, reference.outputs[name])
            assert difference is None, f"output {name}: {difference}"
    return host
