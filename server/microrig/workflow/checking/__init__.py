"""Compares a device's answers with the reference interpreter's."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from microrig.device import Device
from microrig.workflow.checking.direct import check_directly
from microrig.workflow.checking.qdq import check_qdq
from microrig.workflow.checking.verdict import Arrays, Check

__all__ = ["Check", "check_outputs"]


def check_outputs(
    device: Device, model: Path, cases: Sequence[Arrays], outputs: Sequence[Arrays]
) -> Check:
    return check_qdq(device, model, cases, outputs) or check_directly(device, model, cases, outputs)
