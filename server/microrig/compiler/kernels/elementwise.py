"""Add, subtract and multiply, where one operand may repeat along the other's leading axes."""

from __future__ import annotations

import numpy as np

from microrig.compiler import quantization
from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Binary, Cpu, Operand
from microrig.compiler.kernels.source import template
from microrig.compiler.kernels.tables import look_up_kernel

# Below this, the call for each repeat costs more than the arithmetic saves.
_SHORTEST_REPEAT = 4
# A short constant is stored several times over, in up to this many bytes, to make fewer calls.
_LONGEST_COPIES = 64
# From this many values on, arithmetic with one constant number is worth a table's 256 bytes.
_SHORTEST_FOR_TABLE = 256
# A product of two centred int8 values has 17 bits, and must not overflow when it is shifted.
_LARGEST_PRODUCT_SHIFT = 13


def elementwise_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    operands, output = [tensor for tensor in operator.inputs if tensor], operator.outputs[0]
    computed = [tensor for tensor in operands if tensor.data is None]
    if not computed or not all(_repeats_to(tensor, output) for tensor in operands):
        return None
    shorter, total = min(operands, key=lambda tensor: tensor.size_bytes), output.size_bytes
    length = shorter.size_bytes
    if shorter.data is not None and length < total:
        if length == 1 and total >= _SHORTEST_FOR_TABLE:
            results = quantization.scalar_operand_table(operator)
            return look_up_kernel(computed[0], results, name, cpu)
        runs = range(length, _LONGEST_COPIES + 1, length)
        length = max((run for run in runs if total % run == 0), default=length)
    binary = _binary(operator)
    if binary is None or length < min(total, _SHORTEST_REPEAT):
        return None

    parameters, pointers, constants = [], [], {}
    for pointer, tensor in zip(("first", "second"), operands, strict=True):
        if tensor.data is None:
            parameters.append(f"const int8_t* {pointer}")
        else:
            pointer = f"{name}_{pointer}"
            constants[pointer] = np.resize(tensor.data, max(tensor.size_bytes, length))
        pointers.append(f"{pointer} + start" if tensor.size_bytes == total else pointer)
    routine = cpu.binary(binary)
    source = template(
        "elementwise",
        name=name,
        parameters=", ".join(parameters),
        routine=routine.name,
        operands=", ".join(pointers),
        length=length,
        total=total,
    )
    in_place = computed[0].size_bytes == total
    return Kernel(source, constants, routine.helpers, output_lead_bytes=0 if in_place else None)


def _repeats_to(tensor: Tensor, output: Tensor) -> bool:
    shape = tensor.shape
    while shape and shape[0] == 1:
        shape = shape[1:]
    return shape == output.shape[len(output.shape) - len(shape) :]


def _binary(operator: Operator) -> Binary | None:
    if operator.kind == "mul":
        unused = quantization.Multiplier(0, 0)
        multipliers = (unused, unused, quantization.mul_multiplier(operator))
        fits = multipliers[2].shift <= _LARGEST_PRODUCT_SHIFT
    else:
        multipliers = quantization.add_parameters(operator)[1:]
        fits = all(multiplier.shift <= 0 for multiplier in multipliers)
    if not fits:
        return None
    first, second, output = (
        Operand(quantization.zero_point_of(tensor), *multiplier)
        for tensor, multiplier in zip(
            (*operator.inputs, *operator.outputs), multipliers, strict=True
        )
    )
    return Binary(operator.kind, first, second, output, *quantization.activation_range(operator))
