"""Imports an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from microrig.compiler.graph import Graph
from microrig.compiler.onnx.convert import NOT_IMPORTED, convert, is_known
from microrig.compiler.onnx.files import damaged, load_model
from microrig.compiler.onnx.node import Node, dtype_of, static_type
from microrig.compiler.onnx.sources import Source
from microrig.compiler.relax.builder import GraphBuilder, Shape, Value
from microrig.compiler.relax.faults import Faults, reason_of
from microrig.compiler.relax.fusion import fuse
from microrig.compiler.relax.shapes import UNNAMED, Dimension, fix_shapes
from microrig.compiler.support import UnsupportedError
from microrig.errors import CompileError

#: Before this, broadcasting and several operators had another meaning.
OLDEST_OPSET = 7
#: Their outputs after the first serve training, and TVM does not compute them.
_WITH_EXTRAS = ("Dropout", "LayerNormalization", "MaxPool")


def import_onnx(path: Path, shapes: Mapping[str, Sequence[int]]) -> Graph:
    model = load_model(path)
    return _Importer(path, model).run(model.graph, shapes)


def _opsets(path: Path, model: Any) -> dict[str, int]:
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    version = opsets.setdefault("", opsets.pop("ai.onnx", OLDEST_OPSET))
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        raise CompileError(
            f"{path} uses operator set {version}. Export it with one from {OLDEST_OPSET} to "
            f"{newest}, or convert it with onnx.version_converter."
        )
    return opsets


def _dimensions(declared: Any) -> list[Dimension] | None:
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else d.dim_param or UNNAMED for d in tensor.shape.dim]


def _needed_nodes(graph: Any) -> tuple[list[Any], set[str]]:
    """The nodes that the outputs depend on, and every name that they read."""
    names = {output.name for output in graph.output}
    nodes = []
    for node in reversed(graph.node):
        if names.intersection(filter(None, node.output)):
            nodes.append(node)
            names.update(filter(None, node.input))
            for attribute in node.attribute:
                names |= _needed_nodes(attribute.g)[1] if attribute.HasField("g") else set()
    return nodes[::-1], names


class _Importer:
    def __init__(self, path: Path, model: Any) -> None:
        self._path = path
        self._opsets = _opsets(path, model)
        self._declared = {each.name: each.type for each in model.graph.value_info}
        self._builder = GraphBuilder()
        self._faults = Faults()
        #: None where a fault has left not even the shape known.
        self._values: dict[str, Value | None] = {}

    def run(self, graph: Any, shapes: Mapping[str, Sequence[int]]) -> Graph:
        constants = {tensor.name for tensor in graph.initializer}
        inputs = {each.name: each for each in graph.input if each.name not in constants}
        fixed = fix_shapes({name: _dimensions(each) for name, each in inputs.items()}, shapes)
        for name, declared in inputs.items():
            try:
                self._name(name, self._builder.input(name, fixed[name], dtype_of(declared.type)))
            except UnsupportedError as error:
                self._faults.add("The input", name, str(error))
                self._values[name] = None
        results = self._read_graph(graph)
        self._faults.refuse_if_any(str(self._path))
        outputs = {o.name: value for o, value in zip(graph.output, results, strict=True) if value}
        try:
            imported = self._builder.finish(outputs)
        except UnsupportedError as error:
            raise CompileError(f"An output of {self._path} cannot be compiled: {error}.") from None
        for tensor in imported.outputs:
            tensor.source = tensor.name
        return fuse(imported, self._builder)

    def _read_graph(self, graph: Any) -> list[Value | None]:
        nodes, needed = _needed_nodes(graph)
        if graph.sparse_initializer:
            raise CompileError(f"{self._path} has sparse weights. Export it with dense ones.")
        for tensor in graph.initializer:
            try:
                self._values[tensor.name] = self._builder.constant(numpy_helper.to_array(tensor))
            except Exception:  # onnx decodes with numpy, and lets each of its errors through.
                raise damaged(self._path, f"the data of '{tensor.name}' is not whole") from None
        for node in nodes:
            self._read_node(node, needed)
        return [self._find(output.name) for output in graph.output]

    def _find(self, name: str) -> Value | None:
        if name not in self._values:
            raise damaged(self._path, f"'{name}' is used before anything defines it")
        return self._values[name]

    def _read_node(self, proto: Any, needed: set[str]) -> None:
        proto.domain = "" if proto.domain == "ai.onnx" else proto.domain
        while proto.op_type in _WITH_EXTRAS and proto.output[-1] not in needed:
            proto.output.pop()
        inputs = [self._find(name) if name else None for name in proto.input]
        node = Node(proto, inputs, self._opsets, self._builder)
        names = [name for name in proto.output if name]
        types: Sequence[tuple[Shape, str] | None] = [None] * len(proto.output)
        try:
            if any(name and not value for name, value in zip(proto.input, inputs, strict=True)):
                if not is_known(proto):
                    raise UnsupportedError(NOT_IMPORTED)
                values: list[Value | None] = [None] * len(names)
            else:
                if proto.op_type == "If" and not proto.domain:
                    values = self._take_branch(node)
                else:
                    types = node.check()
                    values = convert(node, types)
                self._require(names, values, needed, proto.op_type)
        except CompileError:
            raise
        except Exception as error:  # TVM and onnx refuse a node with any type of exception.
            kind = f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type
            self._faults.add(kind, proto.name or names[0], reason_of(error))
            known = dict(zip(proto.output, types, strict=True))
            values = [self._stand_in(name, known[name]) for name in names]
        for name, value in zip(names, [*values, *[None] * len(names)], strict=False):
            self._name(name, value)

    def _take_branch(self, node: Node) -> list[Value | None]:
        condition = self._builder.data(node.value(0), "condition")
        return self._read_graph(
            node.attribute("then_branch" if condition.item() else "else_branch")
        )

    @staticmethod
    def _require(names: list[str], values: list[Value | None], needed: set[str], kind: str) -> None:
        for index, name in enumerate(names):
            # A branch gives None only after a fault of its own.
            if name in needed and (index >= len(values) or not (values[index] or kind == "If")):
                raise UnsupportedError(f"its output {index} is not supported")

    def _stand_in(self, name: str, known: tuple[Shape, str] | None) -> Value | None:
        """Lets the nodes after a fault be checked too."""
        try:
            known = known or (static_type(self._declared[name]) if name in self._declared else None)
            return Value.of(self._builder.tensor(*known)) if known else None
        except UnsupportedError:
            return None

    def _name(self, name: str, value: Value | None) -> None:
        self._values[name] = value
        if value is None or value.is_constant or value.tensor.source is not None:
            return
        if value.dtype != "float32" or value.tensor.dtype == "float32":
            source = Source(name, value.order, as_int8=value.dtype != value.tensor.dtype)
            value.tensor.name, value.tensor.source = name, str(source)
