"""A graph as one StableHLO module: a function `layer_N` for each operator, which `main` calls."""

from __future__ import annotations

from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.stablehlo import (
    float_operators,
    moving_operators,
    quantized_operators,
    relax_operators,
)
from microrig.compiler.stablehlo.builder import ELEMENT_TYPES, Function, Value
from microrig.compiler.stablehlo.layer import Layer, Lowering, computed_inputs
from microrig.compiler.support import refusal


def lower_graph(graph: Graph, precision: str, label: str) -> str:
    """`precision` is StableHLO's name for it, and `label` names the model in a refusal."""
    _refuse_unsupported(graph, label)
    main = Function("main")
    values = {tensor: main.parameter(tensor.shape, tensor.dtype) for tensor in graph.inputs}
    functions = []
    for index, operator in enumerate(graph.operators):
        layer = Layer(f"layer_{index}", operator, precision)
        output = layer.output
        result = _lowerings(operator)[operator.kind](layer).astype(output.dtype)
        functions.append(layer.function.text([result.reshape(output.shape)], "private"))
        arguments = [values[tensor] for tensor in computed_inputs(operator)]
        values[output] = main.call(layer.function.name, arguments, output.shape, output.dtype)
    results = [values.get(tensor) or _constant(main, tensor) for tensor in graph.outputs]
    return "".join(["module @model {\n", main.text(results, "public"), *functions, "}\n"])


def _constant(function: Function, tensor: Tensor) -> Value:
    return function.constant(tensor.data, tensor.dtype).reshape(tensor.shape)


def _tensors(operator: Operator) -> list[Tensor]:
    return [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor is not None]


def _lowerings(operator: Operator) -> dict[str, Lowering]:
    is_float = all(tensor.dtype == "float32" for tensor in _tensors(operator))
    arithmetic = float_operators if is_float else quantized_operators
    return {**arithmetic.LOWERINGS, **moving_operators.LOWERINGS, **relax_operators.LOWERINGS}


def _refuse_unsupported(graph: Graph, label: str) -> None:
    faults = []
    for position, operator in enumerate(graph.operators):
        types = {tensor.dtype for tensor in _tensors(operator)} - set(ELEMENT_TYPES)
        if operator.kind not in _lowerings(operator):
            faults.append((operator.kind, position, "no StableHLO form; a C board can run it"))
        elif types:
            faults.append((operator.kind, position, f"{', '.join(sorted(types))} tensors on a TPU"))
    if faults:
        raise refusal(label, faults)
