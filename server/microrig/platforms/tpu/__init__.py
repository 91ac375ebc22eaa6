"""Cloud TPUs: libtpu builds ahead of time, and a Python worker serves the model."""

from __future__ import annotations

from microrig.platforms.boards import Board, Platform
from microrig.platforms.tpu.handler import BOARDS, TpuHandler


def _boards() -> list[Board]:
    return [
        Board(name, "tpu", f"One Cloud TPU {name[4:]} chip", "stablehlo", name, {"board": name})
        for name in BOARDS
    ]


PLATFORM = Platform(TpuHandler, _boards)
