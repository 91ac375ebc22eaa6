"""Imports a built extension, here or on trial in another process."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from microrig.errors import BuildError
from microrig.transport.process import Child, describe_status, last_output

# Not `python -m`, which would import from the user's working folder first.
_TRIAL = f"import sys; sys.path = [p for p in sys.path if p]; import {__name__} as m; m._trial()"
_VERDICT_SUFFIX = ".verdict"


def import_extension(path: Path, key: str, libraries: Sequence[Path]) -> ModuleType:
    name = path.name.partition(".")[0]
    # Python and pybind11 remember a module by its full name, so each build gets its own.
    spec = importlib.util.spec_from_file_location(f"_microrig_ext_{key[:16]}.{name}", path)
    assert spec is not None and spec.loader is not None
    try:
        # The extension names its libraries and not their folders, so that machines can share it.
        for library in libraries:
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Exception as error:  # The module's own start-up code may raise anything.
        raise BuildError(
            f"{name} builds, but does not load: {error}. {_advice(error, name)}"
        ) from None
    return module


def check_import(path: Path, key: str, libraries: Sequence[Path], timeout: float | None) -> None:
    """Imports it in another process, so that a crash or a hang can be reported."""
    with Child([sys.executable, "-c", _TRIAL, path, key, *libraries]) as child:
        status = child.wait(timeout)
    verdict = path.with_suffix(_VERDICT_SUFFIX)
    if not verdict.exists():
        outcome = "ran out of time" if status is None else describe_status(status)
        raise BuildError(
            f"{path.name.partition('.')[0]} builds, but the process that loaded it {outcome}. "
            f"Check its static constructors and the module's start-up code.{last_output(child)}"
        )
    if failure := verdict.read_text(encoding="utf-8"):
        raise BuildError(failure)


def _trial() -> None:
    """Leaves a file with the failure's text, or an empty one."""
    file, key, *libraries = sys.argv[1:]
    path, failure = Path(file), ""
    try:
        import_extension(path, key, [Path(library) for library in libraries])
    except BuildError as error:
        failure = str(error)
    path.with_suffix(_VERDICT_SUFFIX).write_text(failure, "utf-8", "backslashreplace")


def _advice(error: Exception, name: str) -> str:
    if f"PyInit_{name}" in str(error):
        return f"The module must be named after its file: PYBIND11_MODULE({name}, ...)."
    if "already registered" in str(error):
        return "An earlier build is loaded. Restart Python, or bind with py::module_local()."
    return "Check that everything it calls is defined, and that the SDK's environment is set."
