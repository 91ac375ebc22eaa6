"""Tunes a model: which kernel gets the next trial, which schedule it tries, and the log of it."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tvm import s_tir

from microrig.compiler.c.lowering import Lowered, lower_operator
from microrig.compiler.c.planner import is_alias
from microrig.compiler.c.schedule import default_schedule
from microrig.compiler.graph import Graph, Operator
from microrig.compiler.kernels import special_kernel
from microrig.compiler.tuning import space
from microrig.compiler.tuning.candidates import (
    OK,
    Arrays,
    Measure,
    Outcome,
    run_candidate,
    write_candidate,
)
from microrig.compiler.tuning.records import Record, RecordLog, cost_of, default_of, winner_of
from microrig.compiler.tuning.space import Sizes
from microrig.errors import CompileError, MicrorigError

_SAMPLES = 1000
#: A kernel's first trials are random. After them, most change one size of its best so far.
_RANDOM_TRIALS, _RANDOM_SHARE = 4, 0.2


@dataclass(eq=False)
class Task:
    """A kernel to tune. Layers with the same shapes and attributes share one."""

    key: str
    operator: Operator
    lowered: Lowered
    layers: int = 0
    records: list[Record] = field(default_factory=list)
    #: The default schedule's outputs. None until it has run.
    expected: Arrays | None = None
    tried: set[Sizes] = field(default_factory=set)
    untried: list[Sizes] = field(default_factory=list)

    @property
    def label(self) -> str:
        shapes = (self.lowered.arguments[0].shape, self.operator.outputs[0].shape)
        return "{} {} to {}".format(self.operator.kind, *("x".join(map(str, s)) for s in shapes))

    @property
    def default(self) -> Record | None:
        return default_of(self.records)

    @property
    def best(self) -> Record | None:
        return winner_of(self.records) or self.default


def find_tasks(graph: Graph, target: str) -> list[Task]:
    tasks: dict[str, Task] = {}
    for operator in graph.operators:
        if is_alias(operator) or special_kernel(operator, "kernel", target):
            continue
        lowered = lower_operator(operator)
        if space.is_tunable(lowered.function):
            key = space.workload_key(lowered.function)
            tasks.setdefault(key, Task(key, operator, lowered)).layers += 1
    return list(tasks.values())


@dataclass
class Search:
    tasks: list[Task]
    target: str
    setup: str
    measure: Measure
    jobs: int
    log: RecordLog
    on_record: Callable[[Task, Record], object]

    def __post_init__(self) -> None:
        for task in self.tasks:
            identity = (task.key, self.target, self.setup)
            task.records = [
                r for r in self.log.records if (r.workload, r.target, r.setup) == identity
            ]
            task.tried = {record.sizes for record in task.records if record.sizes}
            sampled = dict.fromkeys(space.sample_sizes(task.lowered.function, 1, _SAMPLES))
            task.untried = [s for s in sampled if space.is_small_enough(s) and s not in task.tried]

    @property
    def trials_done(self) -> int:
        return sum(record.sizes is not None for task in self.tasks for record in task.records)

    def run(self, trials: int) -> None:
        """Goes on until the log has this many trials, or every schedule has been tried."""
        if self.trials_done < trials:
            self._measure_all((task, None) for task in self.tasks if task.untried)
            self._measure_all(self._proposals(trials - self.trials_done))

    def _proposals(self, count: int) -> Iterator[tuple[Task, Sizes | None]]:
        for _ in range(count):
            ready = [task for task in self.tasks if task.untried and task.expected is not None]
            if not ready:
                return
            task = max(ready, key=_urgency)
            sizes = _choose(task)
            task.untried.remove(sizes)
            task.tried.add(sizes)
            yield task, sizes

    def _measure_all(self, proposals: Iterator[tuple[Task, Sizes | None]]) -> None:
        """Keeps every board busy. TVM works in this thread alone."""
        running: dict[Future[Outcome], tuple[Task, Sizes | None, Path]] = {}

        def collect(at_most: int) -> None:
            while len(running) > at_most:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task, sizes, archive = running.pop(future)
                    archive.unlink()
                    self._record(task, sizes, future.result())

        with (
            TemporaryDirectory(prefix="microrig-tune-") as folder,
            ThreadPoolExecutor(self.jobs) as threads,
        ):
            for number, (task, sizes) in enumerate(proposals):
                archive = Path(folder, f"{number}.tar")
                try:
                    self._write(task, sizes, archive)
                except MicrorigError as error:
                    self._record(task, sizes, Outcome.of_error(error))
                    continue
                future = threads.submit(run_candidate, self.measure, archive, task.expected)
                running[future] = task, sizes, archive
                collect(self.jobs - 1)
            collect(0)

    def _write(self, task: Task, sizes: Sizes | None, archive: Path) -> None:
        function = task.lowered.function
        try:
            function = space.apply_sizes(function, sizes) if sizes else default_schedule(function)
        except s_tir.ScheduleError:
            raise CompileError("TVM finds this schedule invalid.") from None
        outputs = len(task.operator.outputs)
        write_candidate(function, task.lowered.arguments, outputs, self.target, archive)

    def _record(self, task: Task, sizes: Sizes | None, outcome: Outcome) -> None:
        if sizes is None and outcome.kind == OK:
            task.expected = outcome.outputs
        facts = (outcome.kind, outcome.cost, outcome.unit, outcome.message)
        record = Record(task.key, task.label, self.target, self.setup, sizes, *facts)
        self.log.add(record)
        task.records.append(record)
        self.on_record(task, record)


def _urgency(task: Task) -> float:
    """Shares the trials out in proportion to what each kernel still costs the model."""
    assert task.best is not None
    return task.layers * cost_of(task.best) / (len(task.tried) + 1)


def _choose(task: Task) -> Sizes:
    chance = random.Random(f"{task.key} {len(task.tried)}")
    if len(task.tried) >= _RANDOM_TRIALS and chance.random() >= _RANDOM_SHARE:
        for record in sorted(task.records, key=cost_of):
            near = [sizes for sizes in task.untried if _differences(sizes, record.sizes) == 1]
            if near:
                return chance.choice(near)
    return chance.choice(task.untried)


def _differences(sizes: Sizes, other: Sizes | None) -> int:
    return sum(one != another for one, another in zip(sizes, other or (), strict=False))
