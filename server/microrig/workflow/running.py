"""Runs cases on a flashed project, and gathers what is known about the run."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from microrig.device import Device
from microrig.errors import UsageError
from microrig.project.manifest import Manifest
from microrig.workflow.inputs import Cases
from microrig.workflow.project import Project, archive_of

if TYPE_CHECKING:
    from microrig.workflow.checking import Check

RESULT_VERSION = 1


@dataclass
class LayerCost:
    name: str
    operator: str
    seconds: float
    instructions: int | None


@dataclass
class RunResult:
    """Time and instructions are the device's own figures, as the mean over the cases."""

    board: str
    executed_on: str
    cases: int
    seconds: float
    instructions: int | None
    flash_bytes: int | None
    ram_bytes: int | None
    firmware_sha256: str | None
    #: Each output, stacked on a leading axis of cases.
    outputs: dict[str, NDArray[Any]]
    manifest: Manifest | None
    notes: list[str] = field(default_factory=list)
    #: What the back end and the platform have to add.
    details: dict[str, Any] = field(default_factory=dict)
    check: Check | None = None
    layers: list[LayerCost] | None = None

    def to_json(self) -> dict[str, Any]:
        """Everything but the outputs. What the board cannot tell is left out."""
        facts = {
            "version": RESULT_VERSION,
            **vars(self),
            "outputs": None,
            "manifest": None,
            "check": self.check and asdict(self.check),
            "layers": None if self.layers is None else [asdict(layer) for layer in self.layers],
        }
        return {name: value for name, value in facts.items() if value is not None}


def run_cases(
    project: Project,
    device: Device,
    cases: Cases,
    *,
    check_against: Path | None = None,
    profile: bool = False,
) -> RunResult:
    manifest = archive_of(project).manifest
    if profile and manifest is None:
        raise UsageError(
            "--profile needs an archive that microrig compiled. Run the .tflite or .onnx file."
        )
    inputs, outputs, measurements = list(cases), [], []
    for case in inputs:
        outputs.append(device.run(case))
        assert device.last_run is not None
        measurements.append(device.last_run)
    counts = [run.instructions for run in measurements if run.instructions is not None]
    report = project.report()
    details = {**(manifest["details"] if manifest else {}), **report["details"]}
    result = RunResult(
        board=report["board"],
        executed_on=report["executed_on"],
        cases=len(inputs),
        seconds=math.fsum(run.seconds for run in measurements) / len(inputs),
        instructions=round(sum(counts) / len(counts)) if counts else None,
        flash_bytes=report.get("flash_bytes"),
        ram_bytes=report.get("ram_bytes"),
        firmware_sha256=report.get("firmware_sha256"),
        outputs={name: np.stack([case[name] for case in outputs]) for name in outputs[0]},
        manifest=manifest,
        notes=list(dict.fromkeys([*cases.notes, *details.pop("notes", []), *report["notes"]])),
        details=details,
    )
    if not all(run.on_device for run in measurements):
        result.notes.append("This firmware cannot time a run, so the time includes the link.")
    if check_against is not None:
        from microrig.workflow.checking import check_outputs

        result.check = check_outputs(device, check_against, inputs, outputs)
    if profile:
        result.notes += report.get("profile_notes", [])
        result.layers = [
            LayerCost(
                run.layer["name"],
                run.layer["operator"],
                run.measurement.seconds,
                run.measurement.instructions,
            )
            for run in device.run_layers(inputs[0])
        ]
    return result
