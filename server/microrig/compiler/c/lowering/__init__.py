"""Graph operators as unscheduled TIR functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tvm import te

from microrig.compiler.c.lowering import elementwise, movement, reductions, weighted
from microrig.compiler.c.lowering.operands import Operands
from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.support import UnsupportedError

_DEFINITIONS: dict[str, Any] = {
    **elementwise.DEFINITIONS,
    **movement.DEFINITIONS,
    **reductions.DEFINITIONS,
    **weighted.DEFINITIONS,
}


@dataclass
class Lowered:
    function: Any
    #: What the function's parameters stand for, outputs last. Tables count as constants.
    arguments: list[Tensor]
    #: As in Kernel. It holds for the default schedule, which visits the output in order.
    output_lead_bytes: int | None = None


def lower_operator(operator: Operator) -> Lowered:
    if operator.function is not None:
        inputs = [tensor for tensor in operator.inputs if tensor is not None]
        return Lowered(operator.function, [*inputs, *operator.outputs])
    if operator.kind not in _DEFINITIONS:
        raise UnsupportedError("not supported")
    operands = Operands(operator)
    result = _DEFINITIONS[operator.kind](operands)
    return Lowered(
        te.create_prim_func([*operands.placeholders, result]),
        [*operands.tensors, operator.outputs[0]],
        operands.output_lead_bytes,
    )
