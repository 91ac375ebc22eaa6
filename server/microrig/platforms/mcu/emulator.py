"""A board in QEMU, with its UART on a pty that is opened like any other serial port."""

from __future__ import annotations

import os
import re
import select
from collections.abc import Sequence
from pathlib import Path

from microrig.errors import LinkError
from microrig.protocol.errors import TransportClosedError
from microrig.transport.deadline import Deadline
from microrig.transport.process import Child, describe_status, find_program, last_output
from microrig.transport.serial_link import LineSettings, SerialTransport

_BOOT_SEC = 30.0


def find_emulator(command: Sequence[str]) -> list[str]:
    hint = (
        "Install QEMU with: sudo apt install qemu-system-arm qemu-system-misc "
        "(on macOS: brew install qemu)"
    )
    return [find_program(command[0], hint), *command[1:]]


def console_arguments(pty_master: int) -> list[str]:
    """Not `-serial pty`, which loses what the firmware sends before the port is opened."""
    return [
        *("-nodefaults", "-display", "none"),
        *("-add-fd", f"fd={pty_master},set=1"),
        *("-chardev", "pipe,id=console,path=/dev/fdset/1", "-serial", "chardev:console"),
    ]


class EmulatorTransport(SerialTransport):
    """Powers the board on. Closing powers it off."""

    def __init__(self, command: Sequence[str], image: Path, line: LineSettings) -> None:
        command = find_emulator(command)
        master, port = os.openpty()
        try:
            super().__init__(os.ttyname(port), line)
            try:
                self.child = Child(
                    [*command, *console_arguments(master), "-kernel", image.name],
                    cwd=image.parent,  # QEMU would split a path at its commas.
                    pass_fds=[master],
                )
            except BaseException:
                super().close()
                raise
        finally:
            os.close(master)
            os.close(port)

    def wait_for_boot(self, timeout_sec: float) -> None:
        """A UART may drop what arrives before it is set up, so let the firmware speak first."""
        assert self._fd is not None
        deadline = Deadline(max(timeout_sec, _BOOT_SEC))
        if not select.select([self._fd], [], [], deadline.remaining())[0]:
            raise LinkError(
                f"The firmware sent nothing in {deadline.seconds:g} s after the emulator started. "
                "Check the board's memory map and its UART. "
                f"The emulator still runs.{last_output(self.child)}"
            )

    def close(self) -> None:
        super().close()
        self.child.stop(grace_sec=0)

    def _hang_up(self, cause: Exception) -> TransportClosedError:
        status = self.child.wait(2)
        if status is None or self._closed:
            return super()._hang_up(cause)
        # QEMU buries this line under a dump of every register.
        if lockup := re.search("Lockup: .*", self.child.tail(200)):
            return TransportClosedError(
                f"The emulated core met a fault that it could not report ({lockup[0]}). "
                "Check memory.flash and memory.ram in the board file."
            )
        return TransportClosedError(
            f"The emulator {describe_status(status)}.{last_output(self.child)}"
        )
