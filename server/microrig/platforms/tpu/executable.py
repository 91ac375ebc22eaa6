"""What make builds: a zip of the TPU executable and of libtpu's figures for it."""

from __future__ import annotations

import json
import os
import platform
import sys
import zipfile
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from microrig.errors import MissingDependencyError, missing_extra
from microrig.project import cache
from microrig.project.atomic import replacing

EXECUTABLE = "build/model.zip"
STABLEHLO = "model/codegen/stablehlo/model.mlir"

_STAMP = "build/model.key"
_COMPILER_SETTINGS = ("LIBTPU_INIT_ARGS", "XLA_FLAGS")


def build_through_cache(project: Path, make: Callable[[Mapping[str, str]], None]) -> None:
    """make cannot see a new libtpu or new flags, so the key decides what is up to date."""
    executable, stamp, key = project / EXECUTABLE, project / _STAMP, _key(project)
    if executable.exists() and stamp.exists() and stamp.read_bytes() == _stamp(key, executable):
        return
    executable.unlink(missing_ok=True)
    with cache.Cache() as entries:
        if not entries.restore("tpu", key, executable):
            make({"PYTHON": sys.executable})
            entries.store("tpu", key, executable)
    with replacing(stamp) as file:
        file.write(_stamp(key, executable))


def _stamp(key: str, executable: Path) -> bytes:
    return cache.make_key(key, cache.file_digest(executable)).encode()


def _key(project: Path) -> str:
    try:
        versions = [metadata.version(name) for name in ("jax", "jaxlib", "libtpu")]
    except metadata.PackageNotFoundError:
        raise _missing_compiler() from None
    other_library = os.environ.get("TPU_LIBRARY_PATH", "")
    return cache.make_key(
        cache.tree_digest(*(project / name for name in (STABLEHLO, "worker", "Makefile"))),
        (project / "config.mk").read_bytes(),
        cache.file_digest(other_library) if os.path.isfile(other_library) else "",
        *(os.environ.get(name, "") for name in _COMPILER_SETTINGS),
        *versions,
    )


def _missing_compiler() -> MissingDependencyError:
    system, python = (sys.platform, platform.machine()), sys.version_info[:2]
    if system == ("linux", "x86_64") and python >= (3, 11):
        return missing_extra("Building for a TPU", "tpu")
    # Here the extra installs without its compiler, so naming it alone would be no help.
    return MissingDependencyError(
        "Building for a TPU needs libtpu, which needs Linux on x86-64 and Python 3.11 or newer. "
        f"This is Python {platform.python_version()} on {' '.join(system)}. "
        "Run `microrig compile` here, and build its archive on such a machine."
    )


def report_of_build(project: Path) -> dict[str, Any]:
    """Empty before a build."""
    try:
        with zipfile.ZipFile(project / EXECUTABLE) as package:
            facts = json.loads(package.read("facts.json"))
    except (OSError, zipfile.BadZipFile):
        return {}
    memory, cost = facts["memory"], facts["cost"]
    figures = (
        f"libtpu {facts['versions']['libtpu']} for {facts['board']}: "
        f"{memory['code_bytes']:,} bytes of code and weights (flash); "
        f"{memory['argument_bytes']:,} of inputs, {memory['output_bytes']:,} of outputs and "
        f"{memory['temporary_bytes']:,} of temporaries (RAM). It estimates "
        f"{cost['operations']:,} operations and {cost['bytes_accessed']:,} bytes accessed."
    )
    return {
        "board": facts["board"],
        "flash_bytes": memory["code_bytes"],
        "ram_bytes": memory["argument_bytes"] + memory["output_bytes"] + memory["temporary_bytes"],
        "firmware_sha256": cache.file_digest(project / EXECUTABLE),
        "notes": [figures],
        "details": facts,
    }
