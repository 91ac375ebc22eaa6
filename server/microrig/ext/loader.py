"""Imports a built extension."""

from __future__ import annotations

import ctypes
import importlib.util
from pathlib import Path
from types import ModuleType

from microrig.errors import BuildError
from microrig.ext.sdks import Sdk


def import_extension(path: Path, key: str, sdk: Sdk) -> ModuleType:
    name = path.name.partition(".")[0]
    # Python and pybind11 remember a module by its full name, so each build gets its own.
    spec = importlib.util.spec_from_file_location(f"_microrig_ext_{key[:16]}.{name}", path)
    assert spec is not None and spec.loader is not None
    try:
        # The extension names its libraries and not their folders, so that machines can share it.
        for library in sdk.libraries:
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Exception as error:  # The module's own start-up code may raise anything.
        raise BuildError(
            f"{name} builds, but does not load: {error}. {_advice(error, name)}"
        ) from None
    return module


def _advice(error: Exception, name: str) -> str:
    if f"PyInit_{name}" in str(error):
        return f"The module must be named after its file: PYBIND11_MODULE({name}, ...)."
    if "already registered" in str(error):
        return "An earlier build is loaded. Restart Python, or bind with py::module_local()."
    return "Check that everything it calls is defined, and that the SDK's environment is set."
