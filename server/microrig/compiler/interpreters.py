"""Drives the reference interpreters. reference.py runs this module as a program."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from microrig.compiler.reference import Case, ReferenceResult, reference_name
from microrig.errors import MicrorigError, MissingDependencyError, missing_extra


def interpret(model: Path | bytes, cases: Sequence[Case]) -> list[ReferenceResult]:
    try:
        if isinstance(model, bytes):
            return _tflite_micro(model, cases)
        if reference_name(model) == "tflite-micro":
            return _tflite_micro(Path(model).read_bytes(), cases)
        return _onnxruntime(Path(model), cases)
    except ModuleNotFoundError as error:
        if error.name == "tflite_micro":
            raise MissingDependencyError(
                "Checking a TFLite model needs tflite-micro, which is published for Linux on "
                "x86-64 only. There, run: pip install tflite-micro"
            ) from error
        raise missing_extra("Checking a model against its reference", "tvm") from error


def _tflite_micro(data: bytes, cases: Sequence[Case]) -> list[ReferenceResult]:
    from tflite_micro.python.tflite_micro import runtime

    from microrig.compiler.tflite.reader import read_model

    file = read_model(data)
    shapes = {name: np.shape(value) for case in cases[:1] for name, value in case.items()}
    if any(shapes.get(tensor.name, tensor.shape) != tensor.shape for tensor in file.inputs):
        data = _resized(data, file, shapes)
    computed = [tensor for node in file.nodes for tensor in node.outputs]
    # Every tensor is kept, and a kernel's scratch may be four times its output.
    kept = sum(tensor.size_bytes for tensor in (*file.inputs, *computed))
    interpreter = runtime.Interpreter.from_bytes(
        data,
        arena_size=6 * kept + 4 * len(data) + 2**20,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )

    def read(tensor: Any) -> Any:
        return np.array(interpreter.GetTensor(tensor.source, 0)["tensor_data"])

    results = []
    for case in cases:
        for index, tensor in enumerate(file.inputs):
            interpreter.set_input(np.array(case[tensor.name], order="C"), index)
        interpreter.invoke()
        outputs = {
            tensor.name: np.array(interpreter.get_output(index))
            for index, tensor in enumerate(file.outputs)
        }
        results.append(ReferenceResult(outputs, {t.source: read(t) for t in computed}))  # type: ignore[misc]
    return results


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


def _onnxruntime(path: Path, cases: Sequence[Case]) -> list[ReferenceResult]:
    import onnx
    import onnxruntime

    model = onnx.load(path, format="protobuf")
    outputs = [output.name for output in model.graph.output]
    inner = [
        name for node in model.graph.node for name in node.output if name not in ("", *outputs)
    ]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    options = onnxruntime.SessionOptions()
    # Unoptimized, it computes what the file says, and the same on every CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    results = []
    for case in cases:
        values = session.run(outputs + inner, dict(case))
        layers: dict[int | str, Any] = dict(zip(outputs + inner, values, strict=True))
        results.append(ReferenceResult({name: layers[name] for name in outputs}, layers))
    return results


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
