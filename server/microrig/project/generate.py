"""Project generation: the folder appears whole, or not at all."""

from __future__ import annotations

import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from microrig.errors import ArchiveError, MicrorigError, UsageError
from microrig.project.archive import ArchiveInfo
from microrig.project.marker import ARCHIVE_FILE
from microrig.project.members import Member, compression_of, walk_members

MODEL_DIR = "model"

# TVM puts its own runtime and its sample ports in an archive. A project uses neither.
_NOT_UNPACKED = ("runtime/", "templates/")
_NOT_COPIED = ("build", "__pycache__")


@contextmanager
def new_folder(destination: Path, outside: Path | None = None) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `destination` if all goes well.

    `destination` must be missing or empty, and must not lie in `outside`.
    """
    destination = Path(os.path.realpath(destination))
    if outside is not None and destination.is_relative_to(outside.resolve()):
        raise UsageError(f"{destination} is inside the template {outside}. Choose another place.")
    staging = destination.parent / f".microrig-partial-{os.urandom(6).hex()}"
    new_parents: list[Path] = []
    try:
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise UsageError(f"{destination} already exists. Remove it, or choose another place.")
        new_parents = [parent for parent in destination.parents if not parent.exists()]
        staging.mkdir(parents=True)
        yield staging
        staging.rename(destination)
    except BaseException as error:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in new_parents:
            with suppress(OSError):
                parent.rmdir()
        if isinstance(error, OSError):
            raise MicrorigError(f"{destination} could not be created: {error}.") from error
        raise


def copy_sources(source: Path, destination: Path) -> None:
    """Copies a tree without its build products. The copy is writable even if the source is not."""
    destination.mkdir(exist_ok=True)
    for entry in os.scandir(source):
        if entry.name in _NOT_COPIED:
            continue
        target = destination / entry.name
        if entry.is_dir():
            copy_sources(Path(entry.path), target)
        else:
            # Sources are small, and shutil's checks would cost more than the copy.
            with open(entry.path, "rb", 0) as original, open(target, "wb") as copy:
                copy.write(original.readall())
            if entry.stat().st_mode & 0o100:
                target.chmod(0o755)


def add_archive(archive: ArchiveInfo, project_dir: Path) -> None:
    """Unpacks into model/, and leaves the archive beside it as a plain tar."""
    packed = project_dir / ARCHIVE_FILE
    is_plain = archive.path.is_file() and compression_of(archive.path) is None
    (project_dir / MODEL_DIR).mkdir(exist_ok=True)
    with ExitStack() as stack:
        repacked = None if is_plain else stack.enter_context(tarfile.open(packed, "w"))
        for member in walk_members(archive.path):
            if member.name.startswith(_NOT_UNPACKED):
                continue
            path = _unpack(archive, member, project_dir / MODEL_DIR)
            if repacked is not None:
                entry = tarfile.TarInfo(f"./{member.name}")
                entry.size = member.size
                with path.open("rb") as file:
                    repacked.addfile(entry, file)
    if is_plain:
        shutil.copyfile(archive.path, packed)


def _unpack(archive: ArchiveInfo, member: Member, root: Path) -> Path:
    path = root / member.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.writelines(member.chunks)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise ArchiveError(
            f"{archive.path} is refused: its member {member.name!r} clashes with another."
        ) from error
    return path
