"""What results say about an NPU model: what is on the CPU, and what Vela expects of the rest."""

from __future__ import annotations

from collections import Counter
from typing import Any

from microrig.compiler.ethosu.model import is_for_npu
from microrig.compiler.ethosu.vela import Compiled, Estimate
from microrig.compiler.tflite.reader import ModelFile


def describe(compiled: Compiled, file: ModelFile, original: ModelFile | None) -> dict[str, Any]:
    on_cpu = [node for node in file.nodes if not is_for_npu(node)]
    notes: list[str] = []
    details: dict[str, Any] = {
        "cpu_operators": [
            {"operator": node.name, "name": name, "reason": compiled.reasons.get(name)}
            for node in on_cpu
            for name in [node.outputs[0].name]
        ],
        "notes": notes,
    }
    if on_cpu:
        counts = Counter(node.name for node in on_cpu)
        listed = ", ".join(name + f" ({count})" * (count > 1) for name, count in counts.items())
        notes.append(f"These operators run on the CPU: {listed}.")
    if len(on_cpu) == len(file.nodes):
        notes.append("Nothing runs on the NPU, which needs quantized operators that Vela supports.")
    elif original is None:
        notes.append(
            "Vela had already compiled this model, so it has no layers or cycle estimates."
        )
    elif compiled.estimates:
        rows = _by_layer(compiled.estimates, {tensor.name for tensor in original.tensors})
        cycles = sum(row.cycles for row in rows)
        details["estimates"] = {
            "title": f"NPU cycles as Vela estimates them, not measured ({compiled.system})",
            "rows": [row._asdict() for row in rows],
        }
        notes.append(
            f"Vela estimates {cycles:,} NPU cycles for an inference; they are not measured."
        )
    return details


def _by_layer(estimates: list[Estimate], tensor_names: set[str]) -> list[Estimate]:
    """Vela lists each operation. Those of one layer end with the one that writes its tensor."""
    rows: list[Estimate] = []
    for estimate in estimates:
        if rows and rows[-1].operator == estimate.operator and rows[-1].name not in tensor_names:
            estimate = estimate._replace(cycles=rows.pop().cycles + estimate.cycles)
        rows.append(estimate)
    return rows
