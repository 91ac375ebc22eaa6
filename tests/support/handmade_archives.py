"""Small Model Library Format archives, as dictionaries from a member's name to its contents."""

import io
import json
import struct
import tarfile

OPERATOR_SOURCE = """\
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <tvm/runtime/crt/module.h>
static int probe(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code,
                 void *resource) {
  result->v_int64 = 0;
  *result_code = 0;
  BODY
  return 0;
}
static const TVMBackendPackedCFunc functions[] = {probe};
static const TVMFuncRegistry registry = {"\\001\\000probe\\000", functions};
static const TVMModule module = {&registry};
const TVMModule *TVMSystemLibEntryPoint(void) { return &module; }
"""

C_HEADER = """\
#include <stdint.h>
struct tvmgen_net_inputs {
  void* z_0;
  void* a;
};
struct tvmgen_net_outputs {
  void* output;
};
int32_t tvmgen_net_run(struct tvmgen_net_inputs* inputs, struct tvmgen_net_outputs* outputs);
"""

C_SOURCE = """\
#include <tvmgen_net.h>
int32_t tvmgen_net_run(struct tvmgen_net_inputs* inputs, struct tvmgen_net_outputs* outputs) {
  for (int i = 0; i < 6; i++)
    ((int32_t*)outputs->output)[i] = ((int8_t*)inputs->z_0)[i] - *(int32_t*)inputs->a;
  return 0;
}
"""

RELAY = (
    "def @main(%z_0: Tensor[(2, 3), int8] /* ty=Tensor[(2, 3), int8] span=a: b */, %a: int32) "
    "-> Tensor[(2, 3), int32] {\n  subtract(%z_0, %a)\n}\n"
)

ARENA_HEADER = """\
#include <stdint.h>
extern uint8_t math_arena[];
int32_t math_run(void);
int32_t math_run_layer(int32_t index);
"""

ARENA_SOURCE = """\
#include <math.h>
#include "math.h"
uint8_t math_arena[4096];
const uint8_t math_weights[10000] = {3, 5, 7, 9};
int32_t math_run_layer(int32_t index) {
  for (int i = 0; i < 4; i++) math_arena[16 + i] = math_arena[i] * math_weights[i] + index;
  return 0;
}
int32_t math_run(void) { return math_run_layer(0); }
"""
AWKWARD_NAME = 'in "put"\\ ??/ é */\n0'


def tar_bytes(members, mode="w"):
    """A member is text, bytes, a JSON value, or a TarInfo that is stored as it is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, contents in members.items():
            if isinstance(contents, tarfile.TarInfo):
                tar.addfile(contents)
                continue
            data = as_bytes(contents)
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def as_bytes(contents):
    if isinstance(contents, bytes):
        return contents
    return (contents if isinstance(contents, str) else json.dumps(contents)).encode()


def write_tar(path, members, mode="w"):
    path.write_bytes(tar_bytes(members, mode))
    return path


def operator(body=""):
    """One function, `probe`, which runs `body` and returns result->v_int64."""
    metadata = {"version": 7, "model_name": "probe", "style": "operator", "executors": []}
    return {
        "metadata.json": {**metadata, "memory": {}, "target": ["c"]},
        "codegen/host/src/lib0.c": OPERATOR_SOURCE.replace("BODY", body),
    }


def _metadata(version, executor, main):
    module = {
        "model_name": "net",
        "style": "full-model",
        "executors": [executor],
        "target": ["c"] if version == 7 else {"1": "c"},
        "memory": {"functions": {"main": [{"workspace_size_bytes": 0, **main}]}},
    }
    return (
        {"version": 7, "modules": {"net": module}}
        if version == 7
        else {"version": version, **module}
    )


def c_interface(version=7):
    """output = z_0 - a. The inputs are not in alphabetical order. Version 5 lists no sizes."""
    sizes = {
        "inputs": {"a": {"dtype": "int32", "size": 4}, "z_0": {"dtype": "int8", "size": 6}},
        "outputs": {"output": {"dtype": "int32", "size": 24}},
    }
    return {
        "metadata.json": _metadata(version, "aot", sizes if version > 5 else {}),
        "codegen/host/include/tvmgen_net.h": C_HEADER,
        "codegen/host/src/net_lib0.c": C_SOURCE,
        "src/net.relay" if version == 7 else "src/relay.txt": RELAY,
    }


def graph_version_5():
    """Describes y = f(x, p0), where only the parameter file shows that p0 is a weight."""
    graph = {
        "nodes": [{"op": "null", "name": "x"}, {"op": "null", "name": "p0"}, {"name": "f"}],
        "arg_nodes": [0, 1],
        "heads": [[2, 0, 0]],
        "node_row_ptr": [0, 1, 2, 3],
        "attrs": {
            "shape": ["list_shape", [[1, 4], [4], [1, 2]]],
            "dltype": ["list_str", ["float32", "float32", "int16"]],
        },
    }
    return {
        **operator(),
        "metadata.json": _metadata(5, "graph", {}),
        "executor-config/graph/graph.json": graph,
        "parameters/net.params": struct.pack("<4Q2sQ", 0xF7E58D4F05049CB7, 0, 1, 2, b"p0", 0),
    }


def arena(**changes):
    """y = x * [3, 5, 7, 9] in a 4096-byte arena, with 10000 bytes of weights. It lacks its glue."""

    def tensor(name, offset):
        entry = {"name": name, "shape": [4], "dtype": "uint8", "offset": offset}
        return {**entry, "quantization": None, "source": None}

    manifest = {
        "version": 1,
        "name": "math",
        "backend": "c",
        "target": "generic",
        "source_format": "relax",
        "source_sha256": None,
        "arena_bytes": 4096,
        "inputs": [tensor(AWKWARD_NAME, 0)],
        "outputs": [tensor("y", 16)],
        "layers": [{"name": "scale", "operator": "MUL", "outputs": [tensor("y", 16)]}],
        "details": {},
    }
    return {
        "metadata.json": {**_metadata(7, "aot", {}), "microrig": {**manifest, **changes}},
        "codegen/host/include/math.h": ARENA_HEADER,
        "codegen/host/src/math.c": ARENA_SOURCE,
    }
