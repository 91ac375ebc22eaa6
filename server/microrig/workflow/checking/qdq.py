"""Checks a quantized ONNX model one layer at a time.

onnxruntime computes such a layer in float and rounds once. The device uses fixed point, so now and
then a value is one step away, and later layers spread that. When onnxruntime starts each layer from
the device's own integers, one step is all that is allowed, however deep the model is.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.reference import compare, reference_name, run_reference
from microrig.device import Device
from microrig.workflow.checking.verdict import Arrays, Check, agreement

_REFERENCE = "onnxruntime"


def check_qdq(
    device: Device, model: Path, cases: Sequence[Arrays], outputs: Sequence[Arrays]
) -> Check | None:
    """None unless the model is ONNX and has quantized layers that the board can show."""
    if reference_name(model) != _REFERENCE:
        return None
    shown, places, quantized = [], {}, set()
    for case in cases:
        values = {}
        for number, run in enumerate(device.run_layers(case, read_outputs=True)):
            for tensor in run.layer["outputs"]:
                if isinstance(source := tensor["source"], str):
                    values[source] = run.outputs[tensor["name"]]
                    places[source] = number, run.layer
                    quantized |= {source} if tensor["quantization"] else set()
        if not quantized:
            return None
        shown.append(values)
    given = [
        {**case, **{source: values[source] for source in quantized}}
        for case, values in zip(cases, shown, strict=True)
    ]
    for index, expected in enumerate(run_reference(model, given, sources=list(places))):
        start = f"Case {index} differs from {_REFERENCE}."
        for source, (number, layer) in places.items():
            wanted = expected.layers.get(source, shown[index][source])
            if problem := _difference(shown[index][source], wanted, source in quantized):
                where = f"number {number}, {layer['operator']} '{layer['name']}'"
                message = f"{start} The first layer that differs is {where}: {problem}."
                return Check(_REFERENCE, False, message, layer["name"])
        for name, wanted in expected.outputs.items():
            if problem := _difference(outputs[index][name], wanted, name in quantized):
                return Check(_REFERENCE, False, f"{start} Output '{name}': {problem}.")
    return agreement(
        len(cases), _REFERENCE, ": given the same inputs, each layer is within one step"
    )


def _difference(actual: NDArray[Any], wanted: NDArray[Any], is_quantized: bool) -> str | None:
    if is_quantized and actual.shape == wanted.shape:
        actual = np.where(np.abs(actual.astype(np.int64) - wanted) <= 1, wanted, actual)
    return compare(actual, wanted)
