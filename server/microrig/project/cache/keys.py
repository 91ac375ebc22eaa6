"""Cache keys: digests of contents, never of places, so that machines can share entries."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

_NOT_INPUTS = {"__pycache__", "build"}
_VERSION_TIMEOUT_SEC = 60.0


def make_key(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def file_digest(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def tree_digest(*paths: Path) -> str:
    """Covers the contents of files, and the names of everything below a folder."""
    return make_key(*(make_key(*_names_and_digests(str(path), "")) for path in paths))


def _names_and_digests(path: str, name: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield name
        yield file_digest(path)
        return
    for child in sorted(set(os.listdir(path)) - _NOT_INPUTS):
        yield from _names_and_digests(os.path.join(path, child), f"{name}/{child}")


def program_identity(command: str | Sequence[str]) -> str:
    """What tells one compiler from another: its version text, its arguments and its size."""
    words = shlex.split(command) if isinstance(command, str) else list(command)
    program = shutil.which(words[0]) if words else None
    if program is None:
        return make_key("missing", *words)
    status = os.stat(program)
    return _identity(program, tuple(words[1:]), status.st_size, status.st_mtime_ns)


@cache
def _identity(program: str, arguments: tuple[str, ...], size: int, _changed_at: int) -> str:
    import subprocess

    version = subprocess.run(
        [program, *arguments, "--version"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_VERSION_TIMEOUT_SEC,
        env={**os.environ, "LC_ALL": "C"},
    ).stdout
    lines = [line for line in version.splitlines() if not line.startswith(b"InstalledDir:")]
    # A wrapper script answers with the version of what it wraps, so its own text counts too.
    contents = file_digest(program) if size < 1 << 16 else str(size)
    return make_key(contents, *arguments, *lines)
