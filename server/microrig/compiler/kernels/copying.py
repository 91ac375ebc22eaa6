"""Concatenation and the padding of images, which copy runs of bytes."""

from __future__ import annotations

import math

from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Cpu
from microrig.compiler.kernels.source import shared, template


def concatenate_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    parts, output = [tensor for tensor in operator.inputs if tensor], operator.outputs[0]
    if any(part.data is not None or part.quantization != output.quantization for part in parts):
        return None
    rows = math.prod(output.shape[: operator.attributes["axis"]])
    runs = [part.size_bytes // rows for part in parts]
    if not all(runs):
        return None
    helpers: dict[str, str] = {}
    calls = []
    for index, run in enumerate(runs):
        offset = sum(runs[:index])
        copy = cpu.copy(run, sum(runs), aligned=math.gcd(run, offset, sum(runs)) % 4 == 0)
        helpers |= copy.helpers
        calls.append(f"{copy.name}(part{index}, {run}, output + {offset}, {rows});")
    parameters = ", ".join(f"const int8_t* part{index}" for index in range(len(parts)))
    source = template("concatenate", name=name, parameters=parameters, calls="\n  ".join(calls))
    return Kernel(source, {}, helpers)


def pad_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    source, output, widths = operator.inputs[0], operator.outputs[0], operator.attributes["widths"]
    assert source is not None
    if source.data is not None or len(widths) != 4 or any(widths[0]) or any(widths[3]):
        return None
    batches, height, width, channels = source.shape
    row_bytes, out_row_bytes = width * channels, output.shape[2] * channels
    left, right = (count * channels for count in widths[2])
    top, bottom = (count * out_row_bytes for count in widths[1])
    copy = cpu.copy(row_bytes, out_row_bytes, aligned=channels % 4 == 0)
    text = template(
        "pad",
        name=name,
        copy=copy.name,
        value=int(operator.attributes["value"]),
        batches=batches,
        height=height,
        row_bytes=row_bytes,
        left=left,
        right=right,
        top=top,
        bottom=bottom,
    )
    lead = output.size_bytes - source.size_bytes
    return Kernel(text, {}, copy.helpers | shared("fill"), output_lead_bytes=lead)
