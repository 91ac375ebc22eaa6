"""Guards the model's inputs, which Vela's legacy core may plan over tensors that are in use."""

from __future__ import annotations

from collections.abc import Iterator

from microrig.compiler.c.planner import is_alias
from microrig.compiler.ethosu.job import NPU_OPERATOR
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.errors import CompileError


def protect_inputs(graph: Graph, plan: dict[Tensor, int], label: str) -> None:
    """Takes an input that would be overwritten out of the plan, so that it gets its own place."""
    fixed = {x for each in graph.operators if each.kind == NPU_OPERATOR for x in each.inputs}
    for tensor in sorted(graph.inputs, key=fixed.__contains__):
        for other in _written_while_needed(tensor, graph, plan):
            if not _overlap(tensor, other, plan):
                continue
            if tensor in fixed:
                raise CompileError(
                    f"Vela's memory plan for {label} puts '{other.name}' over the input "
                    f"'{tensor.name}', which the NPU has yet to read. Use Vela's other core."
                )
            del plan[tensor]


def _written_while_needed(
    tensor: Tensor, graph: Graph, plan: dict[Tensor, int]
) -> Iterator[Tensor]:
    yield from (other for other in graph.inputs if other is not tensor)
    readers = [index for index, each in enumerate(graph.operators) if tensor in each.inputs]
    end = len(graph.operators) if tensor in graph.outputs else max(readers, default=0)
    for operator in graph.operators[:end]:
        yield from (out for out in operator.outputs if not _may_be_view(out, operator, plan))


def _may_be_view(output: Tensor, operator: Operator, plan: dict[Tensor, int]) -> bool:
    """A reshape in place writes nothing new, on the CPU or inside a stream."""
    place = (plan.get(output), output.size_bytes)
    return (operator.kind == NPU_OPERATOR or is_alias(operator)) and any(
        (plan.get(x), x.size_bytes) == place for x in operator.inputs if x is not None
    )


def _overlap(first: Tensor, second: Tensor, plan: dict[Tensor, int]) -> bool:
    if first not in plan or second not in plan:
        return False
    return -first.size_bytes < plan[first] - plan[second] < second.size_bytes
