"""Operators outside the graph's table: they keep Relax's name and get TVM's TIR for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import relax, te

from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.relax.builder import GraphBuilder, Value, check_tensor
from microrig.compiler.relax.call import Call, Result, plain_attributes, tensor_type
from microrig.compiler.relax.primfunc import check_self_contained, with_shapes
from microrig.compiler.support import UnsupportedError

#: TVM's TIR for these trusts its indices, so a bad input would write anywhere in memory.
_SCATTERS = ("relax.scatter_elements", "relax.scatter_nd", "relax.index_put")


def _variable(tensor: Tensor) -> Any:
    check_tensor(tensor.shape, tensor.dtype)
    return relax.Var("operand", relax.TensorType(list(tensor.shape), tensor.dtype))


def _emit_call(
    builder: GraphBuilder, expression: Any, operands: Sequence[tuple[Any, Tensor]]
) -> list[Tensor]:
    """Adds a call of one Relax operator on variables that stand for the given tensors."""
    blocks = relax.BlockBuilder()
    expression = blocks.normalize(expression)
    with blocks.function("main", [name for name, _ in operands]):
        blocks.emit_func_output(blocks.emit(expression))
    module = relax.transform.LegalizeOps()(blocks.get())
    main = module["main"]
    calls = [binding.value for block in main.body.blocks for binding in block.bindings]
    calls = [call for call in calls if isinstance(call, relax.Call)]
    if len(calls) != 1 or getattr(calls[0].op, "name", None) != "relax.call_tir":
        raise UnsupportedError("TVM has no self-contained kernel for it")
    tensors = dict(zip(main.params, (tensor for _, tensor in operands), strict=True))
    inputs = [
        tensors[name] if name in tensors else builder.constant(name.value.numpy()).tensor
        for name in calls[0].args[1].fields
    ]
    attributes = plain_attributes(expression.attrs)
    function = module[calls[0].args[0]]
    return emit_function(builder, expression.op.name, function, inputs, expression.ty, attributes)


def emit_function(
    builder: GraphBuilder,
    kind: str,
    function: Any,
    inputs: Sequence[Tensor],
    result_type: Any,
    attributes: dict[str, Any],
) -> list[Tensor]:
    types = result_type.fields if isinstance(result_type, relax.TupleType) else [result_type]
    outputs = [builder.tensor(*tensor_type(each)) for each in types]
    function = with_shapes(function, [tensor.shape for tensor in (*inputs, *outputs)])
    check_self_contained(function, [*inputs, *outputs])
    builder.operators.append(Operator(kind, list(inputs), outputs, attributes, function))
    return outputs


def keep_call(builder: GraphBuilder, call: Call) -> Result:
    if call.kind in _SCATTERS:
        raise UnsupportedError("writing to the positions that a tensor lists is not supported")
    if "avg_pool" in call.kind and all(
        map(call.attributes.get, ("ceil_mode", "count_include_pad"))
    ):
        raise UnsupportedError(
            "with dilation or three dimensions, ceil_mode cannot count the padding"
        )
    operands: list[tuple[Any, Tensor]] = []

    def substitute(expressions: Any, arguments: Sequence[Any]) -> Iterator[Any]:
        for expression, argument in zip(expressions, arguments, strict=True):
            if isinstance(argument, Value):
                tensor = builder.plain(argument)
                operands.append((_variable(tensor), tensor))
                yield operands[-1][0]
            elif isinstance(expression, relax.Tuple):
                yield relax.Tuple(list(substitute(expression.fields, argument)))
            elif isinstance(expression.ty, relax.TupleType):
                yield relax.Tuple(list(substitute([None] * len(argument), argument)))
            elif isinstance(expression.ty, relax.ShapeType):
                yield relax.ShapeExpr(list(argument))
            else:
                yield expression

    original = call.expression
    arguments = list(substitute(original.args, call.arguments))
    outputs = _emit_call(builder, relax.Call(original.op, arguments, original.attrs), operands)
    return as_result(outputs, original.ty)


def emit_cumsum(builder: GraphBuilder, call: Call) -> Result | None:
    """TVM leaves this one to a library, so it has no TIR of its own."""
    value, axis = call.arguments[0], call.attributes["axis"]
    if axis is None or value.dtype != call.dtype:
        return None
    axis %= value.rank
    source = te.placeholder(value.shape, value.dtype)
    step = te.reduce_axis((0, value.shape[axis]))

    def total(*index: Any) -> Any:
        counted = step < index[axis] + int(not call.attributes["exclusive"])
        term = source[(*index[:axis], step, *index[axis + 1 :])]
        return te.sum(te.if_then_else(counted, term, te.const(0, value.dtype)), step)

    function = te.create_prim_func([source, te.compute(value.shape, total)])
    result_type, inputs = call.expression.ty, [builder.plain(value)]
    outputs = emit_function(builder, call.kind, function, inputs, result_type, call.attributes)
    return Value.of(outputs[0])


def as_result(outputs: Sequence[Tensor], result_type: Any) -> Result:
    values = tuple(Value.of(tensor) for tensor in outputs)
    return values if isinstance(result_type, relax.TupleType) else values[0]


def emit_relax(
    builder: GraphBuilder,
    make: Callable[..., Any],
    inputs: Sequence[Tensor],
    *arguments: Any,
    **keywords: Any,
) -> Tensor:
    """Adds what one of the functions in `relax.op` makes of the inputs and other arguments."""
    operands = [(_variable(tensor), tensor) for tensor in inputs]
    expression = make(*(name for name, _ in operands), *arguments, **keywords)
    return _emit_call(builder, expression, operands)[0]
