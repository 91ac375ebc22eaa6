"""Compiles through the cache. A hit imports neither TVM nor numpy."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from microrig import __version__
from microrig.compiler import backends
from microrig.compiler.request import CompileRequest, model_name
from microrig.errors import UsageError
from microrig.platforms.boards import Board
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.project import cache, scratch
from microrig.protocol.options import resolve_options

PathLike = str | os.PathLike[str]

_PACKAGE = Path(__file__).parent.parent
_OWN_SOURCES = ("compiler", "project", "ethosu.py")


def compile(
    model: Any,
    output: PathLike | None = None,
    *,
    board: PathLike | None = None,
    name: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    records: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> Path:
    """Compiles a .tflite or .onnx file, a Relax module or a TIR function, and returns the archive.

    Without `output`, the archive is a temporary file that lasts as long as this process. `name`
    starts the model's C names. `shapes` fixes inputs that have dynamic dimensions. `records` is
    what `microrig tune` wrote.
    """
    chosen = find_board(board or DEFAULT_BOARD)
    if isinstance(model, (str, os.PathLike)):
        model = _existing_file(model, "model file")
    request = CompileRequest(
        name=model_name(model, name),
        backend=chosen.backend,
        target=chosen.target,
        shapes={key: tuple(map(int, shape)) for key, shape in sorted((shapes or {}).items())},
        records=None if records is None else _existing_file(records, "records file"),
        options=resolve_options(backends.compile_options(chosen.backend), options or {}),
    )
    archive = (
        scratch.folder_until_exit() / f"{request.name}.tar" if output is None else Path(output)
    )
    if not isinstance(model, Path):
        _run_compiler(model, archive, request)
        return archive
    if archive.exists() and archive.samefile(model):
        raise UsageError(f"{archive} is the model itself. Give the archive another name.")
    key = _cache_key(model, request)
    with cache.Cache() as entries:
        if key is None or not entries.restore("archive", key, archive):
            _run_compiler(model, archive, request)
            # A model or records that changed meanwhile must not be kept under their old key.
            if key is not None and key == _cache_key(model, request):
                entries.store("archive", key, archive)
    return archive


def split_options(
    board: Board, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `options` that are the compiler's, and those that are the project's."""
    names = {option.name for option in backends.compile_options(board.backend)}
    return (
        {name: value for name, value in options.items() if name in names},
        {name: value for name, value in options.items() if name not in names},
    )


def _existing_file(path: PathLike, what: str) -> Path:
    if not os.path.isfile(path):
        raise UsageError(f"There is no {what} {os.fspath(path)}.")
    return Path(path)


def _run_compiler(model: Any, archive: Path, request: CompileRequest) -> None:
    from microrig.compiler.driver import compile_model

    compile_model(model, archive, request)


def _cache_key(model: Path, request: CompileRequest) -> str | None:
    """None if nothing tells this TVM from another."""
    from microrig.compiler.onnx.files import external_files

    if _tvm_is_a_checkout():
        return None
    settings = (request.name, request.backend, request.target, request.shapes, request.options)
    return cache.make_key(
        cache.tree_digest(model, *external_files(model)),
        cache.tree_digest(*filter(None, [request.records])),
        cache.tree_digest(*(_PACKAGE / name for name in _OWN_SOURCES)),
        __version__,
        repr(settings),
        *_installed_versions(backends.tool_packages(request.backend), sys.path),
    )


def _tvm_is_a_checkout() -> bool:
    """One on PYTHONPATH, or installed as editable, changes without a new version."""
    found = PathFinder.find_spec("tvm")
    if found is None or found.origin is None:
        return bool(_installed_versions(["apache-tvm", "tvm"], sys.path))
    return not _installed_versions(["apache-tvm"], [str(Path(found.origin).parent.parent)])


def _installed_versions(distributions: Sequence[str], folders: Sequence[str]) -> list[str]:
    """Reads them off the folder names: importlib.metadata takes longer than a cached run."""
    prefixes = tuple(f"{name.replace('-', '_').lower()}-" for name in distributions)
    first_found: dict[str, str] = {}
    for folder in folders:
        readable = os.path.isdir(folder) and os.access(folder, os.R_OK)
        for name in sorted(map(str.lower, os.listdir(folder))) if readable else ():
            if name.startswith(prefixes) and name.endswith((".dist-info", ".egg-info")):
                first_found.setdefault(name.partition("-")[0], name)
    return sorted(first_found.values())
