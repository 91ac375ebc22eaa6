"""Gathers the worker, so that it runs where microrig is not installed."""

from __future__ import annotations

import hashlib
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from microrig.platforms import accelerators
from microrig.resources import CRT_DIR, NATIVE_DIR, TEMPLATES_DIR

_WORKER_DIR = TEMPLATES_DIR / "tpu/worker"


def copy_worker(folder: Path) -> None:
    shutil.copytree(_WORKER_DIR, folder / "worker", ignore=shutil.ignore_patterns("__pycache__"))
    complete_worker(folder)


def complete_worker(folder: Path) -> None:
    """Adds what the template lacks: the runtime's binding, as sources and compiled for here."""
    shutil.copyfile(accelerators.__file__, folder / "worker/accelerators.py")
    sources = folder / "binding/src"
    for part in ("include", "src"):
        shutil.copytree(CRT_DIR / part, sources / "crt" / part, dirs_exist_ok=True)
    shutil.copyfile(NATIVE_DIR / "runtime/module.cpp", sources / "module.cpp")
    compiled = find_spec("microrig._runtime")
    if compiled is not None and compiled.origin is not None:
        shutil.copyfile(compiled.origin, folder / "binding" / _binding_name(sources))


def _binding_name(sources: Path) -> str:
    """The name that worker/binding.py looks for."""
    digest = hashlib.sha256()
    for path in sorted(path for path in sources.rglob("*") if path.is_file()):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return f"{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"
