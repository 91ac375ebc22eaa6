"""The functions of distutils that handlers use. Python 3.12 dropped the package."""

from __future__ import annotations

import os
import shutil

__all__ = ["copy_tree", "find_executable", "strtobool"]


def strtobool(val: str) -> int:
    for number, words in enumerate(("n no f false off 0", "y yes t true on 1")):
        if val.lower() in words.split():
            return number
    raise ValueError(f"invalid truth value {val!r}")


def find_executable(executable: str, path: str | None = None) -> str | None:
    return shutil.which(executable, path=path)


def copy_tree(src: str | os.PathLike[str], dst: str | os.PathLike[str]) -> list[str]:
    """Merges into `dst`, and lists the copies."""
    copies: list[str] = []

    def copy(source: str, destination: str) -> None:
        copies.append(shutil.copy2(source, destination))

    shutil.copytree(src, dst, copy_function=copy, dirs_exist_ok=True)
    return copies
