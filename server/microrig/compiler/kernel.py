"""One operator as C, whether TVM generated it or it is built on our micro-kernels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass
class Kernel:
    """Defines `static void NAME(inputs..., outputs..., void* scratch)`.

    The parameters are typed pointers to the operator's inputs that are not constants, then to its
    outputs. Tensors and scratch are aligned to four bytes, or to their element if that is larger.
    """

    source: str
    #: Emitted before the source as `static const` arrays with these names, which start with NAME.
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    #: C that kernels share. Each key's text is emitted once, in order of first use.
    helpers: dict[str, str] = field(default_factory=dict)
    scratch_bytes: int = 0
    #: Lets the first output overlap the first computed input when nothing reads that input later.
    #: The output must then start at least this many bytes below it; 0 allows the same address.
    output_lead_bytes: int | None = None
    #: Asks for more than the usual alignment of its tensors, scratch and constants.
    alignment: int = 4
    #: It returns an int32_t instead. Anything but 0 ends the inference and goes to the caller.
    returns_status: bool = False
