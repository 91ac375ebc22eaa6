"""Names the function of a fault, from the addresses that src/fault.c sends."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from microrig.errors import MicrorigError
from microrig.transport.process import find_program, run_program

_REGISTERS = re.compile(r"( (address|sp|pc|lr)=0x[0-9a-f]+)+(?: calls=(?P<calls>[0-9a-f:,]+))?")
_FRAME = re.compile(r"FDE cie=\w+ pc=(\w+)\.\.\w+\n((?:  .*\n)*)")


class Image:
    """An ELF file, read through the toolchain's own binutils."""

    def __init__(self, path: Path, toolchain: str, stack_limit: int) -> None:
        self.stack_limit = stack_limit
        self._path = path
        self._toolchain = toolchain

    def locate(self, address: int) -> list[tuple[str, str]]:
        """Each function at the address with its file and line: inlined ones first."""
        lines = self._run("addr2line", "-f", "-i", hex(address & ~1), "-e").splitlines()
        return [
            (function, re.sub(r"^(\./)+| \(discriminator.*", "", place))
            for function, place in zip(lines[::2], lines[1::2], strict=False)
            if function != "??"
        ]

    def frame_sizes(self) -> dict[int, int]:
        """The bytes of stack that each function takes, by its address."""
        return {
            int(start, 16): max(
                map(int, re.findall(r"def_cfa(?:_offset:|: .* ofs) (\d+)", rules)), default=0
            )
            for start, rules in _FRAME.findall(self._run("objdump", "--dwarf=frames"))
        }

    def thumb_calls(self) -> dict[int, int | None]:
        """Where each call goes, by its return address. None is a call through a pointer."""
        listing = self._run("objdump", "-d", "--no-show-raw-insn")
        calls: dict[int, int | None] = {}
        for at, target in re.findall(r"^ *(\w+):\tbl\w?\w?\t([0-9a-f]+) <", listing, re.M):
            calls[int(at, 16) + 4] = int(target, 16)
        for at in re.findall(r"^ *(\w+):\tblx", listing, re.M):
            calls[int(at, 16) + 2] = None
        return calls

    def _run(self, tool: str, *arguments: str) -> str:
        program = find_program(self._toolchain + tool, "It comes with the compiler's binutils.")
        return run_program([program, *arguments, self._path], timeout_sec=30)[1]


def explain_fault(text: str, image: Image) -> str:
    """Adds the function to a fault's text. Any other text comes back as it is."""
    found = _REGISTERS.search(text)
    if found is None or "fault: " not in text:
        return text
    values = {key: int(value, 16) for key, value in re.findall(r"(\w+)=(0x\w+)", found[0])}
    pairs = re.findall(r"(\w+):(\w+)", found["calls"] or "")
    calls = [(int(offset, 16), int(address, 16) & ~1) for offset, address in pairs]
    try:
        place = _place(image, values) if "pc" in values else _overflow_place(image, values, calls)
    except MicrorigError as error:
        return f"{text}\nThe function cannot be named: {error}"
    registers = found[0].partition(" calls=")[0].strip()
    explained = f"{text[: found.start()]} {place} [{registers}]{text[found.end() :]}"
    if "stack overflow" in text:
        return f"{explained.rstrip('.')}. Build with a larger -O stack_bytes=BYTES."
    return explained


def _name(places: Sequence[tuple[str, str]]) -> str:
    names = [name if "?" in place else f"{name} ({place})" for name, place in places]
    return ", inlined in ".join(names)


def _place(image: Image, values: dict[str, int]) -> str:
    functions = image.locate(values["pc"])
    place = f"in {_name(functions)}" if functions else "outside the firmware's code"
    # The link register may be left over from a finished call, and on Arm it may hold any data.
    link, calls = values.get("lr", 0) & ~1, image.thumb_calls()
    callers = image.locate(link - 2) if link and (link in calls or not calls) else []
    if callers and (not functions or callers[-1][0] != functions[-1][0]):
        place += f", called from {_name(callers)}"
    return place


def _overflow_place(image: Image, values: dict[str, int], calls: list[tuple[int, int]]) -> str:
    """The innermost frame starts at sp, and ends with a return address from a call to its owner.

    That tells its slot from the stale return addresses which the frame's unwritten part holds.
    """
    sizes = image.frame_sizes()
    targets = image.thumb_calls()
    real_calls = [(offset, address) for offset, address in calls if address in targets]
    for offset, address in real_calls:
        # The core may have moved sp by one word, to align the registers that it tried to save.
        fitting = [start for start, size in sizes.items() if offset - size in (-4, 0)]
        target = targets[address]
        owners = fitting if target is None else [start for start in fitting if start == target]
        if len(owners) == 1 and (functions := image.locate(owners[0])):
            pushing = values.get("address", values["sp"]) < values["sp"]
            return f"in {'a call from ' if pushing else ''}{_name(functions[-1:])}"
    # A leaf saves no return address, but its frame may be the only one that reaches this far.
    large = [start for start, size in sizes.items() if size >= image.stack_limit - values["sp"]]
    if len(large) == 1 and (functions := image.locate(large[0])):
        return f"in {_name(functions[-1:])}"
    if real_calls and (functions := image.locate(real_calls[0][1] - 2)):
        return f"probably in a call from {_name(functions)}"
    return "in an unknown function"
