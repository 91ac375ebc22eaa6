"""Which of the `--input [NAME=]FILE` arguments feed which of a model's inputs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.errors import UsageError, suggestion


def assign_files(arguments: Sequence[str], names: list[str]) -> dict[str, list[tuple[Path, Any]]]:
    """For each input its files, with the array where an .npz has already given it."""
    sources: dict[str, list[tuple[Path, Any]]] = {name: [] for name in names}
    unnamed = []
    for argument in arguments:
        name, path = _split(argument, names)
        if path.suffix.lower() == ".npz":
            for key, array in _npz_members(path, name, names).items():
                sources[key].append((path, array))
        elif name is None:
            unnamed.append(path)
        else:
            sources[name].append((path, None))

    open_names = [name for name in names if not sources[name]]
    if len(names) == 1:
        open_names = names * len(unnamed)
    if len(unnamed) > len(open_names):
        raise UsageError(f"Too many input files. Name each, as NAME=FILE. {_listing(names)}")
    for name, path in zip(open_names, unnamed, strict=False):
        sources[name].append((path, None))
    if missing := [name for name in names if not sources[name]]:
        raise UsageError(f"No data for {', '.join(missing)}. Add --input {missing[0]}=FILE.")
    return sources


def _split(argument: str, names: list[str]) -> tuple[str | None, Path]:
    name, file = None, argument
    if "=" in argument and not os.path.isfile(argument):
        known = [name for name in names if argument.startswith(f"{name}=")]
        name = max(known, key=len, default=argument.partition("=")[0])
        _require_known(name, names, "")
        file = argument[len(name) + 1 :]
    if not os.path.isfile(file):
        raise UsageError(f"There is no input file {file}.")
    return name, Path(file)


def _npz_members(path: Path, name: str | None, names: list[str]) -> dict[str, NDArray[Any]]:
    members = load_numpy(path)
    if not isinstance(members, dict):
        raise UsageError(f"{path} holds one bare array. Rename it to .npy.")
    if name is None:
        for key in members:
            _require_known(key, names, f", which {path} holds")
        return members
    if name not in members and len(members) != 1:
        raise UsageError(f"{path} has no array '{name}', only {', '.join(members)}.")
    return {name: members[name] if name in members else next(iter(members.values()))}


def _require_known(name: str, names: list[str], where: str) -> None:
    if name not in names:
        raise UsageError(
            f"The model has no input '{name}'{where}.{suggestion(name, names)} {_listing(names)}"
        )


def _listing(names: list[str]) -> str:
    return f"Its inputs are: {', '.join(names) or 'none'}."


def load_numpy(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy, zipfile, zlib and the header's parser each have their own
        reason = "it is not in numpy's format" if "pickle" in str(error) else error
        raise UsageError(f"Cannot read {path}: {reason}. Write it with numpy.save.") from None
