"""A graph as one StableHLO module: a function `layer_N` for each operator, which `main` calls."""

from __future__ import annotations

from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.stablehlo import (
    float_operators,
    moving_operators,
    quantized_operators,
    relax_convolutions,
    relax_operators,
)
from microrig.compiler.stablehlo.builder import ELEMENT_TYPES, Function, Value
from microrig.compiler.stablehlo.layer import Layer, Lowering, computed_inputs
from microrig.compiler.stablehlo.tir_operators import lower_tir
from microrig.compiler.support import UnsupportedError, refusal

_FOR_ANY_TYPE: dict[str, Lowering] = {
    **moving_operators.LOWERINGS,
    **relax_operators.LOWERINGS,
    **relax_convolutions.LOWERINGS,
}


def lower_graph(graph: Graph, precision: str, label: str) -> str:
    """`precision` is StableHLO's name for it, and `label` names the model in a refusal."""
    functions, faults = [], []
    for index, operator in enumerate(graph.operators):
        try:
            functions.append(_lower(f"layer_{index}", operator, precision))
        except UnsupportedError as reason:
            faults.append((operator.kind, index, f"{reason}, so it needs a C board"))
    if faults:
        raise refusal(label, faults)
    main = Function("main")
    values = {tensor: main.parameter(tensor.shape, tensor.dtype) for tensor in graph.inputs}
    for index, operator in enumerate(graph.operators):
        (output,) = operator.outputs
        arguments = [values[tensor] for tensor in computed_inputs(operator)]
        values[output] = main.call(f"layer_{index}", arguments, output.shape, output.dtype)
    results = [values.get(tensor) or _constant(main, tensor) for tensor in graph.outputs]
    return "".join(["module @model {\n", main.text(results, "public"), *functions, "}\n"])


def _constant(function: Function, tensor: Tensor) -> Value:
    return function.constant(tensor.data, tensor.dtype).reshape(tensor.shape)


def _lower(name: str, operator: Operator, precision: str) -> str:
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor is not None]
    types = {tensor.dtype for tensor in tensors}
    if unknown := types - set(ELEMENT_TYPES):
        raise UnsupportedError(f"it has {', '.join(sorted(unknown))} tensors")
    if len(operator.outputs) != 1:
        raise UnsupportedError("it has several outputs")
    arithmetic = float_operators if types == {"float32"} else quantized_operators
    layer = Layer(name, operator, precision)
    lowering = arithmetic.LOWERINGS.get(operator.kind) or _FOR_ANY_TYPE.get(
        operator.kind, lower_tir
    )
    result = lowering(layer).astype(layer.output.dtype).reshape(layer.output.shape)
    return layer.function.text([result], "private")
