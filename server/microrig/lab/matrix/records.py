"""What a matrix run knows about one combination, and the JSON file that holds them all."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from microrig import __version__
from microrig.errors import UsageError

REPORT_VERSION = 1

PASSED, FAILED, LAB_FAILURE = "passed", "failed", "lab failure"
FIGURES = ("seconds", "instructions", "estimated_cycles", "flash_bytes", "ram_bytes")


@dataclass
class Record:
    model: str
    board: str
    options: dict[str, str]
    status: str = PASSED
    #: The `kind` of the error, or "mismatch" or "regression".
    error_kind: str | None = None
    error: str | None = None
    executed_on: str | None = None
    seconds: float | None = None
    instructions: int | None = None
    #: An accelerator's compiler's guess, not a measurement.
    estimated_cycles: int | None = None
    flash_bytes: int | None = None
    ram_bytes: int | None = None
    firmware_sha256: str | None = None
    #: The reference interpreter that agreed.
    checked_against: str | None = None
    #: What a layer's `cost` counts: "instructions", "seconds" or "estimated_cycles".
    layer_unit: str | None = None
    layers: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def options_text(self) -> str:
        return options_text(self.options)

    @property
    def title(self) -> str:
        return f"{self.model} on {self.board} {self.options_text}".rstrip()

    def fail(self, status: str, kind: str, error: str) -> Record:
        self.status, self.error_kind, self.error = status, kind, error
        return self


def options_text(options: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(options.items()))


def report_json(records: Sequence[Record]) -> str:
    results = [asdict(record) for record in records]
    report = {"version": REPORT_VERSION, "microrig": __version__, "results": results}
    return json.dumps(report, indent=2) + "\n"


def read_report(path: Path) -> list[Record]:
    try:
        report = json.loads(path.read_bytes())
        if report["version"] > REPORT_VERSION:
            raise UsageError(
                f"{path} is a report of version {report['version']}. Upgrade microrig."
            )
        return [record_from(values) for values in report["results"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a matrix report ({type(error).__name__}: {error}). "
            "Give the report.json of an earlier `microrig matrix`."
        ) from None


def record_from(values: Mapping[str, Any]) -> Record:
    known = {each.name for each in fields(Record)}
    record = Record(**{name: value for name, value in values.items() if name in known})
    for name in FIGURES:
        if not isinstance(getattr(record, name), int | float | None):
            raise TypeError(f"{name} of {record.title} is not a number")
    if not isinstance(record.options, dict):
        raise TypeError("options must be an object")
    return record
