"""Collects what a model cannot do here, so that it is refused once, with the whole list."""

from __future__ import annotations

from microrig.errors import CompileError

_PLACES_SHOWN = 3


def reason_of(error: Exception) -> str:
    """TVM and ONNX append whole functions to their messages. The first line is the cause."""
    lines = str(error).strip().splitlines()
    return lines[0][:240].rstrip(". ") if lines else type(error).__name__


class Faults:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[str]] = {}

    def add(self, operator: str, place: str, reason: str) -> None:
        self._places.setdefault((operator, reason), []).append(place)

    def refuse_if_any(self, model: str) -> None:
        if not self._places:
            return
        lines = [f"{model} has operators that microrig cannot compile:"]
        for (operator, reason), places in self._places.items():
            shown = ", ".join(repr(place) for place in places[:_PLACES_SHOWN])
            if len(places) > _PLACES_SHOWN:
                shown += f" and {len(places) - _PLACES_SHOWN} more"
            lines.append(f"  {operator} at {shown}: {reason}")
        lines.append("Export the model without them, or cut it before them.")
        raise CompileError("\n".join(lines))
