"""`Tensor.source` for ONNX: a value's name, and how the tensor that holds it differs from it."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PATTERN = re.compile(r"(.*?)(?: with axes (\d+(?:,\d+)*))?( as int8)?", re.DOTALL)


@dataclass(frozen=True)
class Source:
    name: str
    order: Sequence[int] = ()
    #: The value is uint8, and the tensor holds it less 128.
    as_int8: bool = False

    @classmethod
    def parse(cls, text: str, names: Container[str]) -> Source:
        match = _PATTERN.fullmatch(text)
        if text in names or match is None:
            return cls(text)
        name, axes, as_int8 = match.groups()
        return cls(name, tuple(map(int, axes.split(","))) if axes else (), bool(as_int8))

    def __str__(self) -> str:
        moved = list(self.order) != sorted(self.order)
        axes = f" with axes {','.join(map(str, self.order))}" if moved else ""
        return self.name + axes + (" as int8" if self.as_int8 else "")

    def as_held(self, value: NDArray[Any]) -> NDArray[Any]:
        value = value.transpose(self.order) if self.order else value
        return (value.astype(np.int16) - 128).astype(np.int8) if self.as_int8 else value

    def as_defined(self, held: NDArray[Any]) -> NDArray[Any]:
        value = held.transpose(np.argsort(self.order)) if self.order else held
        value = (value.astype(np.int16) + 128).astype(np.uint8) if self.as_int8 else value
        return np.asarray(value, order="C")
