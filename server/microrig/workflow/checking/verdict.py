"""The outcome of a comparison with a reference interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


@dataclass
class Check:
    reference: str
    passed: bool
    message: str
    #: The first layer that differs, where the board can show its layers.
    layer: str | None = None


def agreement(case_count: int, reference: str, condition: str = "") -> Check:
    counted = "The case agrees" if case_count == 1 else f"All {case_count} cases agree"
    return Check(reference, True, f"{counted} with {reference}{condition}.")
