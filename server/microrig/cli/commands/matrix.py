from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from microrig.cli import parameters
from microrig.cli.progress import counting
from microrig.cli.tables import print_table
from microrig.errors import MicrorigError
from microrig.platforms.registry import DEFAULT_BOARD
from microrig.units import duration

if TYPE_CHECKING:
    from microrig.lab.matrix.records import Record


class _SeveralBoards(click.Command):
    """Reads `--board a b` as `--board a --board b`, up to the next flag or model."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            is_board = word.endswith(".toml") or not (
                word.startswith("-") or "." in word or os.path.exists(word)
            )
            words += ["--board", word] if is_board and words[-2:-1] == ["--board"] else [word]
        return super().parse_args(ctx, words)


def _value_lists(context: object, parameter: object, pairs: Iterable[str]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for pair in pairs:
        ((key, text),) = parameters.key_values(context, parameter, [pair]).items()
        lists.setdefault(key, []).extend(v.replace("\\,", ",") for v in re.split(r"(?<!\\),", text))
    return lists


@click.command(
    "matrix",
    cls=_SeveralBoards,
    epilog="Example: microrig matrix kws.tflite vww.tflite --board host mps2-an386",
)
@click.argument(
    "models", metavar="MODEL...", nargs=-1, required=True, type=parameters.EXISTING_PATH
)
@click.option(
    "--board",
    "boards",
    multiple=True,
    metavar="BOARD...",
    help="Boards, board files, or names or tags in the lab [host].",
)
@click.option(
    "-O",
    "--option",
    "options",
    multiple=True,
    metavar="KEY=A,B",
    callback=_value_lists,
    help="Try each value, on the boards that have the option. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="matrix-report",
    help="The folder for the reports [matrix-report].",
)
@click.option(
    "-j", "--jobs", "processes", type=click.IntRange(min=1), help="How many at once [the CPUs]."
)
@click.option(
    "--check/--no-check", default=True, help="Compare with the reference interpreter [yes]."
)
@click.option(
    "--baseline", type=parameters.EXISTING_FILE, metavar="OLD.json", help="Fail on a regression."
)
@click.option(
    "--threshold",
    type=parameters.NOT_NEGATIVE,
    default=2.0,
    metavar="PERCENT",
    help="The rise allowed in instructions, estimated cycles, flash and RAM [2].",
)
@click.option(
    "--time-threshold",
    type=parameters.NOT_NEGATIVE,
    metavar="PERCENT",
    help="The rise allowed in time [any].",
)
@click.option("--fresh", is_flag=True, help="Do not resume an interrupted run.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option(
    "--timeout",
    type=parameters.POSITIVE,
    default=3600.0,
    metavar="SECONDS",
    help="Give up on one combination after this long [3600].",
)
@parameters.json_option
@parameters.lab_options
@parameters.cache_options
def command(
    models: tuple[Path, ...],
    boards: tuple[str, ...],
    options: dict[str, list[str]],
    output: Path,
    processes: int | None,
    check: bool,
    baseline: Path | None,
    threshold: float,
    time_threshold: float | None,
    fresh: bool,
    scheduler: str | None,
    timeout: float,
    as_json: bool,
    lab: Path | None,
    wait: float,
) -> None:
    """Run every model on every board, and write reports."""
    from microrig.lab.matrix import journal, local, measure, on_dask, plan, records, reports
    from microrig.lab.matrix.baseline import mark_regressions, read_baseline
    from microrig.lab.pool import Pool

    pool = Pool(lab)
    targets = [target for board in boards or [DEFAULT_BOARD] for target in pool.targets(board)]
    jobs = {job.key(): job for job in plan.plan_jobs(models, targets, options, check)}
    titles = [job.new_record().title for job in jobs.values()]
    earlier = read_baseline(baseline, titles, output / reports.JSON_FILE) if baseline else []
    conditions = measure.Conditions(os.urandom(8).hex(), wait, timeout)

    with journal.open_journal(output) as unfinished:
        if fresh:
            unfinished.discard()
        done = {key: record for key, record in unfinished.read().items() if key in jobs}
        if done:
            click.echo(f"Resuming: {len(done)} of {len(jobs)} are done already.", err=True)
        remaining = {key: job for key, job in jobs.items() if key not in done}
        if scheduler:
            results = on_dask.run_on_dask(remaining, conditions, scheduler)
        else:
            results = local.run_locally(remaining, conditions, processes or os.cpu_count() or 1)
        with closing(results), counting("Running", len(jobs), len(done)) as advance:
            for key, record in results:
                unfinished.add(key, record)
                done[key] = record
                advance(f"{record.title}: {record.status}")
        ordered = [done[key] for key in jobs]
        if baseline:
            mark_regressions(ordered, earlier, threshold, time_threshold)
        written = reports.write_reports(ordered, output)
        unfinished.discard()

    if as_json:
        click.echo(records.report_json(ordered), nl=False)
    else:
        _print_results(ordered)
    click.echo(f"Reports: {' '.join(map(str, written))}", err=True)
    if failures := [
        f"{r.title}: {r.status}. {r.error}" for r in ordered if r.status != records.PASSED
    ]:
        raise MicrorigError(
            "\n".join([f"{len(failures)} of {len(ordered)} did not pass.", *failures])
        )


def _print_results(records: Sequence[Record]) -> None:
    print_table(
        ["Model", "Board", "Executed on", "Result", "Time", "Instructions", "Flash", "RAM"],
        [
            (
                record.model,
                f"{record.board} {record.options_text}".rstrip(),
                record.executed_on,
                record.status,
                None if record.seconds is None else duration(record.seconds),
                record.instructions,
                record.flash_bytes,
                record.ram_bytes,
            )
            for record in records
        ],
    )
