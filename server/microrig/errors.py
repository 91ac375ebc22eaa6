"""The failures that microrig expects. Each message names the cause and the next step."""

from __future__ import annotations

from collections.abc import Iterable


class MicrorigError(Exception):
    """An expected failure. The command line prints it without a traceback, and exits 1."""

    #: Says in reports and logs which step failed. It survives the trip through the server.
    kind = "error"


class UsageError(MicrorigError):
    """A wrong argument, option or name. The command line exits 2."""

    kind = "usage"


class MissingDependencyError(MicrorigError):
    """An extra or a program is not installed."""

    kind = "missing-dependency"


class ArchiveError(MicrorigError):
    """An archive is damaged, unsafe, or unsuitable for the board."""

    kind = "archive"


class CompileError(MicrorigError):
    """A model is damaged or unsupported."""

    kind = "compile"


class BuildError(MicrorigError):
    """make failed, or the firmware does not fit."""

    kind = "build"


class FlashError(MicrorigError):
    """The firmware could not be put on the board."""

    kind = "flash"


class LinkError(MicrorigError):
    """The board cannot be reached, is silent, or went away. The model is not at fault."""

    kind = "link"


class BoardMissingError(LinkError):
    """The board is not plugged in, or the lab has no such board."""

    kind = "missing-board"


class DeviceError(MicrorigError):
    """The firmware reported an error, faulted or crashed."""

    kind = "device"


def missing_extra(purpose: str, extra: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"{purpose} needs the '{extra}' extra. "
        f"In microrig's source folder, run: pip install '.[{extra}]'"
    )


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest known name, or '' when none is near."""
    from difflib import get_close_matches

    near = get_close_matches(wrong, list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
