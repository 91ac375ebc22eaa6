"""Installs and starts a worker. It is sent as `python -c TEXT`, so it stands alone.

    install FOLDER DIGEST SIZE    reads a zip from stdin, unless the folder has it already
    serve FOLDER DIGEST OPTION...

A release is a folder named after its zip's SHA-256. It appears whole, by one rename.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

KEPT_RELEASES = 16
_ABANDONED_SEC = 24 * 3600


def announce(**fields: Any) -> None:
    print(f"\nmicrorig-worker {json.dumps(fields)}", flush=True)


def fail(message: str) -> NoReturn:
    announce(error=message)
    sys.exit(1)


def install(release: Path, digest: str, size: int) -> None:
    release.parent.mkdir(parents=True, exist_ok=True)
    present = release.is_dir()
    announce(present=present)
    if present:
        return
    with tempfile.TemporaryDirectory(dir=release.parent, prefix="microrig-partial-") as scratch:
        receive(Path(scratch, "zip"), digest, size)
        with zipfile.ZipFile(Path(scratch, "zip")) as package:
            package.extractall(Path(scratch, "release"))
        try:
            os.rename(Path(scratch, "release"), release)
        except OSError:
            # Another flash of the same release may have got there first.
            if not release.is_dir():
                raise


def receive(destination: Path, digest: str, size: int) -> None:
    received = hashlib.sha256()
    with open(destination, "wb") as file:
        while chunk := sys.stdin.buffer.read(min(size - file.tell(), 1 << 20)):
            received.update(chunk)
            file.write(chunk)
    if received.hexdigest() != digest:
        fail(
            "The upload was cut short or changed on the way, so nothing was installed. "
            "The remote command must pass bytes on unchanged, with no terminal."
        )


def prune(folder: Path) -> None:
    """Removes the releases that have gone unused for longest, and what killed uploads left."""
    with suppress(OSError):
        used = {path: path.stat().st_mtime for path in folder.glob("microrig-*")}
        releases = [path for path in used if re.fullmatch("microrig-[0-9a-f]{16}", path.name)]
        stale = sorted(releases, key=used.__getitem__)[:-KEPT_RELEASES]
        partial = [path for path in used if path.name.startswith("microrig-partial-")]
        for path in stale + [path for path in partial if used[path] < time.time() - _ABANDONED_SEC]:
            # Renamed first, so that half a release is never taken for a whole one.
            shutil.rmtree(path.rename(folder / f"microrig-partial-{os.urandom(8).hex()}"))


def main(action: str, folder: str, digest: str, *arguments: str) -> None:
    release = Path(os.path.expanduser(folder), f"microrig-{digest[:16]}").absolute()
    if action == "install":
        install(release, digest, int(arguments[0]))
    elif not release.is_dir():
        fail(f"The model is not installed in {release.parent}. Flash with the same options first.")
    with suppress(OSError):
        os.utime(release)
    if action == "install":
        prune(release.parent)
    command = ["prepare", "."] if action == "install" else ["serve", ".", *arguments]
    os.chdir(release)
    os.environ.pop("PYTHONSAFEPATH", None)
    worker = [sys.executable, "-m", "worker", "--bindings", "../microrig-bindings"]
    os.execv(sys.executable, worker + command)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        fail(f"{error}. Choose another folder with -O install_dir=FOLDER.")
