"""Writes a file whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def make_room(destination: Path) -> None:
    """Makes the file's folder, and refuses a place where a rename would destroy, say, a device."""
    # One look only: another process may remove the file between two.
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISREG(destination.stat().st_mode):
            raise OSError(errno.EINVAL, "It is not a regular file", str(destination))
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(errno.ENOTDIR, "It is not a folder", error.filename) from None


@contextmanager
def replacing_path(destination: Path) -> Iterator[Path]:
    """Gives a new path beside `destination`, and moves it there if the block succeeds."""
    make_room(destination)
    partial = destination.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        os.replace(partial, destination)
    except OSError as error:
        if error.filename == str(partial):
            raise type(error)(error.errno, error.strerror, str(destination)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(destination: Path) -> Iterator[BinaryIO]:
    with replacing_path(destination) as partial, open(partial, "xb") as file:
        yield file
