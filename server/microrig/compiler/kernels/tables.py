"""Activations and changes of scale from one byte to another, which are a table of 256 results."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.compiler import quantization
from microrig.compiler.graph import Operator, Tensor
from microrig.compiler.kernel import Kernel
from microrig.compiler.kernels.cpu import Cpu
from microrig.compiler.kernels.source import template


def table_kernel(operator: Operator, name: str, cpu: Cpu) -> Kernel | None:
    source = operator.inputs[0]
    assert source is not None
    if not cpu.has_fast_look_up or source.data is not None:
        return None
    return look_up_kernel(source, quantization.lookup_table(operator), name, cpu)


def look_up_kernel(source: Tensor, results: NDArray[Any], name: str, cpu: Cpu) -> Kernel:
    """`results` has an entry for each value of `source`, from the least up."""
    routine = cpu.look_up()
    least, _ = quantization.stored_range(source)
    table = np.roll(results, least)
    text = template("look_up", name=name, routine=routine.name, count=source.size_bytes)
    return Kernel(text, {f"{name}_table": table}, routine.helpers, output_lead_bytes=0)
