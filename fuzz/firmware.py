"""Fuzzes the device runtime's input path with libFuzzer, under ASan and UBSan.

Example: python -m fuzz.firmware out/fuzz -max_total_time=300
"""

from __future__ import annotations

import argparse
import struct
import subprocess
import sys
from pathlib import Path

from microrig.device.messages import Kind, Offer, encode_start
from microrig.device.packets import (
    BYTE,
    Code,
    Handle,
    Place,
    Tensor,
    Type,
    encode_call,
    encode_copy,
    encode_request,
)
from tests.runtime import samples

REPO = Path(__file__).resolve().parents[1]
BARE_BYTES, PLAIN_PACKETS, RAW_PACKETS, RAW_BYTES, RELIABLE_MESSAGES = range(5)

# Handles and addresses repeat from run to run; see crt/src/handles.h and firmware.c.
FIRST_BLOCK = 0x20000040
BUILT_IN, PLATFORM, LIBRARY, FIRST_OBJECT = (owner << 16 for owner in range(1, 5))
MODULE = Handle(Type.MODULE, LIBRARY | 0xFFFF)
FIRST_EXECUTOR = Handle(Type.MODULE, FIRST_OBJECT | 0xFFFF)


def conversations() -> list[list[bytes]]:
    pair = Tensor(FIRST_BLOCK, (1, 2), BYTE)
    allocate = encode_request(Code.ALLOCATE, [Place(), 600, 64, BYTE])
    release = encode_request(Code.FREE_HANDLE, [Handle(Type.HANDLE, FIRST_EXECUTOR.value), 9])
    arguments: list[list[object]] = [
        [],
        [0],
        ["w"],
        [0, pair],
        ["left", pair],
        [samples.parameters(w=b"\1\2")],
    ]
    methods = [encode_call(FIRST_OBJECT + index, args) for index in range(11) for args in arguments]
    memory = [
        encode_copy(Code.COPY_TO_DEVICE, FIRST_BLOCK, 8, 500) + bytes(500),
        encode_copy(Code.COPY_FROM_DEVICE, FIRST_BLOCK, 0, 600),
        encode_request(Code.COPY_ON_DEVICE, [pair, pair, None]),
        encode_request(Code.ALLOCATE_TENSOR, [pair, None]),
        encode_request(Code.FREE_DATA, [Place(), Handle(Type.HANDLE, FIRST_BLOCK)]),
        encode_request(Code.GET_GLOBAL_FUNCTION, ["runtime.SystemLib"]),
    ]
    timer = encode_call(BUILT_IN + 5, [MODULE, "sum", 1, 0, 2, 2, 1, 100, 1, 1, 0, ""])
    built_ins = [
        encode_call(BUILT_IN + 1, [Handle(Type.FUNCTION, LIBRARY), pair, pair, pair]),
        encode_call(BUILT_IN + 3, ["path", 4096]),
        encode_call(BUILT_IN + 6, [MODULE, "echo", 1]),
        encode_call(BUILT_IN + 8, [pair]),
    ]
    executors = [
        encode_call(PLATFORM, [MODULE, Place(), "tiny"]),
        encode_call(PLATFORM + 1, [samples.graph(), MODULE, 1, 0]),
    ]
    return [
        [allocate, *memory],
        [allocate, *built_ins, timer, encode_call(FIRST_OBJECT, [pair] * 3), release],
        *([allocate, encode_call(LIBRARY + index, [3])] for index in range(13)),
        *(
            [allocate, create, *methods[start : start + 6], release]
            for create in executors
            for start in range(0, len(methods), 6)
        ),
    ]


def seeds() -> list[bytes]:
    def pack(mode: int, records: list[bytes]) -> bytes:
        return bytes([mode]) + b"".join(struct.pack("<H", len(data)) + data for data in records)

    found = [pack(BARE_BYTES, [encode_start(9, Offer.RELIABLE)])]
    for packets in conversations():
        pieces = [p[at : at + 200] for p in packets for at in range(0, len(p), 200)]
        fragments = [bytes([Kind.FRAGMENT, number]) + data for number, data in enumerate(pieces)]
        found += [pack(mode, [p[8:] for p in packets]) for mode in (PLAIN_PACKETS, RAW_PACKETS)]
        found.append(pack(RAW_BYTES, [bytes([Kind.PACKET]) + packet for packet in packets]))
        found.append(pack(RELIABLE_MESSAGES, [*fragments, bytes([Kind.POLL, 1])]))
    return found


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the program, its corpus and its findings")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="passed to libFuzzer")
    arguments = parser.parse_args(argv)
    folder = arguments.folder.resolve()
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)

    runtime = sorted(map(str, REPO.glob("crt/src/*.c")))
    sources = ["fuzz/firmware.c", "tests/runtime/model.c", *runtime]
    flags = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    compiler = ["clang", *flags, "-Icrt/include", "-Icrt/src"]
    subprocess.run([*compiler, *sources, "-o", folder / "firmware"], cwd=REPO, check=True)
    fuzzer = [folder / "firmware", "corpus", "-max_len=3000", "-timeout=20", *arguments.flags]
    return subprocess.run(fuzzer, cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())
