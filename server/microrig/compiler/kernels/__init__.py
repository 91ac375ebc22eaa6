"""Our own int8 micro-kernels, specialised at compile time for an operator, its shapes and a CPU."""

from __future__ import annotations

from microrig.compiler.graph import Operator
from microrig.compiler.kernel import Kernel


def special_kernel(operator: Operator, name: str, target: str) -> Kernel | None:
    """The operator as C on our micro-kernels, or None if it has to go through TVM."""
    return None
