"""Fails results that have become worse than those of an earlier report."""

from __future__ import annotations

from collections.abc import Sequence

from microrig.lab.matrix.records import FAILED, FIGURES, PASSED, Record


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
        if old is None or old.executed_on is None or record.status != PASSED:
            if old is None:
                record.notes.append("The baseline has no such combination.")
            continue
        worse = []
        for name in FIGURES:
            limit = time_percent if name == "seconds" else percent
            before, now = getattr(old, name), getattr(record, name)
            if limit is not None and before and now and now > before * (1 + limit / 100):
                worse.append(f"{name} rose {now / before - 1:.1%}, from {before:,} to {now:,}")
        if worse:
            record.fail(FAILED, "regression", f"Against the baseline, {'; '.join(worse)}.")
