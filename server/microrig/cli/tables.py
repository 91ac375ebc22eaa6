"""Plain aligned tables, which read as well in a pipe or a log as on a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import click

_FIGURE = re.compile(r"-|[\d,.]+( ?(%|[num]?s|[KMG]i?B|B))?")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of figures are aligned to the right. None shows as a dash."""
    body = [[_cell(value) for value in row] for row in rows]
    columns = [[row[index] for row in body] for index in range(len(headers))]
    formats = [
        f"{'>' if column and all(map(_FIGURE.fullmatch, column)) else '<'}"
        f"{max(map(len, [header, *column]))}"
        for header, column in zip(headers, columns, strict=True)
    ]
    for number, row in enumerate([headers, *body]):
        line = "  ".join(map(format, row, formats)).rstrip()
        click.secho(line, bold=True if number == 0 else None)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if type(value) is int else str(value)
