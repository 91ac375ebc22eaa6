"""Drives the reference interpreters. reference.py runs this module as a program."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from microrig.compiler.reference import Case, ReferenceResult, reference_name
from microrig.errors import MicrorigError, MissingDependencyError, UsageError, missing_extra


def interpret(
    model: Path | bytes,
    cases: Sequence[Case],
    sources: Sequence[int | str] | None,
    layered_cases: int | None,
) -> list[ReferenceResult]:
    if isinstance(model, bytes):
        results = _tflite_micro(model, cases)
    elif reference_name(model) == "tflite-micro":
        results = _tflite_micro(Path(model).read_bytes(), cases)
    else:
        results = _onnxruntime(Path(model), cases, sources)
    try:
        return [*islice(results, layered_cases), *(replace(each, layers={}) for each in results)]
    except ModuleNotFoundError as error:
        if error.name == "tflite_micro":
            raise MissingDependencyError(
                "Checking a TFLite model needs tflite-micro, which is published for Linux on "
                "x86-64 only. There, run: pip install tflite-micro"
            ) from error
        raise missing_extra("Checking a model against its reference", "tvm") from error


def _tflite_micro(data: bytes, cases: Sequence[Case]) -> Iterator[ReferenceResult]:
    from tflite_micro.python.tflite_micro import runtime

    from microrig.compiler.tflite.memory_plan import without_plan
    from microrig.compiler.tflite.reader import read_model

    file = read_model(data)
    if any(node.is_custom and node.name == "ethos-u" for node in file.nodes):
        raise UsageError(
            "Vela has already compiled this model, so tflite-micro cannot run it. "
            "Check the source model, or leave out --check."
        )
    shapes = _shapes(cases)
    if any(shapes.get(tensor.name, tensor.shape) != tensor.shape for tensor in file.inputs):
        data = _resized(data, file, shapes)
    computed = [tensor for node in file.nodes for tensor in node.outputs]
    # Every tensor is kept, and a kernel's scratch may be four times its output.
    kept = sum(tensor.size_bytes for tensor in (*file.inputs, *computed))
    interpreter = runtime.Interpreter.from_bytes(
        without_plan(data),  # A plan of the file's own would have tensors share memory.
        arena_size=6 * kept + 4 * len(data) + 2**20,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )

    def read(tensor: Any) -> Any:
        return np.array(interpreter.GetTensor(tensor.source, 0)["tensor_data"])

    for case in cases:
        for index, tensor in enumerate(file.inputs):
            interpreter.set_input(np.array(case[tensor.name], order="C"), index)
        interpreter.invoke()
        outputs = {
            tensor.name: np.array(interpreter.get_output(index))
            for index, tensor in enumerate(file.outputs)
        }
        yield ReferenceResult(
            outputs, {t.source: read(t) for t in computed if t.source is not None}
        )


def _resized(data: bytes, file: Any, shapes: dict[str, tuple[int, ...]]) -> bytes:
    """tflite-micro cannot resize, so it gets a file that has the chosen shapes throughout."""
    import flatbuffers
    from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

    from microrig.compiler.tflite.importer import convert

    convert(file, "The model", shapes, ())
    model = schema.ModelT.InitFromPackedBuf(data)
    for entry, tensor in zip(model.subgraphs[0].tensors, file.tensors, strict=True):
        entry.shape = list(tensor.shape)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _onnxruntime(
    path: Path, cases: Sequence[Case], sources: Sequence[int | str] | None
) -> Iterator[ReferenceResult]:
    from microrig.compiler.onnx.files import load_model
    from microrig.compiler.onnx.reference import OnnxReference

    if sources is None:
        from microrig.compiler.onnx.importer import import_onnx

        operators = import_onnx(path, _shapes(cases)).operators
        sources = [t.source for op in operators for t in op.outputs if t.source is not None]
    names = [output.name for output in load_model(path).graph.output]
    reference = OnnxReference(path, map(str, sources))
    for case in cases:
        values = reference.run(case)
        outputs = {name: values[name] for name in names}
        yield ReferenceResult(outputs, {key: values[str(key)] for key in sources if key in values})


def _shapes(cases: Sequence[Case]) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for case in cases[:1] for name, value in case.items()}


def _main(question: str, answer: str) -> None:
    result: list[ReferenceResult] | MicrorigError
    try:
        result = interpret(*pickle.loads(Path(question).read_bytes()))
    except MicrorigError as error:
        result = error
    except Exception as error:  # The interpreters raise types of their own.
        sys.exit(str(error))
    Path(answer).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _main(*sys.argv[1:])
