"""Activations and changes of scale from one byte to another, which are a table of 256 results."""

from __future__ import annotations

import numpy as np

from microrig.compiler import quantization
from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Cpu
from microrig.compiler.kernels.source import template


def table_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    source, routine = operator.inputs[0], cpu.look_up()
    assert source is not None
    if routine is None or source.data is not None:
        return None
    least, _ = quantization.stored_range(source)
    table = np.roll(quantization.lookup_table(operator), least)
    text = template("look_up", name=name, routine=routine.name, count=source.size_bytes)
    return Kernel(text, {f"{name}_table": table}, routine.helpers, output_lead_bytes=0)
