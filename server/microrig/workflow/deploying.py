"""From whatever the user has (a model, an archive or a project) to a built project."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from microrig.errors import UsageError
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.project.archive import MODEL_SUFFIXES
from microrig.protocol.handler import SERVER_SCRIPT
from microrig.workflow import compiling
from microrig.workflow.project import Project, create_project, open_project

#: Wraps each step, given its title, so that the caller can show progress.
Progress = Callable[[str], AbstractContextManager[object]]

_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".gz", ".xz", ".bz2")
_COMPRESSED_STARTS = (b"\x1f\x8b", b"\xfd7zXZ", b"BZh")


@dataclass(frozen=True)
class Deployment:
    """What to put where."""

    source: Path
    board: str | None = None
    template: Path | None = None
    #: The compiler's and the project's together.
    options: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    records: Path | None = None
    timeout: float | None = None


def source_kind(path: Path) -> Literal["model", "archive", "project"]:
    if path.is_dir():
        if (path / SERVER_SCRIPT).exists():
            return "project"
        if (path / "metadata.json").exists():
            return "archive"
        raise UsageError(f"The folder {path} is neither a project nor an unpacked archive.")
    if not path.exists():
        raise UsageError(f"There is no model, archive or project {path}.")
    if path.suffix.lower() in MODEL_SUFFIXES:
        return "model"
    with open(path, "rb") as file:
        start = file.read(262)
    is_archive = start.startswith(_COMPRESSED_STARTS) or start.endswith(b"ustar")
    return "archive" if is_archive or path.suffix.lower() in _ARCHIVE_SUFFIXES else "model"


def build_project(
    deployment: Deployment, folder: Path, progress: Progress = nullcontext
) -> Project:
    """Compiles and generates below `folder` as far as needed, and builds. Close the result."""
    project = _generate(compiled(deployment, folder, progress), folder, progress)
    try:
        with progress("Building"):
            project.build()
    except BaseException:
        project.close()
        raise
    return project


def compiled(deployment: Deployment, folder: Path, progress: Progress = nullcontext) -> Deployment:
    """The same deployment, with an archive in `folder` in place of a model."""
    source = deployment.source
    if source_kind(source) != "model":
        if deployment.shapes or deployment.records:
            raise UsageError(
                f"{source} is compiled already, so --shape and --records do not apply."
            )
        return deployment
    board = find_board(deployment.board or DEFAULT_BOARD)
    for_compiler, for_project = compiling.split_options(board, deployment.options)
    with progress(f"Compiling {source.name}"):
        archive = compiling.compile(
            source,
            folder / f"{source.stem}.tar",
            board=deployment.board,
            shapes=deployment.shapes,
            records=deployment.records,
            options=for_compiler,
        )
    return replace(deployment, source=archive, options=for_project, shapes={}, records=None)


def _generate(deployment: Deployment, folder: Path, progress: Progress) -> Project:
    source, options = deployment.source, deployment.options
    if source_kind(source) == "project":
        if deployment.template is not None:
            raise UsageError(f"{source} is generated already, so --template does not apply.")
        return open_project(source, options=options, timeout=deployment.timeout)
    with progress("Generating the project"):
        return create_project(
            source,
            folder / "project",
            board=deployment.board,
            template=deployment.template,
            options=options,
            timeout=deployment.timeout,
        )
