"""The C that hands a layer to the driver of template_project/npu/src/microrig_npu.h."""

from __future__ import annotations

import numpy as np

from microrig.compiler.c.emitter import kernel_name
from microrig.compiler.c.planner import is_alias
from microrig.compiler.ethosu.schedule import Layout, NpuStep
from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel

_JOB = """\
static const microrig_npu_copy {job}_copies[] = {{
{copies}    {{MICRORIG_NPU_NO_COMMAND, 0, 0, 0, 0}}}};
static microrig_npu_job {job} = {{
    .payload = {job}_payload, .payload_bytes = {payload_bytes},
    .constants = {job}_constants, .constant_bytes = {constant_bytes},
    .scratch_offset = {scratch_offset}, .scratch_bytes = {scratch_bytes},
    .fast_offset = {fast_offset}, .fast_bytes = {fast_bytes},
    .copies = {job}_copies}};
__attribute__((constructor)) static void {job}_load(void) {{
  microrig_npu_load(&{job}, {model}_arena);
}}
"""
_LAYER = """\
static int32_t {name}(uint8_t* arena, void* scratch) {{
  (void)scratch;
{start}  return microrig_npu_advance(&{job}, arena, {last_command:#x});
}}
"""
_MOVE = """\
static void {name}(const void* from, void* to, void* scratch) {{
  (void)scratch;
  memmove(to, from, {size});
}}
"""


def layer_kernel(step: NpuStep, model: str, position: int, layout: Layout) -> Kernel:
    """Its one operand is the whole arena. A job's first layer also defines and starts the job."""
    name = kernel_name(model, position)
    job_name = f"{kernel_name(model, position - step.index)}_job"
    is_first = step.index == 0
    start = f"  if (microrig_npu_start(&{job_name}, arena) != 0) return -1;\n" * is_first
    source = _LAYER.format(
        name=name, job=job_name, start=start, last_command=step.layer.last_command
    )
    kernel = Kernel(source, alignment=16, returns_status=True)
    kernel.helpers["microrig_npu.h"] = "#include <microrig_npu.h>"
    if is_first:
        kernel.source = _define_job(step, model, job_name, layout) + source
        kernel.constants = {
            f"{job_name}_payload": np.frombuffer(step.job.payload, np.uint8),
            f"{job_name}_constants": np.frombuffer(step.job.constants, np.uint8),
        }
    return kernel


def _define_job(step: NpuStep, model: str, name: str, layout: Layout) -> str:
    job, offsets = step.job, layout.plan.offsets
    copies = sorted(
        (command, offsets[layer.output] + start, layer.output.size_bytes - start, *distances)
        for layer in step.layers
        for command, start, *distances in layer.stripes
    )
    return _JOB.format(
        job=name,
        model=model,
        copies="".join(f"    {{{', '.join(map(str, copy))}}},\n" for copy in copies),
        payload_bytes=len(job.payload),
        constant_bytes=len(job.constants),
        scratch_offset=offsets.get(job.scratch, 0),
        scratch_bytes=job.scratch.size_bytes,
        fast_offset=layout.fast_offset,
        fast_bytes=job.fast_bytes,
    )


def move_kernel(operator: Operator, name: str) -> Kernel | None:
    """The C back end makes a reshape share its input's memory, but Vela has placed both."""
    if not is_alias(operator):
        return None
    source = _MOVE.format(name=name, size=operator.outputs[0].size_bytes)
    return Kernel(source, helpers={"string.h": "#include <string.h>"})
