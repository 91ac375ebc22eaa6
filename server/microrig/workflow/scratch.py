"""Temporary folders for archives and projects."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="microrig-")).resolve()


def folder_until_exit() -> Path:
    """A new folder that goes when this process ends."""
    return Path(tempfile.mkdtemp(dir=_process_folder(os.getpid())))


@cache
def _process_folder(owner: int) -> Path:
    folder = new_folder()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder
