"""How `microrig run` shows and saves a result."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from microrig.cli.tables import print_table
from microrig.project.atomic import replacing
from microrig.units import duration
from microrig.workflow.running import LayerCost, RunResult

_CASES_SHOWN = 8
_VALUES_SHOWN = 16
_CLASSES_SHOWN = 3
_NAME_WIDTH = 40


def save_outputs(path: Path, outputs: Mapping[str, NDArray[Any]]) -> None:
    """As numpy.savez, which cannot take every name and is not atomic."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def print_json(result: RunResult, outputs: Mapping[str, NDArray[Any]] | None) -> None:
    facts = result.to_json()
    if outputs is not None:
        # JSON has no NaN or infinity.
        facts["outputs"] = {
            name: np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
            for name, array in outputs.items()
        }
    click.echo(json.dumps(facts))


def print_result(result: RunResult) -> None:
    for name, cases in result.outputs.items():
        _print_output(result, name, cases)
    if result.layers is not None:
        _print_layers(result.layers)
        if estimates := result.details.get("estimates"):
            click.echo(f"{estimates['title']}:")
            rows = [
                (row["operator"], row["cycles"], _short(row["name"])) for row in estimates["rows"]
            ]
            print_table(["Operator", "Cycles", "Name"], rows)
            click.echo()
    each = " per case" if result.cases > 1 else ""
    facts = {
        "board": f"{result.board} (executed_on: {result.executed_on})",
        "time": f"{duration(result.seconds)}{each}",
        "instructions": result.instructions and f"{result.instructions:,}{each}",
        "flash": result.flash_bytes and f"{result.flash_bytes:,} bytes",
        "RAM": result.ram_bytes and f"{result.ram_bytes:,} bytes",
        "check": result.check and ("FAILED" if not result.check.passed else result.check.message),
    }
    for label, text in [*facts.items(), *(("note", note) for note in result.notes)]:
        if text:
            click.echo(f"{label:<14}{text}")


def _print_output(result: RunResult, name: str, cases: NDArray[Any]) -> None:
    click.secho(f"{name}: {cases.dtype} {list(cases.shape[1:])}", bold=True)
    scores = _class_scores(result, name, cases)
    for index, values in enumerate(cases[:_CASES_SHOWN]):
        if scores is None:
            text = np.array2string(
                values.ravel(), 10_000, precision=5, threshold=_VALUES_SHOWN, edgeitems=6
            )
            if values.size > _VALUES_SHOWN and _is_one_row(values):
                text += f", largest at {values.argmax()}"
        else:
            best = np.argsort(-scores[index], kind="stable")[:_CLASSES_SHOWN]
            text = ", ".join(f"class {number} ({scores[index][number]:.3f})" for number in best)
        click.echo(f"  case {index}: {text}" if len(cases) > 1 else f"  {text}")
    if len(cases) > _CASES_SHOWN:
        click.echo(f"  and {len(cases) - _CASES_SHOWN} more cases; --output saves them all")
    click.echo()


def _is_one_row(values: NDArray[Any]) -> bool:
    """Along any axis: a channels-first classifier may end in [1, classes, 1, 1]."""
    return values.size in values.shape


def _class_scores(result: RunResult, name: str, cases: NDArray[Any]) -> NDArray[Any] | None:
    """Each case's real values, if the output is one row of a softmax."""
    if result.manifest is None or not _is_one_row(cases[0]):
        return None
    tensor = next(tensor for tensor in result.manifest["outputs"] if tensor["name"] == name)
    scores = cases.reshape(len(cases), -1).astype(float)
    if quantization := tensor["quantization"]:
        scores = (scores - quantization["zero_points"][0]) * quantization["scales"][0]
    # Judged by the values, since an accelerator's layers do not show their operators.
    sums_to_one = np.allclose(scores.sum(axis=1), 1, atol=0.1)
    return scores if scores.shape[1] > 1 and (scores >= 0).all() and sums_to_one else None


def _print_layers(layers: Sequence[LayerCost]) -> None:
    counted = layers[0].instructions is not None if layers else False
    costs = [layer.instructions or 0 if counted else layer.seconds for layer in layers]
    total = sum(costs) or 1
    rows = [
        (
            number,
            layer.operator,
            cost if counted else duration(cost),
            f"{cost / total * 100:.1f}%",
            _short(layer.name),
        )
        for number, (layer, cost) in enumerate(zip(layers, costs, strict=True))
    ]
    print_table(["Layer", "Operator", "Instructions" if counted else "Time", "Share", "Name"], rows)
    click.echo()


def _short(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"
