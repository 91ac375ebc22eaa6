"""Tuning on boards: a builder and a runner for TVM's MetaSchedule, and `microrig tune`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microrig.compiler.request import CompileRequest
from microrig.compiler.tuning.records import INSTRUCTIONS, SECONDS, Record, open_log
from microrig.errors import UsageError, missing_extra
from microrig.platforms.boards import Board
from microrig.platforms.registry import DEFAULT_BOARD, find_board
from microrig.workflow.project import Options, PathLike, create_project

if TYPE_CHECKING:
    from microrig.compiler.tuning.candidates import Arrays, Outcome
    from microrig.compiler.tuning.search import Task
    from microrig.device import Device

__all__ = ["create_builder", "create_runner"]

DEFAULT_TIMEOUT_SEC = 120.0
#: Where only time is known, a candidate's cost is its best of at least this many runs and seconds.
_TIMED_RUNS, _MOST_TIMED_RUNS, _TIMED_SEC = 5, 200, 0.02

#: Waits for a free board, holds it for one trial, and gives the options that select it.
Lease = Callable[[], AbstractContextManager[Options]]


def create_builder(board: PathLike | None = None) -> Any:
    """A MetaSchedule builder that turns each candidate into an archive for this board."""
    target = _tunable_board(board).target
    from microrig.compiler.tuning.meta_schedule import ArchiveBuilder

    return ArchiveBuilder(target)


def create_runner(
    board: PathLike | None = None,
    *,
    reference: Any = None,
    options: Options | None = None,
    jobs: int = 1,
    timeout: float = DEFAULT_TIMEOUT_SEC,
) -> Any:
    """A MetaSchedule runner that builds, flashes and measures each archive through the server.

    `reference` is the unscheduled TIR function. With it, a candidate whose outputs differ fails.
    `jobs` candidates run at once, and `timeout` bounds each step of each.
    """
    bench = Bench(board, options or {}, jobs, timeout)
    target = _tunable_board(board).target
    from microrig.compiler.tuning.meta_schedule import BoardRunner

    return BoardRunner(bench.measure, jobs, target, reference)


@dataclass(frozen=True)
class Bench:
    """Where candidates are measured."""

    board: PathLike | None
    options: Options
    jobs: int = 1
    timeout: float = DEFAULT_TIMEOUT_SEC
    lease: Lease = lambda: nullcontext({})

    def measure(self, archive: Path, inputs: Arrays) -> Outcome:
        with (
            tempfile.TemporaryDirectory(prefix="microrig-trial-") as folder,
            create_project(
                archive, folder, board=self.board, options=self.options, timeout=self.timeout
            ) as project,
        ):
            project.build()
            with self.lease() as selecting:
                project.flash(selecting)
                with project.connect(selecting) as device:
                    return _measure_on(device, inputs)


def _measure_on(device: Device, inputs: Arrays) -> Outcome:
    from microrig.compiler.tuning.candidates import OK, Outcome

    times: list[float] = []
    while len(times) < (_TIMED_RUNS if sum(times) > _TIMED_SEC else _MOST_TIMED_RUNS):
        outputs, run = device.run(inputs), device.last_run
        assert run is not None
        if run.instructions is not None:
            return Outcome(OK, run.instructions, INSTRUCTIONS, outputs=outputs)
        times.append(run.seconds)
    return Outcome(OK, min(times), SECONDS, outputs=outputs)


def tune_model(
    model: Path,
    records: Path,
    bench: Bench,
    trials: int,
    shapes: Mapping[str, Sequence[int]],
    on_record: Callable[[int, Task, Record], object],
) -> list[Task]:
    """Adds to `records` until it has this many trials. `on_record` is also told how many it has."""
    board = _tunable_board(bench.board)
    from microrig.compiler.source import load_source
    from microrig.compiler.tuning.search import Search, find_tasks

    request = CompileRequest(target=board.target, shapes={k: tuple(v) for k, v in shapes.items()})
    tasks = find_tasks(load_source(model, request).graph, board.target)
    options = json.dumps(bench.options, sort_keys=True) if bench.options else ""
    with open_log(records) as log:
        search: Search = Search(
            tasks,
            board.target,
            f"{board.name} {options}".strip(),
            bench.measure,
            bench.jobs,
            log,
            lambda task, record: on_record(search.trials_done, task, record),
        )
        search.run(trials)
    return tasks


def _tunable_board(name: PathLike | None) -> Board:
    board = find_board(os.fspath(name or DEFAULT_BOARD))
    if board.backend != "c":
        raise UsageError(
            f"{board.name} has a compiler of its own, which chooses its schedules. "
            "Tune on the host or on a microcontroller."
        )
    if find_spec("tvm") is None:
        raise missing_extra("Tuning", "tvm")
    return board
