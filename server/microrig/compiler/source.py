"""Finds out what kind of model it was given, and imports it."""

from __future__ import annotations

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from microrig.compiler.graph import Graph
from microrig.compiler.request import CompileRequest
from microrig.errors import CompileError, UsageError

_LARGEST_FILE_BYTES = 2**31 - 1


@dataclass
class Source:
    graph: Graph
    #: "tflite", "onnx" or "relax".
    format: str
    sha256: str | None


def read_model_file(path: str | os.PathLike[str]) -> bytes:
    try:
        facts = os.stat(path)
        if not stat.S_ISREG(facts.st_mode):
            raise UsageError(f"{path} is not a file. Give a .tflite or .onnx file.")
        if facts.st_size > _LARGEST_FILE_BYTES:
            raise CompileError(f"{path} is over the limit of 2 GiB. Use a smaller model.")
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def load_source(model: object, request: CompileRequest) -> Source:
    if not isinstance(model, (str, os.PathLike)):
        from microrig.compiler.relax.importer import import_relax

        return Source(import_relax(model, request.shapes), "relax", None)
    path, data = Path(model), read_model_file(model)
    digest, suffix = hashlib.sha256(data).hexdigest(), path.suffix.lower()
    if data[4:8] == b"TFL3" or suffix == ".tflite":
        from microrig.compiler.tflite import import_tflite

        return Source(import_tflite(data, str(path), request.shapes), "tflite", digest)
    # An ONNX file has no identifier, but exporters write its field 1, the version, first.
    if suffix == ".onnx" or data[:1] == b"\x08":
        from microrig.compiler.onnx.importer import import_onnx

        return Source(import_onnx(path, request.shapes), "onnx", digest)
    raise CompileError(
        f"{path} is neither a TFLite nor an ONNX file, or it is corrupt. "
        "Export the model in one of those formats."
    )
