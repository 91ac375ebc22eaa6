"""The right answer for a model: tflite-micro's or onnxruntime's, with every layer's values."""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.errors import CompileError, MicrorigError
from microrig.transport.process import describe_status, run_program

#: Floats agree when they differ by at most this much of the tensor's largest magnitude, or of 1.
FLOAT_TOLERANCE = 1e-4

Case = Mapping[str, NDArray[Any]]


@dataclass
class ReferenceResult:
    outputs: dict[str, NDArray[Any]]
    #: Every computed tensor, by its `source`.
    layers: dict[int | str, NDArray[Any]]


def reference_name(model: Path | bytes) -> str:
    if isinstance(model, bytes):
        return "tflite-micro"
    with open(model, "rb") as file:
        return "tflite-micro" if file.read(8)[4:] == b"TFL3" else "onnxruntime"


def run_reference(
    model: Path | bytes,
    cases: Sequence[Case],
    *,
    sources: Sequence[int | str] | None = None,
    layered_cases: int | None = None,
    timeout: float = 600,
    isolated: bool = True,
) -> list[ReferenceResult]:
    """One result for each case. Bytes are a TFLite file.

    Naming the `sources` of the layers that are wanted saves importing an ONNX model again.
    `layered_cases` keeps the layers of only the first so many cases, to save memory.
    An interpreter may abort on a model that it dislikes, so by default it gets its own process.
    """
    if not isolated:
        from microrig.compiler.interpreters import interpret

        return interpret(model, cases, sources, layered_cases)
    name = reference_name(model)
    with tempfile.TemporaryDirectory(prefix="microrig-reference-") as folder:
        question, answer = Path(folder, "question"), Path(folder, "answer")
        model = model if isinstance(model, bytes) else Path(model).absolute()
        question.write_bytes(pickle.dumps((model, list(map(dict, cases)), sources, layered_cases)))
        # Python searches its working folder first, where a user's files could hide modules.
        search_path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        status, output = run_program(
            [sys.executable, "-m", "microrig.compiler.interpreters", question, answer],
            timeout_sec=timeout,
            error=CompileError,
            check=False,
            cwd=folder,
            env=search_path,
        )
        if status != 0:
            raise CompileError(
                f"The reference interpreter, {name}, cannot run this model, so run it without "
                f"--check. The interpreter {describe_status(status)}:\n{output[-2000:].strip()}"
            )
        results: list[ReferenceResult] | MicrorigError = pickle.loads(answer.read_bytes())
    if isinstance(results, MicrorigError):
        raise results
    return results


def compare(actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    """How two tensors differ, or None if they agree: integers exactly, floats within tolerance."""
    if actual.size != expected.size:
        return f"the shape is {list(actual.shape)}, not {list(expected.shape)}"
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    if expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        agree = np.isclose(actual, expected, rtol=0, atol=FLOAT_TOLERANCE * largest, equal_nan=True)
    else:
        agree = actual == expected
    if agree.all():
        return None
    with np.errstate(invalid="ignore"):
        gap = np.abs(actual[~agree].astype(float) - expected[~agree].astype(float)).max()
    return f"{np.count_nonzero(~agree)} of {agree.size} values differ, by up to {gap:g}"
