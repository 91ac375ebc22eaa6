"""The metadata in which Vela and other tools tell tflite-micro where each tensor goes."""

from __future__ import annotations

PLAN_NAME = b"OfflineMemoryAllocation"
_STORED = len(PLAN_NAME).to_bytes(4, "little") + PLAN_NAME + b"\0"


def without_plan(data: bytes) -> bytes:
    """Gives the plan a name that nothing looks for, so that the rest of the file stays in place."""
    return data.replace(_STORED, _STORED.lower())
