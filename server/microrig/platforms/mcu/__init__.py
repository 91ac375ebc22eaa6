"""Bare-metal microcontrollers, real or emulated, behind a serial port."""

from __future__ import annotations

from microrig.platforms.boards import Board, Platform
from microrig.platforms.mcu.handler import McuHandler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path


def _board(path: Path, option: str) -> Board:
    from microrig.platforms.mcu.board_file import read_board_file

    file = read_board_file(path)
    return Board(file.name, "mcu", file.description, "c", file.cpu.kernels, {"board": option})


def built_in_board_files() -> list[Path]:
    return sorted((PLATFORM.template_dir / "boards").glob("*.toml"))


def _built_in_boards() -> list[Board]:
    return [_board(path, path.stem) for path in built_in_board_files()]


PLATFORM = Platform(McuHandler, _built_in_boards, load_board=lambda path: _board(path, str(path)))
