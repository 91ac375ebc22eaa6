"""Concatenation and padding, which copy runs of bytes."""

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
    padded = [axis for axis, pair in enumerate(widths) if any(pair)]
    if source.data is not None or not padded or padded[-1] - padded[0] > 1:
        return None
    # The last padded axis lies along the rows of an image, and the one before it counts them.
    axis = padded[-1]
    pixel_bytes = math.prod(source.shape[axis + 1 :])
    row_bytes, out_row_bytes = source.shape[axis] * pixel_bytes, output.shape[axis] * pixel_bytes
    left, right = (count * pixel_bytes for count in widths[axis])
    rows = math.prod(source.shape[:axis])
    height, margins = (source.shape[axis - 1], widths[axis - 1]) if padded[1:] else (rows, (0, 0))
    copy = cpu.copy(row_bytes, out_row_bytes, aligned=math.gcd(row_bytes, left, right) % 4 == 0)
    text = template(
        "pad",
        name=name,
        copy=copy.name,
        value=int(operator.attributes["value"]),
        images=rows // height,
        height=height,
        row_bytes=row_bytes,
        left=left,
        right=right,
        top=margins[0] * out_row_bytes,
        bottom=margins[1] * out_row_bytes,
    )
    lead = output.size_bytes - source.size_bytes
    return Kernel(text, {}, copy.helpers | shared("fill"), output_lead_bytes=lead)
