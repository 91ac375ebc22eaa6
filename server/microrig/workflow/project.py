"""A generated project, driven through its Project API server."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microrig.errors import UsageError
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.project.archive import ArchiveInfo, read_archive
from microrig.project.marker import ARCHIVE_FILE, MARKER_FILE
from microrig.protocol.handler import SERVER_SCRIPT
from microrig.resources import CRT_DIR
from microrig.transport.client import Client
from microrig.transport.link import Link
from microrig.workflow import foreign
from microrig.workflow.servers import start_server

if TYPE_CHECKING:
    from microrig.device import Device

PathLike = str | os.PathLike[str]
Options = Mapping[str, Any]


class Project:
    """Get one from `create_project` or `open_project`.

    Its server starts at first use, and ends at `close()` or with this process. `options` of a
    method add to those that the project was opened with.
    """

    def __init__(self, directory: Path, options: Options, timeout: float | None) -> None:
        self.directory = directory
        self._options = dict(options)
        self._timeout = timeout
        self._client: Client | None = None

    def __enter__(self) -> Project:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def build(self, options: Options | None = None) -> None:
        if self._server().ours:
            self._server().build(self._with(options))
        else:
            foreign.build(self._server(), self.directory, self._with(options))

    def flash(self, options: Options | None = None) -> None:
        self._server().flash(self._with(options))

    def connect(
        self,
        options: Options | None = None,
        *,
        timeout: float | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> Device:
        """Opens a session. `timeout` bounds each call, and `on_log` gets each line of its log."""
        from microrig.device import Device

        archive = archive_of(self)
        timeout = self._timeout if timeout is None else timeout
        return Device(open_link(self, options), archive, timeout=timeout, on_log=on_log)

    def report(self) -> dict[str, Any]:
        """The board, where code executes and, once built, what the model costs there."""
        server = self._server()
        unknown = {"board": server.info["platform_name"], "executed_on": "unknown"}
        return {**unknown, "notes": [], "details": {}, **server.report(self._options)}

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _server(self) -> Client:
        if self._client is None:
            self._client = start_server(self.directory, self._timeout)
        return self._client

    def _with(self, options: Options | None) -> dict[str, Any]:
        saved = foreign.saved_options(self._server(), self.directory)
        return {**saved, **self._options, **(options or {})}


def create_project(
    archive: PathLike,
    directory: PathLike,
    *,
    board: PathLike | None = None,
    template: PathLike | None = None,
    options: Options | None = None,
    force: bool = False,
    timeout: float | None = None,
) -> Project:
    """Generates a project for a board, or from any Project API template.

    `force` replaces a folder only if it is a generated project, and only once the new one is
    whole. `timeout` bounds each step, this one and those of the returned project.
    """
    template_dir, selecting = find_template(board, template)
    archive_path, project_dir = Path(archive).resolve(), Path(directory).resolve()
    if not archive_path.exists():
        raise UsageError(f"There is no archive {os.fspath(archive)}.")
    with start_server(template_dir, timeout) as server, _room_for(project_dir, force) as earlier:
        if earlier is not None and archive_path.is_relative_to(project_dir):
            archive_path = earlier / archive_path.relative_to(project_dir)
        chosen = {**(options or {}), **selecting}
        if server.ours:
            server.generate_project(archive_path, CRT_DIR, project_dir, chosen)
        else:
            foreign.generate(server, archive_path, project_dir, chosen)
    return Project(project_dir, {}, timeout)


def open_project(
    directory: PathLike, *, options: Options | None = None, timeout: float | None = None
) -> Project:
    project_dir = Path(directory).resolve()
    if not is_project(project_dir):
        raise UsageError(
            f"{os.fspath(directory)} is not a generated project. Make one with `microrig create`."
        )
    return Project(project_dir, options or {}, timeout)


def open_link(project: Project, options: Options | None = None) -> Link:
    return project._server().open_link(project._with(options))


def archive_of(project: Project) -> ArchiveInfo:
    return read_archive(project.directory / project._server().info["model_library_format_path"])


def options_of(project: Project) -> dict[str, Any]:
    """Every option that the project has, with the value in force."""
    defaults = {option.name: option.default for option in project._server().options}
    return {**defaults, **project._with(None)}


def server_pid(project: Project) -> int:
    return project._server().pid


def is_project(directory: Path) -> bool:
    # Arduino's template keeps the archive in src/model.
    signs = (ARCHIVE_FILE, MARKER_FILE, f"src/model/{ARCHIVE_FILE}")
    has_sign = any((directory / sign).is_file() for sign in signs)
    return has_sign and (directory / SERVER_SCRIPT).is_file()


def find_template(board: PathLike | None, template: PathLike | None) -> tuple[Path, Options]:
    """The template's folder, and the options that select the board in it."""
    if template is None:
        found = find_board(board or DEFAULT_BOARD)
        return found.template_dir, found.options
    if board is not None:
        raise UsageError(
            "Give a board or a template, not both. A template takes its board as -O board=NAME."
        )
    return Path(template).resolve(), {}


@contextmanager
def _room_for(project_dir: Path, force: bool) -> Iterator[Path | None]:
    """Sets an earlier project aside, gives its place, and puts it back if the block fails."""
    earlier = None
    if project_dir.exists() and (not project_dir.is_dir() or any(project_dir.iterdir())):
        if not is_project(project_dir):
            raise UsageError(
                f"{project_dir} exists and is not a generated project, so it is never replaced. "
                "Choose another folder."
            )
        if not force:
            raise UsageError(
                f"{project_dir} already holds a project. "
                "Replace it with --force, or in Python with force=True."
            )
        earlier = project_dir.with_name(f"{project_dir.name}.replaced-{os.urandom(4).hex()}")
        project_dir.rename(earlier)
    was_empty_folder = project_dir.exists()
    try:
        yield earlier
    except BaseException:
        if not was_empty_folder:
            shutil.rmtree(project_dir, ignore_errors=True)
        if earlier is not None:
            earlier.rename(project_dir)
        raise
    if earlier is not None:
        shutil.rmtree(earlier)
