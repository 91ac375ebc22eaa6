"""Starts host firmware, by itself or under a tool."""

from __future__ import annotations

import os
import re
import shlex
import sys
import time

from microrig.errors import LinkError, UsageError
from microrig.transport.deadline import Deadline
from microrig.transport.pipe import ProcessTransport
from microrig.transport.process import find_program, last_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

    from microrig.protocol.handler import Options

# Each tool's flags, and the report that it leaves in the build folder.
_VALGRIND_TOOLS = {
    "valgrind": (["--leak-check=full", "--log-file=build/valgrind.log"], "valgrind.log"),
    "callgrind": (
        ["--tool=callgrind", "--callgrind-out-file=build/callgrind.out"],
        "callgrind.out",
    ),
}
_REPORT_SEC = 30.0
_LISTEN_SEC = 60.0


class _Firmware(ProcessTransport):
    local = True


def launch(firmware: Path, options: Options) -> ProcessTransport:
    launcher = options["launcher"]
    project_dir = firmware.parent.parent
    # A relative name keeps the project's path away from the shell that gdbserver starts.
    command = [f"./{firmware.relative_to(project_dir)}"]
    show = (lambda output: os.write(2, output)) if options["verbose"] else None
    if launcher == "none":
        return _Firmware(command, cwd=project_dir, on_output=show)
    if launcher == "gdbserver":
        transport = _Firmware([*_gdbserver(options), *command], cwd=project_dir, on_output=show)
        _announce_gdbserver(transport, firmware)
        return transport
    flags, report = _VALGRIND_TOOLS[launcher]
    valgrind = find_program("valgrind", "Install it with: apt install valgrind")
    (firmware.parent / report).unlink(missing_ok=True)
    print(describe_launcher(firmware.parent, launcher), file=sys.stderr)
    return _Firmware(
        [valgrind, *flags, *command],
        cwd=project_dir,
        name=f"The firmware (see {firmware.parent / report})",
        exit_sec=_REPORT_SEC,
        on_output=show,
    )


def describe_launcher(build_dir: Path, launcher: str) -> str:
    if launcher == "gdbserver":
        return "The firmware runs under gdbserver, so times include any stops."
    return (
        f"The firmware runs under {launcher}, so it is much slower. "
        f"The report is {build_dir / _VALGRIND_TOOLS[launcher][1]}"
    )


def _gdbserver(options: Options) -> list[str]:
    if not 0 <= options["gdb_port"] < 1 << 16:
        raise UsageError(f"The option 'gdb_port' cannot be {options['gdb_port']}. Give 0 to 65535.")
    gdbserver = find_program("gdbserver", "Install it with: apt install gdbserver")
    return [gdbserver, "--once", f"127.0.0.1:{options['gdb_port']}"]


def _announce_gdbserver(transport: ProcessTransport, firmware: Path) -> None:
    deadline = Deadline(_LISTEN_SEC)
    try:
        while not (listening := re.search(r"Listening on port (\d+)", transport.child.tail())):
            if deadline.expired or transport.child.wait(0) is not None:
                raise LinkError(f"gdbserver did not start.{last_output(transport.child)}")
            time.sleep(0.02)
    except BaseException:
        transport.close()
        raise
    command = ["gdb", "-ex", f"target remote 127.0.0.1:{listening[1]}", str(firmware)]
    print(f"The firmware waits for a debugger. Run: {shlex.join(command)}", file=sys.stderr)
