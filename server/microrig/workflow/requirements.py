"""What each feature needs from the machine, and what is there. Nothing heavy is imported."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from typing import NamedTuple

from microrig.errors import MissingDependencyError
from microrig.transport.process import find_program

# Purpose, programs of which any one will do, Debian's package, Homebrew's.
_ESSENTIAL = [
    ("every board", ["make"], "make", "make"),
    ("the host board", [*os.environ.get("CC", "").split()[:1], "cc", "gcc", "clang"], "gcc", "gcc"),
]
_OPTIONAL = [
    ("NPU boards, extensions", ["c++", "g++", "clang++"], "g++", "gcc"),
    (
        "Arm boards",
        ["arm-none-eabi-gcc"],
        "gcc-arm-none-eabi libnewlib-arm-none-eabi",
        "--cask gcc-arm-embedded",
    ),
    ("Arm boards", ["qemu-system-arm"], "qemu-system-arm", "qemu"),
    (
        "riscv32-virt",
        ["riscv64-unknown-elf-gcc"],
        "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
        "riscv64-elf-gcc",
    ),
    ("riscv32-virt", ["qemu-system-riscv32"], "qemu-system-misc", "qemu"),
    (
        "flashing with gdb",
        ["gdb-multiarch", "arm-none-eabi-gdb"],
        "gdb-multiarch",
        "arm-none-eabi-gdb",
    ),
    ("flashing with OpenOCD", ["openocd"], "openocd", "open-ocd"),
    ("launcher=valgrind", ["valgrind"], "valgrind", "valgrind"),
    ("launcher=gdbserver", ["gdbserver"], "gdbserver", "gdb"),
    ("worker images", ["buildah", "podman", "docker"], "buildah", "podman"),
]
# Purpose, distribution, what to give to pip.
_PACKAGES = [
    ("compiling models", "apache-tvm", "'.[tvm]'"),
    ("--check of TFLite", "tflite-micro", "'.[tvm]'"),
    ("--check of ONNX", "onnxruntime", "'.[tvm]'"),
    ("NPU boards", "ethos-u-vela", "'.[npu]'"),
    ("TPU boards", "libtpu", "'.[tpu]'"),
    ("matrix on Dask", "distributed", "'.[lab]'"),
    ("shared caches", "fsspec", "'.[cache]'"),
    ("flashing with pyOCD", "pyocd", "pyocd"),
]


class Finding(NamedTuple):
    purpose: str
    name: str
    #: The program's path or the package's version.
    found: str | None
    remedy: str
    essential: bool


def survey() -> list[Finding]:
    return [
        *(_program(*row, essential=True) for row in _ESSENTIAL),
        *(_program(*row, essential=False) for row in _OPTIONAL),
        *(_package(*row) for row in _PACKAGES),
    ]


def _program(purpose: str, names: list[str], debian: str, brew: str, essential: bool) -> Finding:
    remedy = f"brew install {brew}" if sys.platform == "darwin" else f"apt install {debian}"
    for name in names:
        try:
            return Finding(purpose, name, find_program(name, ""), remedy, essential)
        except MissingDependencyError:
            continue
    return Finding(purpose, names[0], None, remedy, essential)


def _package(purpose: str, name: str, requirement: str) -> Finding:
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        version = None
    return Finding(purpose, name, version, f"pip install {requirement}", False)
