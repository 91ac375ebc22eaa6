"""What handlers written for microTVM leave to their client."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from microrig.errors import BuildError
from microrig.project import marker
from microrig.project.members import compression_of, walk_members
from microrig.transport.client import Client

_BUILD_DIR = "build"
_BUILD_DIR_IS_IN_THE_WAY = re.compile(rf"FileExistsError: .*['/]{_BUILD_DIR}'$")


def generate(server: Client, archive: Path, project_dir: Path, options: Mapping[str, Any]) -> None:
    """Such handlers unpack unchecked, read plain tar only, and remember no options."""
    from microrig.project.standalone_crt import standalone_crt_dir

    was_empty_folder = project_dir.is_dir()
    with tempfile.TemporaryDirectory(prefix="microrig-") as scratch:
        plain = _checked_plain_tar(archive, Path(scratch))
        project_dir.parent.mkdir(parents=True, exist_ok=True)
        if was_empty_folder:
            project_dir.rmdir()  # They insist on creating it.
        try:
            server.generate_project(plain, standalone_crt_dir(), project_dir, options)
        except BaseException:
            if was_empty_folder:
                shutil.rmtree(project_dir, ignore_errors=True)
                project_dir.mkdir()
            raise
    to_save = {
        name: os.path.abspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
    }
    if project_dir.is_dir() and not (project_dir / marker.MARKER_FILE).exists():
        marker.write_marker(project_dir, str(server.info["platform_name"]), to_save)


def saved_options(server: Client, project_dir: Path) -> dict[str, Any]:
    """The options of `generate`, which the handler expects again at every step."""
    if server.ours or not (project_dir / marker.MARKER_FILE).exists():
        return {}
    declared = {option.name for option in server.options}
    saved = marker.read_marker(project_dir)["options"]
    return {name: value for name, value in saved.items() if name in declared}


def build(server: Client, project_dir: Path, options: Mapping[str, Any]) -> None:
    """Some handlers cannot build twice, because they insist on creating build/."""
    had_build = (project_dir / _BUILD_DIR).is_dir()
    try:
        server.build(options)
    except BuildError as error:
        if not had_build or not _BUILD_DIR_IS_IN_THE_WAY.search(str(error)):
            raise
        print("note: this template builds only from scratch; removing build/.", file=sys.stderr)
        remove_build(project_dir)
        server.build(options)


def remove_build(project_dir: Path) -> None:
    folder = project_dir / _BUILD_DIR
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)


def _checked_plain_tar(archive: Path, scratch: Path) -> Path:
    from microrig.project.archive import read_archive
    from microrig.project.generate import add_archive

    if archive.is_file() and compression_of(archive) is None:
        for _ in walk_members(archive):
            pass
        return archive
    add_archive(read_archive(archive), scratch)
    return scratch / marker.ARCHIVE_FILE
