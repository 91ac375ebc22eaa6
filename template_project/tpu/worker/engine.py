"""Executes a model through PJRT, between the places of its tensors in the arena."""

from __future__ import annotations

import mmap
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import WorkerError, pjrt

Entry = dict[str, Any]


class Engine:
    """What the bound runtime serves. `executable` is the whole model, loaded on `device`."""

    def __init__(self, manifest: Entry, text: str, device: Any, executable: Any) -> None:
        self.arena = np.zeros(manifest["arena_bytes"], np.uint8)
        self._manifest = manifest
        self._text = text
        self._device = device
        self._executable = executable
        self._layers: dict[int, Any] = {}
        self._untimed_ns = 0
        layer_outputs = [entry for layer in manifest["layers"] for entry in layer["outputs"]]
        self._tensors = {entry["offset"]: entry for entry in [*manifest["inputs"], *layer_outputs]}
        # The first execution pays for set-up that no later one does.
        self.run()

    def run(self) -> None:
        self._execute(self._executable, self._manifest["inputs"], self._manifest["outputs"])

    def run_layer(self, index: int) -> None:
        """The whole model is one fused program, so a layer is compiled alone when first run."""
        layers = self._manifest["layers"]
        if not 0 <= index < len(layers):
            raise WorkerError(f"There is no layer {index}: the model has {len(layers)}.")
        offsets = self._manifest["details"]["layer_inputs"][index]
        tensors = [self._tensors[offset] for offset in offsets], layers[index]["outputs"]
        if index not in self._layers:
            with self._untimed():
                self._layers[index] = pjrt.compile_and_load(self._layer_text(index), self._device)
                self._execute(self._layers[index], *tensors)
        self._execute(self._layers[index], *tensors)

    def clock_ns(self) -> int:
        """It stands still while a layer is being compiled."""
        return time.monotonic_ns() - self._untimed_ns

    def map_shared(self, path: bytes, size: int) -> mmap.mmap | None:
        try:
            with open(path, "r+b") as file:
                return mmap.mmap(file.fileno(), size)
        except (OSError, ValueError, OverflowError):
            return None

    @contextmanager
    def _untimed(self) -> Iterator[None]:
        started = time.monotonic_ns()
        try:
            yield
        finally:
            self._untimed_ns += time.monotonic_ns() - started

    def _layer_text(self, index: int) -> str:
        start = self._text.index(f"func.func private @layer_{index}(")
        function = self._text[start : self._text.index("\n}\n", start) + 2]
        return re.sub(r"private @layer_\d+", "public @main", function, count=1)

    def _execute(self, executable: Any, inputs: list[Entry], outputs: list[Entry]) -> None:
        import jax

        arguments = jax.device_put([self._view(entry) for entry in inputs], self._device)
        # All are fetched before any is stored: on the CPU, an argument may be the arena itself.
        results = [np.asarray(result) for result in executable.execute(arguments)]
        for entry, result in zip(outputs, results, strict=True):
            self._view(entry)[...] = result

    def _view(self, entry: Entry) -> Any:
        return np.ndarray(entry["shape"], entry["dtype"], self.arena, entry["offset"])
