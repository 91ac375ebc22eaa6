"""The programs that flash and reset a board. A runner only plans commands; `execute` runs them."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from microrig.errors import FlashError, UsageError, suggestion
from microrig.platforms.mcu.board_file import Flash
from microrig.transport.deadline import Deadline
from microrig.transport.process import find_program, run_program

# Tools run in the project's folder, so the user's path never meets their own languages.
IMAGES = {"elf": "build/firmware.elf", "bin": "build/firmware.bin", "hex": "build/firmware.hex"}


@dataclass(frozen=True)
class Target:
    """The one board to act on."""

    settings: Flash
    toolchain: str
    origin: int
    probe_serial: str = ""
    port: str = ""


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    #: Some tools exit with 0 after a failure. These patterns must, and must not, be in the output.
    expected: Sequence[str] = ()
    forbidden: Sequence[str] = ()


class Runner:
    """To add a tool, subclass this and list it in RUNNER_CLASSES and options.RUNNERS."""

    install_hint = "Check the command in the board file or the option."

    def __init__(self, target: Target) -> None:
        self.target = target
        self.settings = target.settings

    def flash_steps(self) -> list[Step]:
        """Write the image, verify it if the tool can, and start it."""
        raise NotImplementedError

    def reset_steps(self) -> list[Step]:
        raise NotImplementedError

    def fill(self, word: str) -> str:
        values = {
            **IMAGES,
            "origin": f"{self.target.origin:#010x}",
            "probe_serial": self.target.probe_serial,
            "port": self.target.port,
        }
        return re.sub(r"(?<!\$)\{(\w+)\}", lambda name: _placeholder(name[1], values), word)


class GdbRunner(Runner):
    """Any debug stub that speaks gdb's remote protocol."""

    # gdb carries on after a command that it or the stub refuses, and then exits with 0.
    _REFUSALS = (
        "(?i)(unknown|undefined|invalid)( monitor)? command",
        "Target does not support this command",
        "Protocol error with Rcmd",
    )
    install_hint = "Install it with: sudo apt install gdb-multiarch (on macOS: brew install gdb)"

    def flash_steps(self) -> list[Step]:
        command = [*self._command("load", "compare-sections"), IMAGES["elf"]]
        expected = ("Transfer rate", r": matched\.", r"\bdetached\b")
        return [Step(command, expected, forbidden=("MIS-MATCHED", "Load failed", *self._REFUSALS))]

    def reset_steps(self) -> list[Step]:
        return [Step([*self._command(), IMAGES["elf"]], (r"\bdetached\b",), self._REFUSALS)]

    def _command(self, *work: str) -> list[str]:
        stub = self.fill(_needed(self.settings.gdb_target, "gdb", "gdb_target", option=True))
        script = [
            f"target extended-remote {stub}",
            *self.settings.gdb_setup,
            *work,
            *self.settings.gdb_reset,
            "detach",
        ]
        # A plain gdb knows only this machine's CPU, except Homebrew's.
        names = [f"{self.target.toolchain}gdb", "gdb-multiarch"]
        names += ["gdb"] if sys.platform == "darwin" else []
        program = next(filter(shutil.which, names), "gdb-multiarch")
        return [program, "-nx", "-batch", *_each("-ex", script)]


class OpenOcdRunner(Runner):
    install_hint = "Install it with: sudo apt install openocd (on macOS: brew install open-ocd)"

    def flash_steps(self) -> list[Step]:
        command = self._command(f"program {IMAGES['elf']} verify reset exit")
        return [Step(command, expected=("Verified OK",))]

    def reset_steps(self) -> list[Step]:
        return [Step(self._command("init", "reset run", "shutdown"))]

    def _command(self, *work: str) -> list[str]:
        if not self.settings.openocd_config:
            _needed("", "openocd", "openocd_config")
        first, *others = self.settings.openocd_config
        serial = re.sub(r"(\W)", r"\\\1", self.target.probe_serial)
        no_servers = [f"{server}_port disabled" for server in ("gdb", "tcl", "telnet")]
        # The probe is chosen before the other files are read, since one of them may connect.
        return [
            *("openocd", "-s", "board", *_each("-c", no_servers), "-f", first),
            *(("-c", f"adapter serial {serial}") if serial else ()),
            *_each("-f", others),
            *_each("-c", work),
        ]


class PyOcdRunner(Runner):
    install_hint = "Install it with: pip install pyocd"

    def flash_steps(self) -> list[Step]:
        checks = [f"compare {self.target.origin:#010x} {IMAGES['bin']}", "reset"]
        return [
            Step([*self._command("load"), "--no-reset", IMAGES["elf"]]),
            Step([*self._command("commander"), *_each("-c", checks)], (r"All \d+ bytes match",)),
        ]

    def reset_steps(self) -> list[Step]:
        return [Step(self._command("reset"))]

    def _command(self, action: str) -> list[str]:
        chip = _needed(self.settings.pyocd_target, "pyocd", "pyocd_target")
        serial = self.target.probe_serial
        # A J-Link's number is padded on USB but not in pyOCD, which matches any part of an id.
        if serial.isdecimal():
            serial = serial.lstrip("0") or serial
        probe = [f"--uid={serial}"] if serial else []
        return ["pyocd", action, "--no-wait", f"--target={chip}", *probe]


class CommandRunner(Runner):
    """The user's own command. No shell is involved."""

    def flash_steps(self) -> list[Step]:
        if not self.settings.command:
            raise UsageError(
                "The command runner needs flash.command in the board file, or -O flash_command=..."
            )
        return [Step([self.fill(word) for word in self.settings.command])]

    def reset_steps(self) -> list[Step]:
        return [Step([self.fill(word) for word in self.settings.reset_command])]


RUNNER_CLASSES: dict[str, type[Runner]] = {
    "gdb": GdbRunner,
    "openocd": OpenOcdRunner,
    "pyocd": PyOcdRunner,
    "command": CommandRunner,
}


def check_programs(steps: Sequence[Step], folder: Path, install_hint: str) -> list[str]:
    """The path of each step's program. One with a slash is relative to the project."""
    names = (step.command[0] for step in steps)
    return [find_program(str(folder / n) if "/" in n else n, install_hint) for n in names]


def execute(
    steps: Sequence[Step], folder: Path, install_hint: str, timeout_sec: float | None, verbose: bool
) -> None:
    deadline = Deadline(timeout_sec)
    for step, program in zip(steps, check_programs(steps, folder, install_hint), strict=True):
        if verbose:
            print(f"Running: {shlex.join(step.command)}", file=sys.stderr, flush=True)
        left = deadline.remaining()
        _, output = run_program(
            [program, *step.command[1:]],
            timeout_sec=None if left is None else round(left, 1),
            error=FlashError,
            cwd=folder,
            env={"LANGUAGE": "en", "DEBUGINFOD_URLS": None},
            on_output=_echo if verbose else None,
        )
        missing = not all(re.search(pattern, output) for pattern in step.expected)
        if missing or any(re.search(pattern, output) for pattern in step.forbidden):
            tail = "\n".join(output.rstrip().splitlines()[-20:])
            raise FlashError(
                f"`{shlex.join(step.command)}` did not confirm its work. Its last output:\n{tail}"
            )


def _echo(chunk: bytes) -> None:
    print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _each(flag: str, values: Sequence[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _needed(value: str, runner: str, key: str, option: bool = False) -> str:
    if not value:
        other = f", or -O {key}=..." if option else "."
        raise UsageError(f"The {runner} runner needs flash.{key} in the board file{other}")
    return value


def _placeholder(name: str, values: Mapping[str, str]) -> str:
    if name not in values:
        raise UsageError(
            f"There is no placeholder {{{name}}}.{suggestion(name, values)} "
            f"The placeholders are: {', '.join(values)}."
        )
    if not values[name]:
        raise UsageError(f"The command uses {{{name}}}, which is not known. Give -O {name}=...")
    return values[name]
