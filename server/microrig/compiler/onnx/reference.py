"""onnxruntime as the reference for an ONNX model, with the values of its layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from microrig.compiler.onnx.files import load_model
from microrig.compiler.onnx.sources import Source
from microrig.errors import CompileError


class OnnxReference:
    """Runs the model as it is written, with onnxruntime's graph optimizations off."""

    def __init__(self, path: Path, sources: Iterable[str] = ()) -> None:
        import onnxruntime

        self._path = path
        model = load_model(path)
        graph = model.graph
        self._outputs = [output.name for output in graph.output]
        names = {name for node in graph.node for name in node.output}
        names.update(self._outputs, (given.name for given in graph.input))
        parsed = {text: Source.parse(text, names) for text in sources}
        # onnxruntime cannot show a value from inside a branch.
        self._sources = {text: source for text, source in parsed.items() if source.name in names}
        for name in sorted({each.name for each in self._sources.values()} - set(self._outputs)):
            graph.output.add(name=name)
        self._fetched = [output.name for output in graph.output]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._refused(error) from None

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The model's outputs by name, and each source as the graph's tensor holds it."""
        try:
            results = self._session.run(self._fetched, dict(inputs))
        except Exception as error:
            raise self._refused(error) from None
        values = dict(zip(self._fetched, results, strict=True))
        found = {name: values[name] for name in self._outputs}
        for text, source in self._sources.items():
            found[text] = source.as_held(values[source.name])
        return found

    def _refused(self, error: Exception) -> CompileError:
        return CompileError(f"onnxruntime cannot run {self._path}. Run without --check. {error}")
