"""The compiler's entry point."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from microrig.compiler.backends import load_backend
from microrig.compiler.request import CompileRequest, model_name
from microrig.errors import missing_extra

_OPTIONAL_PACKAGES = {"ethosu", "flatbuffers", "jax", "jaxlib", "onnx", "tflite", "tvm", "tvm_ffi"}
_EXTRA_OF_BACKEND = {"c": "tvm", "ethos-u": "npu", "stablehlo": "tpu"}


def compile_model(model: object, destination: Path, request: CompileRequest) -> None:
    """Writes the archive of a model file, a Relax module or a TIR function, whole or not at all."""
    request = replace(request, name=model_name(model, request.name))
    try:
        load_backend(request.backend).compile_model(model, Path(destination), request)
    except ModuleNotFoundError as error:
        if error.name not in _OPTIONAL_PACKAGES:
            raise
        raise missing_extra("Compiling this model", _EXTRA_OF_BACKEND[request.backend]) from error
