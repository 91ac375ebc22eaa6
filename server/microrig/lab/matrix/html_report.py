"""One self-contained page: no script, and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from microrig import __version__
from microrig.lab.matrix.records import PASSED, Record
from microrig.units import duration

# Okabe and Ito's palette, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_OTHER_COLOUR = "#8a8f98"

_FORMATS: Mapping[str, Callable[[float], str]] = {
    "seconds": duration,
    "instructions": "{:,.0f}".format,
    "estimated_cycles": "{:,.0f}".format,
    "flash_bytes": lambda size: f"{size / 1024:,.1f} KiB",
    "ram_bytes": lambda size: f"{size / 1024:,.1f} KiB",
}
_CHARTS = {
    "seconds": "Time",
    "instructions": "Instructions",
    "flash_bytes": "Flash",
    "ram_bytes": "RAM",
}


def report_html(records: Sequence[Record]) -> str:
    colours = _operator_colours(records)
    counts = Counter(record.status for record in records)
    summary = " ".join(_badge(status, f"{count} {status}") for status, count in counts.items())
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(name)}</span>'
        for name, colour in [*colours.items(), ("other", _OTHER_COLOUR)]
    )
    sections = "".join(
        _section(model, [record for record in records if record.model == model], colours)
        for model in dict.fromkeys(record.model for record in records)
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>microrig matrix</title><link rel="icon" href="data:,">
<style>{Path(__file__).with_name("report.css").read_text()}</style></head>
<body><h1>microrig matrix {summary}</h1>
<p class="quiet">Figures are for one inference and for the model alone. Times on an emulator or a
simulator are not those of hardware, and instructions are not cycles.
Bars compare one model's rows.</p>
<p class="legend">{legend}</p>{sections}
<p class="quiet">microrig {__version__}</p></body></html>
"""


def _section(model: str, records: Sequence[Record], colours: Mapping[str, str]) -> str:
    headings = "".join(f"<th>{title}</th>" for title in ["Board", "Result", *_CHARTS.values()])
    largest = {name: max(getattr(record, name) or 0 for record in records) for name in _CHARTS}
    rows = "".join(row for record in records for row in _rows(record, largest, colours))
    details = "".join(
        _details(record, colours) for record in records if record.layers or record.notes
    )
    return f"""
<section><h2>{escape(model)}</h2><div class="scroll"><table class="results">
<tr>{headings}<th class="wide">Cost of each layer</th></tr>{rows}</table></div>
<details><summary>Layers and notes</summary>{details}</details></section>"""


def _rows(
    record: Record, largest: Mapping[str, float], colours: Mapping[str, str]
) -> Iterator[str]:
    place = " ".join(filter(None, [record.executed_on, record.options_text]))
    checked = f"agrees with {record.checked_against}" if record.checked_against else "not checked"
    remark = checked if record.status == PASSED else record.error_kind or ""
    cells = [
        f"{escape(record.board)}<small>{escape(place)}</small>",
        f"{_badge(record.status, record.status)}<small>{escape(remark)}</small>",
        *(_figure(name, getattr(record, name), largest[name]) for name in _CHARTS),
        _layer_strip(record, colours),
    ]
    yield f"\n<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    if record.error:
        yield f'<tr><td colspan="{len(cells)}"><pre>{escape(record.error)}</pre></td></tr>'


def _figure(name: str, value: float | None, largest: float, colour: str = "currentColor") -> str:
    if value is None:
        return '<span class="quiet">&ndash;</span>'
    bar = (
        f'<rect width="{max(1, 100 * value / (largest or 1)):.2f}%" height="100%" fill="{colour}"/>'
    )
    return f'{_FORMATS[name](value)}<svg class="bar" aria-hidden="true">{bar}</svg>'


def _layer_strip(record: Record, colours: Mapping[str, str]) -> str:
    total = sum(layer["cost"] for layer in record.layers)
    if not total or record.layer_unit is None:
        return '<span class="quiet">&ndash;</span>'
    pieces, start = [], 0.0
    for number, layer in enumerate(record.layers):
        share = 100 * layer["cost"] / total
        cost = _FORMATS[record.layer_unit](layer["cost"])
        tip = f"{number} {layer['operator']}: {cost}, {share:.1f}%"
        pieces.append(
            f'<rect x="{start:.3f}%" width="{share:.3f}%" height="100%" '
            f'fill="{_colour(layer, colours)}"><title>{escape(tip)}</title></rect>'
        )
        start += share
    caption = f"{len(record.layers)} layers, by {record.layer_unit.replace('_', ' ')}"
    if record.estimated_cycles is not None:
        caption += f" ({record.estimated_cycles:,})"
    chart = f'<svg class="strip" role="img" aria-label="{caption}">{"".join(pieces)}</svg>'
    return f"{chart}<small>{caption}</small>"


def _details(record: Record, colours: Mapping[str, str]) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in record.notes)
    text = f"<h3>{escape(record.board)} {escape(record.options_text)}</h3><ul>{notes}</ul>"
    if record.layer_unit is None or not record.layers:
        return text
    largest = max(layer["cost"] for layer in record.layers)
    rows = "".join(
        f"<tr><td>{number}</td><td>{escape(layer['operator'])}</td>"
        f"<td>{_figure(record.layer_unit, layer['cost'], largest, _colour(layer, colours))}</td>"
        f'<td class="name">{escape(layer["name"])}</td></tr>'
        for number, layer in enumerate(record.layers)
    )
    unit = record.layer_unit.replace("_", " ").capitalize()
    headings = f'<th>Layer</th><th>Operator</th><th class="wide">{unit}</th><th>Name</th>'
    return f"{text}<table><tr>{headings}</tr>{rows}</table>"


def _badge(status: str, text: str) -> str:
    return f'<span class="badge {escape(status.replace(" ", "-"))}">{escape(text)}</span>'


def _operator_colours(records: Sequence[Record]) -> dict[str, str]:
    """The operators that cost the most get the colours."""
    shares: dict[str, float] = {}
    for record in records:
        total = sum(layer["cost"] for layer in record.layers) or 1
        for layer in record.layers:
            shares[layer["operator"]] = shares.get(layer["operator"], 0) + layer["cost"] / total
    return dict(zip(sorted(shares, key=lambda kind: -shares[kind]), _COLOURS, strict=False))


def _colour(layer: Mapping[str, Any], colours: Mapping[str, str]) -> str:
    return colours.get(layer["operator"], _OTHER_COLOUR)
