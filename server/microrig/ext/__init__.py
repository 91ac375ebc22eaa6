"""Native extensions, compiled where they run because their SDKs have no stable ABI."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from types import ModuleType

from microrig.ext.builder import Builder, deliver
from microrig.ext.loader import import_extension
from microrig.ext.sdks import find_sdk

__all__ = ["load"]

_loaded: dict[str, ModuleType] = {}


def load(
    source: str | os.PathLike[str],
    sdk: str | None = None,
    *,
    soc: str | None = None,
    simulator: bool | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> ModuleType:
    """Builds a C++17 file as the module of the same name, unless the cache has it, and loads it.

    `sdk` is "ascend", "ethos-u" or "tvm". Ascend needs `simulator`, True or False, and a simulator
    needs its `soc`. `output_dir` is given a copy of the module's file, once it has loaded.
    """
    description = find_sdk(sdk, soc, simulator)
    with tempfile.TemporaryDirectory(prefix="microrig-ext-") as scratch:
        builder = Builder(Path(source), description, Path(scratch), timeout)
        if builder.key in _loaded and output_dir is None:
            return _loaded[builder.key]
        built = builder.build()
        if builder.key not in _loaded:
            _loaded[builder.key] = import_extension(built, builder.key, description.libraries)
        if output_dir is not None:
            deliver(built, Path(output_dir))
    return _loaded[builder.key]
