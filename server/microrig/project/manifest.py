"""What an archive compiled by microrig says about its model: the "microrig" key of metadata.json.

Such a model keeps its inputs, outputs and all between them in one arena. Whatever the back end,
its system library offers:

    microrig_arena()         the arena, as a uint8 tensor that the host may copy to and from
    microrig_run()           one inference in place; it may overwrite the inputs
    microrig_run_layer(i)    layer i alone, after the layers before it
"""

from __future__ import annotations

from typing import Any, TypedDict

MANIFEST_KEY = "microrig"
MANIFEST_VERSION = 1


class QuantizationEntry(TypedDict):
    scales: list[float]
    zero_points: list[int]
    axis: int


class TensorEntry(TypedDict):
    name: str
    shape: list[int]
    dtype: str
    quantization: QuantizationEntry | None
    #: Bytes from the start of the arena.
    offset: int
    #: The same tensor in the source model: a TFLite index or an ONNX name.
    source: int | str | None


class LayerEntry(TypedDict):
    name: str
    operator: str
    #: Readable from the arena straight after the layer has run.
    outputs: list[TensorEntry]


class Manifest(TypedDict):
    version: int
    #: The prefix of the model's C names.
    name: str
    #: "c", "ethos-u" or "stablehlo".
    backend: str
    #: What the code needs: a CPU such as "generic" or "cortex-m4", or an accelerator.
    target: str
    #: "tflite", "onnx" or "relax".
    source_format: str
    source_sha256: str | None
    arena_bytes: int
    inputs: list[TensorEntry]
    outputs: list[TensorEntry]
    layers: list[LayerEntry]
    #: The back end's own facts.
    details: dict[str, Any]
