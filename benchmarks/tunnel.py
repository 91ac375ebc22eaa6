"""Calls and tensors between our client and host firmware, beside a bare pipe to `cat`."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import microrig
from benchmarks.table import median_seconds, print_table, verdict
from microrig.device import Device
from microrig.transport.pipe import widen_pipe

TENSOR_BYTES = 64 << 20
CALLS_PER_ROUND = 1000
SOAK_CALLS = 100_000
# A leak of one small object a call would be several times this.
FLAT_BYTES = 1 << 20

_SOURCE = """\
#include <string.h>
#include <tvm/runtime/crt/module.h>
#define FUNCTION(name) \\
  static int name(TVMValue* args, int* codes, int count, TVMValue* result, int* code, void* self)
FUNCTION(nothing) { return 0; }
FUNCTION(give) {
  static unsigned char data[BYTES];
  static int64_t size;
  static DLTensor tensor = {data, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &size};
  if (!data[0]) memset(data, 1, sizeof data);
  size = args[0].v_int64;
  result->v_handle = &tensor;
  *code = kTVMNDArrayHandle;
  return 0;
}
static const TVMBackendPackedCFunc functions[] = {nothing, give};
static const TVMFuncRegistry registry = {"\\002\\000nothing\\000give\\000", functions};
static const TVMModule library = {&registry};
const TVMModule* TVMSystemLibEntryPoint(void) { return &library; }
"""

Row = tuple[str, str, str, str, str, bool]


def write_archive(folder: Path) -> Path:
    (folder / "codegen/host/src").mkdir(parents=True)
    (folder / "codegen/host/src/tunnel.c").write_text(_SOURCE.replace("BYTES", str(TENSOR_BYTES)))
    metadata = {"version": 7, "model_name": "tunnel", "style": "operator", "target": ["c"]}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


@contextmanager
def cat(*files: str, stdout: int = subprocess.PIPE) -> Iterator[list[int]]:
    """The pipes to it: its input, then its output."""
    with subprocess.Popen(["cat", *files], stdin=subprocess.PIPE, stdout=stdout) as process:
        ends = [end.fileno() for end in (process.stdin, process.stdout) if end]
        for end in ends:
            widen_pipe(end)  # As the firmware's are.
        try:
            yield ends
        finally:
            process.kill()


def empty_call(device: Device) -> Row:
    def calls() -> None:
        for _ in range(CALLS_PER_ROUND):
            device.call("nothing")

    with cat() as (to_cat, from_cat):

        def round_trips() -> None:
            for _ in range(CALLS_PER_ROUND):
                os.write(to_cat, b"x")
                os.read(from_cat, 1)

        ours, floor = median_seconds(calls, round_trips, rounds=21)
    shown, beside = (f"{seconds / CALLS_PER_ROUND * 1e6:.1f} µs" for seconds in (ours, floor))
    return ("An empty call", shown, beside, f"{ours / floor:.2f}", "at most 5", ours <= 5 * floor)


def read_whole(descriptor: int) -> None:
    rest = np.empty(TENSOR_BYTES, np.uint8).data
    while rest:
        rest = rest[os.readv(descriptor, [rest]) :]


def transfers(device: Device, path: str, least: float) -> Iterator[Row]:
    """`least` is the share of a bare pipe's throughput that must be reached."""
    tensor = np.ones(TENSOR_BYTES, np.uint8)
    tensor.flags.writeable = False  # So that it is not copied back.

    def upload(size: int) -> None:
        device.call("nothing", tensor[:size])

    with cat(stdout=subprocess.DEVNULL) as (sink,), cat("/dev/zero") as (_, source):
        directions: list[tuple[str, Callable[[int], object], Callable[[], object]]] = [
            ("up", upload, partial(os.write, sink, tensor.data)),
            ("down", partial(device.call, "give"), partial(read_whole, source)),
        ]
        for direction, move, bare in directions:
            move(TENSOR_BYTES)
            ours, floor = median_seconds(partial(move, TENSOR_BYTES), bare, rounds=11)
            rate, beside = (
                f"{TENSOR_BYTES / seconds / 1e6:,.0f} MB/s" for seconds in (ours, floor)
            )
            ratio = floor / ours
            yield (
                f"64 MiB {direction}, {path}",
                rate,
                beside,
                f"{ratio:.2f}",
                f"at least {least:g}",
                ratio >= least,
            )


def scaling(device: Device) -> Row:
    """The small size is the mean over ten parts of the large, so neither is favoured by caches."""
    tensor = np.ones(5 * TENSOR_BYTES, np.uint8)

    def move(parts: int) -> None:
        for part in np.split(tensor, parts):
            device.call("nothing", part)

    move(1)
    large, ten_small = median_seconds(partial(move, 1), partial(move, 10))
    small = ten_small / 10
    shown, beside = (f"{seconds * 1e3:.0f} ms" for seconds in (large, small))
    title = "320 MiB there and back, beside 32 MiB"
    return (title, shown, beside, f"{large / small:.2f}", "at most 12", large <= 12 * small)


def memory_growth(device: Device) -> Row:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    before = sum(process.memory_info().rss for process in processes)
    for _ in range(SOAK_CALLS):
        device.call("nothing")
    growth = sum(process.memory_info().rss for process in processes) - before
    title = f"Growth of client, server and firmware over {SOAK_CALLS:,} calls"
    return (title, f"{growth // 1024} KiB", "", "", "under 1 MiB", growth < FLAT_BYTES)


def measure(folder: Path) -> list[Row]:
    archive = write_archive(folder / "archive")
    options = {"workspace_size_bytes": 6 * TENSOR_BYTES}
    with microrig.create_project(archive, folder / "out", board="host", options=options) as project:
        project.build()
        project.flash()
        with project.connect() as device:
            rows = [empty_call(device), memory_growth(device)]
            # From here on the client takes the firmware for remote, and shares no memory.
            device._line.link.local = False  # type: ignore[misc]
            rows += transfers(device, "through the pipe", 0.5)
        with project.connect() as device:
            return [*rows, *transfers(device, "through shared memory", 1), scaling(device)]


def main(argv: list[str] | None = None) -> int:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(Path(folder))
    print_table(
        "The tunnel to host firmware",
        ("Measure", "microrig", "Beside", "Ratio", "Target", "Result"),
        [(*row[:-1], verdict(row[-1])) for row in rows],
    )
    return 0 if all(row[-1] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
