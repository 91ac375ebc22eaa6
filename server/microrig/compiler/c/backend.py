"""Chooses a kernel for each operator, plans the arena, and writes the archive."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from microrig.compiler.archive import write_archive
from microrig.compiler.c import TARGETS
from microrig.compiler.c.emitter import emit_header, emit_source, kernel_name
from microrig.compiler.c.literals import C_TYPES
from microrig.compiler.c.planner import is_alias, plan_memory
from microrig.compiler.graph import Graph, Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels import special_kernel
from microrig.compiler.manifest import build_manifest
from microrig.compiler.naming import name_interface
from microrig.compiler.request import CompileRequest
from microrig.compiler.source import Source, load_source
from microrig.compiler.support import LARGEST_TENSOR_BYTES, UnsupportedError, refusal
from microrig.errors import CompileError, UsageError, suggestion
from microrig.project.glue import arena_glue

KernelMaker = Callable[[Operator, str], Kernel | None]


def compile_model(model: object, destination: Path, request: CompileRequest) -> None:
    if request.target not in TARGETS:
        raise UsageError(
            f"The C back end has no target '{request.target}'."
            f"{suggestion(request.target, TARGETS)} Its targets are {', '.join(TARGETS)}."
        )
    compile_source(load_source(model, request), destination, request)


def compile_source(
    source: Source,
    destination: Path,
    request: CompileRequest,
    *,
    own_kernel: KernelMaker | None = None,
) -> None:
    graph, name = source.graph, request.name or "model"
    name_interface(graph)
    _check_interface(graph)
    notes: list[str] = []
    kernels = choose_kernels(graph, name, request.target, request.records, own_kernel, notes)
    plan = plan_memory(graph, kernels)
    if plan.arena_bytes > LARGEST_TENSOR_BYTES:
        raise CompileError(
            f"The model needs {plan.arena_bytes:,} bytes of RAM, and the limit is 2 GiB. "
            "Use a smaller model or smaller inputs."
        )
    constant_bytes = sum(
        a.nbytes for kernel in kernels if kernel for a in kernel.constants.values()
    )
    facts = {"constant_bytes": constant_bytes, "notes": notes}
    manifest = build_manifest(source, request, plan.offsets, plan.arena_bytes, facts)
    generated = {
        f"codegen/host/include/{name}.h": emit_header(name, graph, plan),
        f"codegen/host/src/{name}.c": emit_source(name, graph, kernels, plan),
        f"codegen/host/src/{name}_microtvm.c": arena_glue(manifest),
    }
    write_archive(destination, manifest, generated)


def _check_interface(graph: Graph) -> None:
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.dtype not in C_TYPES:
            raise CompileError(
                f"{tensor.name!r} is {tensor.dtype}, which C99 does not have. "
                "Export the model with float32 or integer inputs and outputs."
            )


def choose_kernels(
    graph: Graph,
    model: str,
    cpu: str,
    records: Path | None,
    own_kernel: KernelMaker | None,
    notes: list[str] | None = None,
) -> list[Kernel | None]:
    """One for each operator, or None for an operator that needs no code.

    `own_kernel` is asked first, then the micro-kernels, then TVM. `notes` gains remarks for users.
    """
    tuned = None
    if records is not None:
        from microrig.compiler.tuning.records import load_records

        tuned = load_records(records, cpu)

    def choose(operator: Operator, name: str) -> Kernel | None:
        if own_kernel is not None and (kernel := own_kernel(operator, name)):
            return kernel
        if is_alias(operator):
            return None
        if kernel := special_kernel(operator, name, cpu):
            return kernel
        # TVM takes seconds to load, and many models need nothing from it.
        from microrig.compiler.c.codegen import operator_kernel

        return operator_kernel(operator, name, tuned.schedule if tuned else None)

    kernels, faults = [], []
    for index, operator in enumerate(graph.operators):
        try:
            kernels.append(choose(operator, kernel_name(model, index)))
        except UnsupportedError as error:
            faults.append((operator.kind, index, str(error)))
    if faults:
        raise refusal("The model", faults)
    if tuned is not None and notes is not None:
        notes.append(tuned.note())
    return kernels
