"""Checks a model whose values must equal the reference's, or for floats be within tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from microrig.compiler.reference import ReferenceResult, compare, reference_name, run_reference
from microrig.device import Device
from microrig.workflow.checking.verdict import Arrays, Check, agreement


def check_directly(
    device: Device, model: Path, cases: Sequence[Arrays], outputs: Sequence[Arrays]
) -> Check:
    """Compares every case's outputs, and every layer of the first wrong case or else the first."""
    reference = reference_name(model)
    expected = run_reference(model, cases, layered_cases=1)
    problems = [_wrong_output(*pair) for pair in zip(outputs, expected, strict=True)]
    index = next((index for index, problem in enumerate(problems) if problem), 0)
    if index > 0:
        (expected[index],) = run_reference(model, [cases[index]])
    layer, layer_problem = _first_wrong_layer(device, cases[index], expected[index])
    if not problems[index] and layer is None:
        return agreement(len(cases), reference)
    wrong = sum(map(bool, problems))
    message = (
        f"{wrong} of {len(cases)} cases differ from {reference}. "
        f"In case {index}, {problems[index]}."
        if wrong
        else f"The outputs agree with {reference}, but a layer does not."
    )
    if layer is not None:
        message += f" The first layer that differs is {layer_problem}."
    return Check(reference, False, message, layer)


def _wrong_output(actual: Arrays, expected: ReferenceResult) -> str | None:
    for name, values in expected.outputs.items():
        if difference := compare(actual[name], values):
            return f"output '{name}': {difference}"
    return None


def _first_wrong_layer(
    device: Device, case: Arrays, expected: ReferenceResult
) -> tuple[str | None, str | None]:
    for number, run in enumerate(device.run_layers(case, read_outputs=True)):
        for tensor in run.layer["outputs"]:
            source = tensor["source"]
            if source is None or source not in expected.layers:
                continue
            if difference := compare(run.outputs[tensor["name"]], expected.layers[source]):
                name = run.layer["name"]
                return name, f"number {number}, {run.layer['operator']} '{name}': {difference}"
    return None, None
