"""Writes a model's header and source from its kernels and its memory plan."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from microrig.compiler.c.literals import C_TYPES, comment_text, constant_array
from microrig.compiler.c.planner import ARENA_ALIGNMENT, Plan, computed_inputs
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.kernel import Kernel
from microrig.project.glue import include_header

_BANNER = "/* The model '{name}', compiled by microrig. Do not edit. */\n"
_HEADER = """\
#ifndef MICRORIG_MODEL_{name}_H
#define MICRORIG_MODEL_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {upper}_ARENA_BYTES {arena_bytes}
#define {upper}_LAYER_COUNT {layer_count}

/* All the RAM that the model uses, apart from a little stack. */
extern uint8_t {name}_arena[{upper}_ARENA_BYTES];

/* One inference. It overwrites the inputs, so fill them all before each call, and read the outputs
 * before that. Returns 0 on success. */
int32_t {name}_run(void);

/* One step of an inference: run them all, from 0 up. Returns 0 on success. */
int32_t {name}_run_layer(int32_t index);

{tensors}
#ifdef __cplusplus
}}
#endif

#endif
"""
_PREAMBLE = """\
{include}

#include <stddef.h>

#if defined(__GNUC__) || defined(__clang__)
#define MICRORIG_ALIGNED(bytes) __attribute__((aligned(bytes)))
#else
#define MICRORIG_ALIGNED(bytes) _Alignas(bytes)
#endif

/* GCC 12 rewrites some loops that walk one array at two strides so that an address starts from
 * null. It then takes the loop for unreachable, and drops the calls of its function. */
#if defined(__GNUC__) && __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-delete-null-pointer-checks")
#endif

/* Layers stay separate functions, so that the stack holds only one of them at a time. They reuse
 * the arena's bytes under other types, so GCC must not reason across them either. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define MICRORIG_LAYER static __attribute__((noipa))
#elif defined(__GNUC__) || defined(__clang__)
#define MICRORIG_LAYER static __attribute__((noinline))
#else
#define MICRORIG_LAYER static
#endif

MICRORIG_ALIGNED({alignment}) uint8_t {name}_arena[{upper}_ARENA_BYTES];
"""
_ENTRY_POINTS = """\
int32_t {name}_run_layer(int32_t index) {{
  switch (index) {{
{cases}    default: return index >= 0 && index < {upper}_LAYER_COUNT ? 0 : -1;
  }}
}}

int32_t {name}_run(void) {{
  int32_t status = 0;
  for (int32_t index = 0; index < {upper}_LAYER_COUNT && status == 0; ++index) {{
    status = {name}_run_layer(index);
  }}
  return status;
}}
"""


def kernel_name(model: str, index: int) -> str:
    return f"{model}_kernel{index}"


def emit_header(name: str, graph: Graph, plan: Plan) -> str:
    tensors = [
        _accessor(name, f"{role}{index}", tensor, plan.offsets[tensor])
        for role, group in (("input", graph.inputs), ("output", graph.outputs))
        for index, tensor in enumerate(group)
    ]
    return _BANNER.format(name=name) + _HEADER.format(
        name=name,
        upper=name.upper(),
        arena_bytes=plan.arena_bytes,
        layer_count=len(graph.operators),
        tensors="\n".join(tensors),
    )


def _accessor(model: str, role: str, tensor: Tensor, offset: int) -> str:
    prefix, c_type = f"{model}_{role}".upper(), C_TYPES[tensor.dtype]
    lines = [f"/* {_describe(tensor)} */", f"#define {prefix}_COUNT {math.prod(tensor.shape)}"]
    if tensor.quantization is not None and len(tensor.quantization.scales) == 1:
        # Nine digits identify a float32, and C++ before 17 has no hexadecimal floats.
        lines.append(f"#define {prefix}_SCALE {tensor.quantization.scale:.8e}f")
        lines.append(f"#define {prefix}_ZERO_POINT ({tensor.quantization.zero_point})")
    pointer = f"({c_type}*)(void*)({model}_arena + {offset})"
    lines.append(f"static inline {c_type}* {model}_{role}(void) {{ return {pointer}; }}")
    return "\n".join(lines) + "\n"


def _describe(tensor: Tensor) -> str:
    return f"'{comment_text(tensor.name)}': {tensor.dtype} {list(map(int, tensor.shape))}"


def emit_source(name: str, graph: Graph, kernels: Sequence[Kernel | None], plan: Plan) -> str:
    present = [kernel for kernel in kernels if kernel is not None]
    alignment = max([ARENA_ALIGNMENT, *(kernel.alignment for kernel in present)])
    helpers = {key: text for kernel in present for key, text in kernel.helpers.items()}
    parts = [
        _BANNER.format(name=name),
        _PREAMBLE.format(
            include=include_header(f"{name}.h").strip(),
            name=name,
            upper=name.upper(),
            alignment=alignment,
        ),
        *helpers.values(),
    ]
    emitted: dict[object, str] = {}
    cases = []
    for index, (operator, kernel) in enumerate(zip(graph.operators, kernels, strict=True)):
        if kernel is None:
            continue
        title = f"Layer {index}, {comment_text(operator.kind)}: {_describe(operator.outputs[0])}"
        parts += [f"/* {title} */", *_constants(kernel, emitted), kernel.source]
        parts.append(_layer(name, index, operator, kernel, plan))
        call = f"{name}_layer{index}()"
        action = f"return {call};" if kernel.returns_status else f"{call}; return 0;"
        cases.append(f"    case {index}: {action}\n")
    parts.append(_ENTRY_POINTS.format(name=name, upper=name.upper(), cases="".join(cases)))
    return "\n".join(part.strip("\n") + "\n" for part in parts)


def _constants(kernel: Kernel, emitted: dict[object, str]) -> Iterator[str]:
    """Equal arrays, such as shared weights and repeated tables, are stored once."""
    for name, array in kernel.constants.items():
        key = array.dtype.name, kernel.alignment, hashlib.sha256(np.ravel(array).tobytes()).digest()
        if key in emitted:
            yield f"#define {name} {emitted[key]}"
        else:
            emitted[key] = name
            yield constant_array(name, array, kernel.alignment)


def _layer(model: str, index: int, operator: Operator, kernel: Kernel, plan: Plan) -> str:
    offsets = [plan.offsets[tensor] for tensor in (*computed_inputs(operator), *operator.outputs)]
    arguments = [f"(void*)({model}_arena + {offset})" for offset in offsets]
    scratch = plan.scratch_offsets.get(index)
    arguments.append("NULL" if scratch is None else f"{model}_arena + {scratch}")
    result, verb = ("int32_t", "return ") if kernel.returns_status else ("void", "")
    return (
        f"MICRORIG_LAYER {result} {model}_layer{index}(void) {{\n"
        f"  {verb}{kernel_name(model, index)}({', '.join(arguments)});\n}}"
    )
