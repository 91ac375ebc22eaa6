"""Finds the device runtime's Python binding, or compiles it for this interpreter.

Its file is named after its sources and the interpreter, so a stale one is never picked up.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from . import WorkerError

_BINDING = Path(__file__).resolve().parent.parent / "binding"
_SOURCES = _BINDING / "src"
_IN_IMAGES = Path("/opt/microrig/binding")


def load(*folders: Path) -> Any:
    """Tries the one that came with the worker, then an image's, then those in `folders`."""
    for folder in (_BINDING, _IN_IMAGES, *folders):
        path = folder / _file_name()
        spec = importlib.util.spec_from_file_location("_runtime", path)
        if spec is None or spec.loader is None or not path.exists():
            continue
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            print(f"Cannot use {path}: {error}", file=sys.stderr)
        else:
            return module
    return None


def provide(folder: Path) -> None:
    """Compiles it into `folder`, unless there is one that loads."""
    if load(folder) is not None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        os.replace(_compile(Path(scratch).resolve()), folder / _file_name())


def _file_name() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in _SOURCES.rglob("*") if path.is_file()):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return f"{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _compile(scratch: Path) -> Path:
    try:
        import pybind11
    except ImportError:
        raise _failure("pybind11 is not installed.") from None
    flags = ["-O2", "-fPIC", "-fvisibility=hidden", f"-I{_SOURCES / 'crt/include'}"]
    _run("CC", "cc", ["-std=c99", *flags, "-c", *(_SOURCES / "crt/src").glob("*.c")], scratch)
    flags += [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}", "-shared"]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    inputs = [_SOURCES / "module.cpp", *scratch.glob("*.o")]
    _run("CXX", "c++", ["-std=c++17", *flags, *inputs, "-o", "binding"], scratch)
    return scratch / "binding"


def _run(variable: str, default: str, arguments: list[Any], folder: Path) -> None:
    compiler = shlex.split(os.environ.get(variable) or default)
    try:
        result = subprocess.run(
            [*compiler, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise _failure(f"{compiler[0]} cannot be started: {error.strerror}.") from None
    if result.returncode != 0:
        raise _failure(f"{compiler[0]} failed:\n{result.stderr.decode(errors='replace')[:2000]}")


def _failure(reason: str) -> WorkerError:
    return WorkerError(
        f"The worker's binding must be compiled for Python {platform.python_version()} on "
        f"{platform.node()}. Install a C++ compiler, the Python headers and pybind11 there. "
        + reason
    )
