"""One scheduled function as an archive, its inputs, and what came of measuring it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler.c.backend import compile_source
from microrig.compiler.c.codegen import function_kernel
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.request import CompileRequest
from microrig.compiler.source import Source
from microrig.errors import MicrorigError
from microrig.project.archive import read_archive

Arrays = Mapping[str, NDArray[Any]]

OK, WRONG_OUTPUT = "ok", "wrong-output"


@dataclass(frozen=True)
class Outcome:
    #: OK, WRONG_OUTPUT, or the kind of the error.
    kind: str
    cost: float | None = None
    unit: str | None = None
    message: str | None = None
    outputs: Arrays = field(default_factory=dict)

    @classmethod
    def of_error(cls, error: MicrorigError) -> Outcome:
        return cls(error.kind, message=str(error))


def write_candidate(
    function: Any, arguments: Sequence[Tensor], output_count: int, target: str, archive: Path
) -> None:
    """The kernel is generated as it would be inside a model, with its weights as constants."""
    tensors = [replace(tensor, name=f"argument{i}") for i, tensor in enumerate(arguments)]
    inputs, outputs = tensors[:-output_count], tensors[-output_count:]
    operator = Operator("relax.call_tir", list(inputs), outputs, function=function)
    graph = Graph([tensor for tensor in inputs if tensor.data is None], outputs, [operator])
    compile_source(
        Source(graph, "relax", None),
        archive,
        CompileRequest(name="candidate", target=target),
        own_kernel=lambda _, name: function_kernel(function, tensors, name),
    )


def inputs_for(archive: Path) -> Arrays:
    random, inputs = np.random.default_rng(0), {}
    for tensor in read_archive(archive).inputs:
        dtype = np.dtype(tensor.dtype)
        if dtype.kind == "f":
            values: Any = random.normal(size=tensor.shape)
        elif dtype.kind == "b" or dtype.itemsize > 1:
            # Small, so that sums of wide integers do not overflow.
            values = random.integers(0, 4, tensor.shape)
        else:
            values = random.integers(-128, 128, tensor.shape)
        inputs[tensor.name] = np.asarray(values).astype(dtype)
    return inputs
