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
_IMITATIONS = ("qemu", "simulator")
_NOTHING = '<span class="quiet">&ndash;</span>'


def _size(size: float) -> str:
    return f"{size:,.0f} B" if size < 1024 else f"{size / 1024:,.1f} KiB"


_FORMATS: Mapping[str, Callable[[float], str]] = {
    "seconds": lambda seconds: duration(seconds).replace(" us", " \N{MICRO SIGN}s"),
    "instructions": "{:,.0f}".format,
    "estimated_cycles": "{:,.0f}".format,
    "flash_bytes": _size,
    "ram_bytes": _size,
}
_UNITS = {"seconds": "time", "instructions": "instructions", "estimated_cycles": "estimated cycles"}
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
    keys = [*colours.items()]
    if any(layer["operator"] not in colours for record in records for layer in record.layers):
        keys.append(("other", _OTHER_COLOUR))
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(name)}</span>' for name, colour in keys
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
<p class="quiet">One inference of the model alone, on random inputs. Bars compare one model's rows.
Times with a faint bar come from an emulator or a simulator, and are not those of hardware.
Instructions are not cycles.</p>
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
<section><h2>{escape(model)}</h2><table class="results">
<tr class="headings">{headings}<th class="wide">Cost of each layer</th></tr>{rows}</table>
<details><summary>Layers and notes</summary>{details}</details></section>"""


def _rows(
    record: Record, largest: Mapping[str, float], colours: Mapping[str, str]
) -> Iterator[str]:
    executed_on = record.executed_on if record.executed_on != record.board else None
    place = " ".join(filter(None, [executed_on, record.options_text]))
    checked = f"agrees with {record.checked_against}" if record.checked_against else "not checked"
    remark = checked if record.status == PASSED else record.error_kind or ""
    cells = [
        f"<td><b>{escape(record.board)}</b><small>{escape(place)}</small></td>",
        f"<td>{_badge(record.status, record.status)}<small>{escape(remark)}</small></td>",
        *(_chart_cell(record, name, largest[name]) for name in _CHARTS),
        f'<td class="across">{_layer_strip(record, colours)}</td>',
    ]
    yield f"\n<tr>{''.join(cells)}</tr>"
    if record.error:
        error = f"<pre>{escape(record.error)}</pre>"
        yield f'<tr class="error"><td class="across" colspan="{len(cells)}">{error}</td></tr>'


def _chart_cell(record: Record, name: str, largest: float) -> str:
    content = _figure(name, getattr(record, name), largest)
    if name == "instructions" and record.instructions is None and record.estimated_cycles:
        content = f"{record.estimated_cycles:,}<small>estimated NPU cycles</small>"
    faint = ' class="faint"' * (name == "seconds" and record.executed_on in _IMITATIONS)
    return f'<td data-title="{_CHARTS[name]}"{faint}>{content}</td>'


def _figure(name: str, value: float | None, largest: float, colour: str = "currentColor") -> str:
    if value is None:
        return _NOTHING
    bar = (
        f'<rect width="{max(1, 100 * value / (largest or 1)):.2f}%" height="100%" fill="{colour}"/>'
    )
    return f'{_FORMATS[name](value)}<svg class="bar" aria-hidden="true">{bar}</svg>'


def _layer_strip(record: Record, colours: Mapping[str, str]) -> str:
    total = sum(layer["cost"] for layer in record.layers)
    if not total or record.layer_unit is None:
        return _NOTHING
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
    whose = "NPU " * (record.estimated_cycles is not None)
    layers = f"{len(record.layers)} {whose}layer{'s' * (len(record.layers) > 1)}"
    caption = f"{layers}, by {_UNITS[record.layer_unit]}"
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
        f'<td class="name" title="{escape(layer["name"])}">{escape(layer["name"])}</td></tr>'
        for number, layer in enumerate(record.layers)
    )
    unit = _UNITS[record.layer_unit].capitalize()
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
