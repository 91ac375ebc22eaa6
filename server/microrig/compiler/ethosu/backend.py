"""From a TFLite file, through Vela, to an archive with the NPU's streams and the CPU's kernels."""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from microrig.compiler.archive import write_archive
from microrig.compiler.c.backend import choose_kernels
from microrig.compiler.c.emitter import emit_header, emit_source
from microrig.compiler.ethosu import OPTIONS, model
from microrig.compiler.ethosu.details import describe
from microrig.compiler.ethosu.inputs import protect_inputs
from microrig.compiler.ethosu.job import NPU_OPERATOR, Job, read_job
from microrig.compiler.ethosu.kernels import layer_kernel, move_kernel
from microrig.compiler.ethosu.layers import split_layers
from microrig.compiler.ethosu.schedule import CpuStep, Layout, NpuStep, Step, lay_out
from microrig.compiler.ethosu.vela import Compiled, run_vela
from microrig.compiler.graph import Graph, Operator, Tensor
from microrig.compiler.kernel import Kernel
from microrig.compiler.manifest import build_manifest
from microrig.compiler.request import CompileRequest
from microrig.compiler.source import Source, read_model_file
from microrig.compiler.support import LARGEST_TENSOR_BYTES
from microrig.compiler.tflite.memory_plan import without_plan
from microrig.compiler.tflite.reader import DamagedError, ModelFile, is_tflite, read_model
from microrig.errors import CompileError, UsageError
from microrig.ethosu import StreamError
from microrig.project.glue import arena_glue
from microrig.protocol.options import resolve_options


def compile_model(source: object, destination: Path, request: CompileRequest) -> None:
    label, data = _read(source)
    digest = hashlib.sha256(data).hexdigest()
    try:
        compiled, original = _run_vela_once(data, label, request)
        file = read_model(compiled.data)
        vela_plan = model.read_plan(compiled.data, file)
        graph = model.import_graph(file, label, vela_plan)
        details = describe(compiled, file, original)
        if original is not None:
            model.restore_identities(file, graph, original, label)
        protect_inputs(graph, vela_plan, label)
        steps = _steps(graph, compiled, original, label, request)
        layout = lay_out(graph, steps, vela_plan)
    except (DamagedError, struct.error) as error:
        raise CompileError(
            f"{label} is corrupt or truncated: {error}. Export or download it again."
        ) from None
    except StreamError as error:
        raise CompileError(f"{label} cannot be simulated: {error}.") from None
    if layout.plan.arena_bytes > LARGEST_TENSOR_BYTES:
        raise CompileError(f"{label} needs more RAM than the limit of 2 GiB. Use a smaller model.")
    _write(destination, Source(graph, "tflite", digest), request, steps, layout, details)


def _read(source: object) -> tuple[str, bytes]:
    if isinstance(source, (str, os.PathLike)):
        data = read_model_file(source)
        if is_tflite(data) or Path(source).suffix.lower() == ".tflite":
            return str(source), data
    raise CompileError(
        "Vela compiles TFLite files only. Export the model as quantized TFLite, or choose a board "
        "that is not an Ethos-U."
    )


def _run_vela_once(
    data: bytes, label: str, request: CompileRequest
) -> tuple[Compiled, ModelFile | None]:
    """Also gives the source model, unless the file is already Vela's output."""
    options = resolve_options(OPTIONS, request.options)
    if any(map(model.is_for_npu, read_model(data).nodes)):
        if request.shapes or options != resolve_options(OPTIONS, {}):
            raise UsageError(
                f"Vela has already compiled {label}, so shapes and Vela's options cannot change. "
                "Leave them out, or give the source model."
            )
        return Compiled(data), None
    if request.shapes:
        data = model.with_shapes(data, label, request.shapes)
    # Vela would pass on a plan that it finds, in place of its own.
    for_vela = model.without_signatures(without_plan(data))
    return run_vela(for_vela, label, request.target, options), read_model(data)


def _steps(
    graph: Graph,
    compiled: Compiled,
    original: ModelFile | None,
    label: str,
    request: CompileRequest,
) -> list[Step]:
    jobs = {each: read_job(each) for each in graph.operators if each.kind == NPU_OPERATOR}
    marks = compiled.marks if len(compiled.marks) == len(jobs) else [[]] * len(jobs)
    layers = {}
    for (operator, job), job_marks in zip(jobs.items(), marks, strict=True):
        if job.accelerator != request.target:
            raise CompileError(
                f"Vela compiled {label} for the {job.accelerator}, not the {request.target}. "
                f"Use --board {job.accelerator}, or give the source model."
            )
        layers[operator] = split_layers(job, job_marks, original)
    _keep_final_outputs(list(jobs.values()))

    # A kernel is named after its step, so the NPU's layers are counted in from the start.
    expanded = [each for each in graph.operators for _ in layers.get(each, [each])]

    def own_kernel(operator: Operator, name: str) -> Kernel | None:
        return Kernel("") if operator in jobs else move_kernel(operator, name)

    whole = Graph(graph.inputs, graph.outputs, expanded)
    kernels = choose_kernels(whole, _name(request), "host", request.records, own_kernel)
    steps: list[Step] = []
    for operator in graph.operators:
        if operator in jobs:
            own = layers[operator]
            steps += [NpuStep(jobs[operator], own, index) for index in range(len(own))]
        else:
            kernel = kernels[len(steps)]
            assert kernel is not None, "move_kernel takes the operators that need no code"
            steps.append(CpuStep(operator, kernel))
    return steps


def _keep_final_outputs(jobs: list[Job]) -> None:
    """Several streams may each write part of a concatenation. It is whole only after the last."""
    written_later: set[Tensor] = set()
    for job in reversed(jobs):
        job.outputs = [tensor for tensor in job.outputs if tensor not in written_later]
        written_later.update(job.outputs)


def _write(
    destination: Path,
    source: Source,
    request: CompileRequest,
    steps: list[Step],
    layout: Layout,
    details: Mapping[str, Any],
) -> None:
    name, plan = _name(request), layout.plan
    arena = Tensor("the arena", (plan.arena_bytes,), "uint8")
    plan.offsets[arena] = 0
    calls, kernels = [], []
    for index, step in enumerate(steps):
        if isinstance(step, CpuStep):
            calls.append(step.operator)
            kernels.append(step.kernel)
        else:
            calls.append(Operator(f"{step.layer.kind} on the NPU", [], [arena]))
            kernels.append(layer_kernel(step, name, index, layout))
    constants = {array.tobytes() for kernel in kernels for array in kernel.constants.values()}
    facts = {**details, "constant_bytes": sum(map(len, constants)), "ram_bytes": layout.ram_bytes}
    layers = [step.operator for step in steps]
    manifest = build_manifest(source, request, plan.offsets, plan.arena_bytes, facts, layers)
    program = Graph(source.graph.inputs, source.graph.outputs, calls)
    files = {
        f"codegen/host/include/{name}.h": emit_header(name, program, plan),
        f"codegen/host/src/{name}.c": emit_source(name, program, kernels, plan),
        f"codegen/host/src/{name}_microtvm.c": arena_glue(manifest),
    }
    write_archive(destination, manifest, files)


def _name(request: CompileRequest) -> str:
    return request.name or "model"
