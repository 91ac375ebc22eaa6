"""From a TFLite file to the graph, or to one error that says all that is wrong with it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.support import (
    LARGEST_TENSOR_BYTES,
    UnsupportedError,
    refusal,
    unsupported_reason,
)
from microrig.compiler.tflite import (
    composites,
    constants,
    elementwise,
    layout,
    reductions,
    resampling,
    weighted,
)
from microrig.compiler.tflite.conversion import Conversion, require
from microrig.compiler.tflite.reader import (
    DamagedError,
    ModelFile,
    Node,
    read_model,
)
from microrig.errors import CompileError, UsageError, suggestion

CONVERTERS = {
    name: converter
    for group in (composites, constants, elementwise, layout, reductions, resampling, weighted)
    for name, converter in group.CONVERTERS.items()
}


def import_tflite(
    data: bytes,
    label: str = "The model",
    shapes: Mapping[str, Sequence[int]] | None = None,
    custom: Collection[str] = (),
) -> Graph:
    """`label` names the file in errors.

    A custom operator whose code is in `custom` is passed through unchecked: its kind is that code,
    and its attribute "options" holds its bytes. Its inputs may be tensors that nothing writes.
    """
    try:
        return convert(read_model(data), label, shapes or {}, custom)
    except DamagedError as error:
        raise CompileError(
            f"{label} is corrupt or truncated: {error}. Export or download it again."
        ) from None


def convert(
    file: ModelFile, label: str, shapes: Mapping[str, Sequence[int]], custom: Collection[str]
) -> Graph:
    """Also gives the tensors of `file` the shapes that follow from `shapes`."""
    resized = _resize_inputs(file, shapes)
    require(file.outputs, "it has no outputs")
    require(len(set(file.inputs)) == len(file.inputs), "it lists an input twice")
    for tensor in file.inputs:
        tensor.data = None
    written, operators, faults = set(file.inputs), [], []
    for position, node in enumerate(file.nodes):
        try:
            if node.is_custom and node.name in custom:
                attributes = {"options": node.custom_options}
                operators.append(Operator(node.name, node.inputs, node.outputs, attributes))
            else:
                operators += _convert_node(node, file, written, resized)
        except UnsupportedError as error:
            name = f"custom operator {node.name!r}" if node.is_custom else node.name
            faults.append((name, position, str(error)))
        except DamagedError as error:
            if faults:
                pass  # Its shapes may only be wrong because an earlier operator was refused.
            elif resized:
                raise CompileError(
                    f"{label} does not work with these input shapes. In operator {position} "
                    f"({node.name}), {error}. Give --shape sizes that the model was made for."
                ) from None
            else:
                raise DamagedError(f"in operator {position} ({node.name}), {error}") from None
        written.update(node.outputs)
    if faults:
        raise refusal(label, faults)
    _check_interface(file, written, label)
    outputs = list(dict.fromkeys(file.outputs))
    return Graph(file.inputs, outputs, operators + _copy_constants(outputs))


def _convert_node(
    node: Node, file: ModelFile, written: set[Tensor], resized: bool
) -> list[Operator]:
    if node.is_custom or node.name not in CONVERTERS:
        made_by_vela = node.is_custom and node.name == "ethos-u"
        raise UnsupportedError("it needs an Ethos-U board" if made_by_vela else "not supported")
    inputs = [tensor for tensor in node.inputs if tensor is not None]
    for tensor in (*inputs, *node.outputs):
        if tensor in file.obstacles:
            raise UnsupportedError(file.obstacles[tensor])
    for tensor in inputs:
        require(tensor.data is not None or tensor in written, "it reads a tensor with no value")
    require(node.outputs, "it has no output")
    require(
        len({*node.outputs} - written - {*inputs}) == len(node.outputs)
        and all(tensor.data is None or 0 in tensor.shape for tensor in node.outputs),
        "it writes a tensor that already has a value",
    )
    conversion = Conversion(node, resized)
    CONVERTERS[node.name](conversion)
    for operator in conversion.operators:
        if reason := unsupported_reason(operator):
            raise UnsupportedError(reason)
    return conversion.operators


def _check_interface(file: ModelFile, written: set[Tensor], label: str) -> None:
    for tensor in (*file.inputs, *file.outputs):
        require(tensor in written or tensor.data is not None, "nothing computes one of its outputs")
        if tensor in file.obstacles or not 0 < tensor.size_bytes <= LARGEST_TENSOR_BYTES:
            raise CompileError(
                f"{label} has an input or output, {tensor.name!r}, that microrig cannot hold: "
                f"{tensor.dtype} {list(tensor.shape)}. Export the model without it."
            )


def _copy_constants(outputs: list[Tensor]) -> list[Operator]:
    """Outputs live in the arena, so a constant one is copied there."""
    copies = []
    for index, tensor in enumerate(outputs):
        if tensor.data is not None:
            outputs[index] = replace(tensor, data=None)
            copies.append(Operator("reshape", [tensor], [outputs[index]]))
    return copies


def _resize_inputs(file: ModelFile, shapes: Mapping[str, Sequence[int]]) -> bool:
    inputs, resized = {tensor.name: tensor for tensor in file.inputs}, False
    for name, shape in shapes.items():
        if name not in inputs:
            raise UsageError(
                f"The model has no input {name!r}.{suggestion(name, inputs)} "
                f"Its inputs are {', '.join(map(repr, inputs))}."
            )
        signature = file.signatures[inputs[name]]
        if len(shape) != len(signature) or not all(
            size > 0 and fixed in (-1, size) for size, fixed in zip(shape, signature, strict=True)
        ):
            raise UsageError(
                f"Input {name!r} cannot have the shape {list(shape)}. Its shape is "
                f"{list(signature)}, and only dimensions of -1 can be chosen."
            )
        resized |= tuple(shape) != inputs[name].shape
        inputs[name].shape = tuple(shape)
    return resized
