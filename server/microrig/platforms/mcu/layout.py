"""Turns a board file into the files of a project, and a linker's complaint into sizes."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from microrig.platforms.mcu.board_file import BoardFile, Memory
from microrig.project.atomic import replacing
from microrig.project.marker import ARCHIVE_FILE

#: The project's copy of the board file and of the port.
_BOARD_DIR = "board"

_LARGEST_GUARD = 1 << 20
_VECTOR_REGION_BYTES = 2048


def install_board(board: BoardFile, project_dir: Path) -> None:
    folder = project_dir / _BOARD_DIR
    folder.mkdir()
    for source in board.port.sources:
        shutil.copy(source, folder / _safe_name(source))
    for index, include_dir in enumerate(board.port.include_dirs):
        for header in _headers(include_dir):
            copy = folder / f"include{index}" / header.relative_to(include_dir)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(header, copy)
    shutil.copyfile(board.path, project_dir / "board.toml")
    write_settings(board, project_dir)


def write_settings(board: BoardFile, project_dir: Path) -> None:
    """Leaves an unchanged file alone, so that make has nothing to redo."""
    # The memory map is not in src/, so boards that differ only in size share a runtime library.
    texts = {"src/board_config.h": _config_header(board), "memory.ld": _memory_script(board.memory)}
    for name, text in texts.items():
        path = project_dir / name
        if not path.exists() or path.read_bytes() != text.encode():
            with replacing(path) as file:
                file.write(text.encode())


def include_flags(project_dir: Path) -> list[str]:
    copies = (project_dir / _BOARD_DIR).glob("include*/")
    names = sorted((copy.name for copy in copies if copy.is_dir()), key=lambda n: (len(n), n))
    return [f"-I{_BOARD_DIR}", *(f"-I{_BOARD_DIR}/{name}" for name in names)]


def describe_overflow(log: str, board: BoardFile) -> str | None:
    """What to say instead of the linker, if the firmware was too large."""
    regions = {"FLASH": ("flash", board.memory.flash.size), "RAM": ("RAM", board.memory.ram.size)}
    excess = dict(re.findall(r"region .(FLASH|RAM). overflowed by (\d+) byte", log))
    needs = [
        f"{size + int(excess[region]):,} bytes of {label}, and the board has {size:,}"
        for region, (label, size) in regions.items()
        if region in excess
    ]
    if not needs:
        return None
    advice = "Choose a smaller model or a larger board"
    if "RAM" in excess:
        advice += ", or lower stack_bytes or workspace_size_bytes"
    listed = "; it needs ".join(needs)
    return f"The model does not fit {board.name}. The firmware needs {listed}. {advice}."


def _guard_bytes(memory: Memory) -> int:
    """The read-only stretch below RAM. Protection units need a power of two, aligned to itself."""
    origin = memory.ram.origin
    return min(origin & -origin, _LARGEST_GUARD) if memory.stack_guard else 0


def _headers(include_dir: Path) -> Iterator[Path]:
    """Generated projects often lie beside the board file. Their headers are not the port's."""
    for folder, subfolders, names in os.walk(include_dir):
        if ARCHIVE_FILE in names and Path(folder) != include_dir:
            subfolders.clear()
            continue
        paths = (Path(folder, name) for name in names if name.endswith(".h"))
        yield from filter(Path.is_file, paths)


def _safe_name(source: Path) -> str:
    """make cannot name a file that has spaces or signs. Headers must keep their names."""
    if source.suffix not in (".c", ".S", ".s"):
        return source.name
    stem = re.sub(r"[^\w.-]", lambda sign: f"_{ord(sign[0]):x}", source.stem, flags=re.ASCII)
    return stem + source.suffix.replace("s", "S")


def _config_header(board: BoardFile) -> str:
    defines: dict[str, int | str] = {
        "BOARD_CLOCK_HZ": board.cpu.clock_hz,
        "BOARD_BAUD": board.serial.baud,
        "BOARD_BUFFER_BYTES": board.serial.buffer_bytes,
        "BOARD_INTERRUPTS": board.cpu.interrupts,
        "BOARD_GUARD_BYTES": _guard_bytes(board.memory),
        **board.port.defines,
    }
    lines = (f"#define {name} {value}\n" for name, value in defines.items())
    return "/* Written by microrig from the board file. */\n" + "".join(lines)


def _memory_script(memory: Memory) -> str:
    regions = {
        "FLASH (rx)": (memory.flash.origin, memory.flash.size),
        "RAM (rw)": (memory.ram.origin, memory.ram.size),
    }
    alias = 'REGION_ALIAS("VECTORS", FLASH);\n'
    if memory.vectors is not None:
        regions["VECTORS (rx)"], alias = (memory.vectors, _VECTOR_REGION_BYTES), ""
    rows = "".join(
        f"  {name} : ORIGIN = {origin:#010x}, LENGTH = {size}\n"
        for name, (origin, size) in regions.items()
    )
    return f"/* Written by microrig from the board file. */\nMEMORY\n{{\n{rows}}}\n{alias}"
