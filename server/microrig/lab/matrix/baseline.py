"""Fails results that have become worse than those of an earlier report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from microrig.errors import UsageError
from microrig.lab.matrix.records import FAILED, FIGURES, PASSED, Record, read_report


def read_baseline(path: Path, titles: Sequence[str], new_report: Path) -> list[Record]:
    """The results that have figures. Refuses a file against which nothing could fail."""
    if path.resolve() == new_report.resolve():
        raise UsageError(
            f"This run would overwrite its baseline {path}, and a regression would pass the next "
            "time. Copy the baseline elsewhere, or give another --output."
        )
    measured = [record for record in read_report(path) if record.executed_on is not None]
    if not any(record.title in titles for record in measured):
        raise UsageError(
            f"{path} has figures for none of these combinations, so nothing would be compared. "
            "Give the report of a run with the same models, boards and options."
        )
    return measured


def mark_regressions(
    records: Sequence[Record],
    baseline: Sequence[Record],
    percent: float,
    time_percent: float | None,
) -> None:
    """Times vary from run to run, so they are compared only with a threshold of their own."""
    earlier = {record.title: record for record in baseline}
    for record in records:
        old = earlier.get(record.title)
        if old is None:
            record.notes.append("The baseline has no figures for this combination.")
        if old is None or record.status != PASSED:
            continue
        worse = []
        for name in FIGURES:
            limit = time_percent if name == "seconds" else percent
            before, now = getattr(old, name), getattr(record, name)
            if limit is not None and before and now and now > before * (1 + limit / 100):
                worse.append(f"{name} rose {now / before - 1:.1%}, from {before:,} to {now:,}")
        if worse:
            record.fail(FAILED, "regression", f"Against the baseline, {'; '.join(worse)}.")
