"""Hands out working boards: leases one, flashes it, connects, and recovers it when it is wedged."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microrig.errors import (
    BoardMissingError,
    FlashError,
    LinkError,
    MissingDependencyError,
    UsageError,
)
from microrig.lab import leases
from microrig.lab.lab_file import Unit, read_lab
from microrig.lab.leases import Lease
from microrig.platforms.registry import find_board
from microrig.transport.deadline import Deadline
from microrig.transport.process import run_program
from microrig.transport.serial_ports import find_port
from microrig.workflow.deploying import Progress
from microrig.workflow.project import Project, options_of

if TYPE_CHECKING:
    from microrig.device import Device

#: Failures that are the lab's, not the model's or the test's. Only these are worth another try.
LAB_FAILURES = (LinkError, FlashError)
DEFAULT_WAIT_SEC = 600.0

_POWER_CYCLE_SEC = 120.0
_REAPPEAR_SEC = 10.0
_RUNS_REMEMBERED = 8


@dataclass(frozen=True)
class Target:
    """One type of board, and the lab's boards of that type that were asked for."""

    name: str
    #: What --board takes.
    board: str
    #: Empty for a board outside the lab, such as an emulator: any number can run at once.
    units: tuple[Unit, ...] = ()
    #: The name, tag or type that the units answered to.
    selector: str = ""


@dataclass
class Session:
    device: Device
    unit: Unit | None
    flashed: bool


def _print_event(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Pool:
    """The processes of one run share a `run_id`: what is flashed, and which boards are set aside.

    `on_event` hears of long waits, resets, power cycles and boards set aside.
    """

    def __init__(
        self,
        lab: Path | None = None,
        *,
        wait_sec: float | None = DEFAULT_WAIT_SEC,
        run_id: str | None = None,
        on_event: Callable[[str], object] = _print_event,
    ) -> None:
        self.units = read_lab(lab) if lab is not None else []
        self._wait_sec = wait_sec
        self._run_id = run_id or os.urandom(8).hex()
        self._on_event = on_event
        self._flashed: set[tuple[Path, str]] = set()

    def targets(self, selector: str) -> list[Target]:
        """For a lab board's name, a tag, or what --board takes. A tag may span several types."""
        chosen = [unit for unit in self.units if unit.answers_to(selector)]
        if not chosen:
            return [self._target_of_type(selector)]
        types = {unit.board: unit.board_name for unit in chosen}
        return [
            Target(
                selector if len(types) == 1 else f"{selector}-{name}",
                board,
                tuple(unit for unit in chosen if unit.board == board),
                selector,
            )
            for board, name in types.items()
        ]

    def target(self, selector: str) -> Target:
        found = self.targets(selector)
        if len(found) > 1:
            names = ", ".join(target.units[0].name for target in found)
            raise UsageError(f"'{selector}' covers boards of several types. Name one: {names}.")
        return found[0]

    def project_target(self, project: Project, selector: str | None = None) -> Target:
        """The boards that can run a project which is generated already."""
        name = project.report()["board"]
        if selector is None:
            return Target(name, name, tuple(unit for unit in self.units if unit.board_name == name))
        for target in self.targets(selector):
            if find_board(target.board).name == name:
                return target
        raise UsageError(
            f"{project.directory} was generated for {name}, not for {selector}. "
            "Create another project, or run the model or the archive."
        )

    @contextmanager
    def reserve(self, project: Project, selector: str | None = None) -> Iterator[dict[str, Any]]:
        """Holds one certain board as it is, and gives the options that reach it."""
        target = self.project_target(project, selector)
        units = _candidates(target, project)
        if len(units) > 1:
            names = ", ".join(unit.name for unit in units)
            raise UsageError(f"Several boards fit. Choose one with --board: {names}.")
        if not units:
            yield {}
            return
        with closing(self._acquire(units, None, Deadline(self._wait_sec))) as lease:
            lease.note(flashed=None)
            yield dict(lease.unit.options)

    @contextmanager
    def session(
        self,
        target: Target,
        project: Project,
        *,
        purpose: str | None = None,
        on_log: Callable[[str], object] | None = None,
        progress: Progress = nullcontext,
    ) -> Iterator[Session]:
        """Connects a built project to a free board, and releases it whatever happens."""

        def bring_up(lease: Lease | None, reset: bool = False) -> Session:
            options = dict(lease.unit.options) if lease else {}
            with progress("Flashing"):
                flashed = self._flash_if_needed(project, lease, options)
            with progress("Connecting"):
                device = project.connect(
                    {**options, "reset": True} if reset else options, on_log=on_log
                )
            return Session(device, lease.unit if lease else None, flashed)

        candidates = list(_candidates(target, project))
        if not candidates:
            session = bring_up(None)
            with session.device:
                yield session
            return
        deadline, verdicts = Deadline(self._wait_sec), []
        while candidates:
            with closing(self._acquire(candidates, purpose, deadline)) as lease:
                working = (
                    self._revive(lease, project, bring_up) if lease.unit.lab else bring_up(lease)
                )
                if working is not None:
                    with _distrusting_after_failure(lease), working.device:
                        yield working
                    return
                verdicts.append(lease.notes["set_aside"][self._run_id])
                candidates.remove(lease.unit)
        error = BoardMissingError if all(verdict["missing"] for verdict in verdicts) else LinkError
        raise error("\n".join([f"No '{target.name}' board works.", *(v["why"] for v in verdicts)]))

    def _target_of_type(self, selector: str) -> Target:
        try:
            board = find_board(selector)
        except UsageError as error:
            known = sorted({word for unit in self.units for word in (unit.name, *unit.tags)})
            raise UsageError(
                f"{error} The lab has: {', '.join(known)}." if known else str(error)
            ) from None
        spec = board.options["board"] if os.path.isfile(selector) else selector
        units = tuple(unit for unit in self.units if _same_file(unit.board, spec))
        return Target(board.name, spec, units, board.name)

    def _acquire(self, units: Sequence[Unit], purpose: str | None, deadline: Deadline) -> Lease:
        return leases.acquire(units, purpose or leases.default_purpose(), deadline, self._on_event)

    def _flash_if_needed(
        self, project: Project, lease: Lease | None, options: dict[str, Any]
    ) -> bool:
        """Trusts only what this run flashed: between runs, anyone may have used a probe."""
        firmware = project.report().get("firmware_sha256")
        # An emulated board keeps its flash memory in the project.
        known = firmware is not None and (project.directory, firmware) in self._flashed
        if known and (lease is None or lease.notes.get("flashed") == [self._run_id, firmware]):
            return False
        if lease is not None:
            lease.note(flashed=None)
        project.flash(options)
        if firmware is not None:
            self._flashed.add((project.directory, firmware))
        if lease is not None:
            lease.note(flashed=[self._run_id, firmware])
        return True

    def _revive(
        self, lease: Lease, project: Project, bring_up: Callable[[Lease, bool], Session]
    ) -> Session | None:
        """Tries the board as it is, then reset, then power-cycled, and then sets it aside."""
        unit, set_aside = lease.unit, dict(lease.notes.get("set_aside") or {})
        if self._run_id in set_aside:
            return None
        remedies = ["reset"] * ("reset" in options_of(project)) + ["power cycle"] * bool(
            unit.power_cycle
        )
        failure: Exception | None = None
        for remedy in [None, *remedies]:
            if remedy == "reset" and isinstance(failure, BoardMissingError):
                continue
            if remedy is not None:
                self._on_event(f"'{unit.name}' failed, so trying a {remedy}. {failure}")
            try:
                if remedy == "power cycle":
                    lease.note(flashed=None)
                    _power_cycle(unit)
                _wait_for_port(unit, _REAPPEAR_SEC if remedy else 0)
                return bring_up(lease, remedy == "reset")
            except LAB_FAILURES as error:
                failure = error
            except UsageError:
                if remedy != "reset":  # else the board has no means of reset
                    raise
        why = f"'{unit.name}' is set aside for this run. {failure}"
        set_aside[self._run_id] = {"why": why, "missing": isinstance(failure, BoardMissingError)}
        lease.note(flashed=None, set_aside=dict(list(set_aside.items())[-_RUNS_REMEMBERED:]))
        self._on_event(why)
        return None


def _same_file(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _candidates(target: Target, project: Project) -> tuple[Unit, ...]:
    """The board that -O port or -O serial_number names, lab or no lab; or else the target's."""
    options = options_of(project)
    naming = {key: options[key] for key in ("port", "serial_number") if options.get(key)}
    if not naming:
        return target.units
    return (Unit(next(iter(naming.values())), target.board, target.name, naming),)


@contextmanager
def _distrusting_after_failure(lease: Lease) -> Iterator[None]:
    try:
        yield
    except LAB_FAILURES:
        lease.note(flashed=None)
        raise


def _power_cycle(unit: Unit) -> None:
    folder = unit.lab.parent if unit.lab else None
    try:
        run_program(unit.power_cycle, timeout_sec=_POWER_CYCLE_SEC, error=LinkError, cwd=folder)
    except MissingDependencyError as error:
        raise LinkError(f"The power cycle failed. {error}") from None


def _wait_for_port(unit: Unit, seconds: float) -> None:
    choice, deadline = leases.port_choice(unit), Deadline(seconds)
    while choice is not None:
        try:
            find_port(choice)
        except UsageError:
            return  # Several ports fit, and the board file may yet choose among them.
        except BoardMissingError:
            if deadline.expired:
                raise
            time.sleep(0.1)
        else:
            return
