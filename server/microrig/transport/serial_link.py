"""A serial port, local or behind a pyserial URL, as a transport."""

from __future__ import annotations

import errno
import os
import re
import select
import time
from dataclasses import dataclass
from typing import Any

import serial

from microrig.errors import LinkError, UsageError
from microrig.protocol.errors import IoTimeoutError, TransportClosedError
from microrig.transport.deadline import Deadline
from microrig.transport.serial_ports import (
    PortChoice,
    PortNotFoundError,
    check_free,
    find_port,
    held_error,
)

_RETRY_SEC = 0.1
# No wait is longer, so that another thread's close() is noticed.
_SLICE_SEC = 0.05
_RESET_PULSE_SEC = 0.1
_URL_WRITE_BYTES = 256
_REMEMBERED_BYTES = 48


class PortNotReadyError(LinkError):
    """The port is there but cannot be opened yet, as when udev has still to set its owner."""


@dataclass(frozen=True)
class LineSettings:
    baud: int = 115200
    rtscts: bool = False
    dtr: bool = True
    rts: bool = True


def open_serial(choice: PortChoice, line: LineSettings, wait_sec: float = 0) -> SerialTransport:
    """Opens the port exclusively. It has `wait_sec` to appear, perhaps under a new name."""
    deadline = Deadline(wait_sec)
    while True:
        try:
            path = find_port(choice).path
            if wait_sec:
                check_free(path)
            return SerialTransport(path, line)
        except (PortNotFoundError, PortNotReadyError) as error:
            if deadline.expired:
                waited = f"After {wait_sec:g} s: " if wait_sec else ""
                raise type(error)(f"{waited}{error}") from None
        time.sleep(deadline.remaining(_RETRY_SEC) or 0)


class SerialTransport:
    """pyserial opens and configures the port. Waiting is done here, because changing pyserial's
    timeouts configures the port again, which can drop bytes.
    """

    lossy = True

    def __init__(self, name: str, line: LineSettings) -> None:
        self.name = name
        self._last_bytes = b""
        self._closed = False
        self._port = _open(name, line)
        direct = "://" not in name or name.lower().startswith("socket://")
        self._fd: int | None = self._port.fileno() if direct else None

    def read(self, n: int, timeout_sec: float | None) -> bytes:
        deadline = Deadline(timeout_sec)
        while True:
            try:
                data = self._read_some(n, self._next_wait(deadline))
            except (OSError, ValueError) as error:
                raise self._hang_up(error) from None
            if data:
                self._last_bytes = (self._last_bytes + data)[-_REMEMBERED_BYTES:]
                return data
            if deadline.expired:
                raise IoTimeoutError(f"Nothing arrived from {self.name} in {timeout_sec:g} s.")

    def write(self, data: bytes, timeout_sec: float | None) -> None:
        deadline = Deadline(timeout_sec)
        rest = memoryview(data)
        while rest:
            try:
                written = self._write_some(rest, self._next_wait(deadline))
            except (OSError, ValueError) as error:
                raise self._hang_up(error) from None
            rest = rest[written:]
            if rest and deadline.expired and (timeout_sec or not written):
                raise IoTimeoutError(
                    f"{self.name} took only {len(data) - len(rest)} of {len(data)} bytes in "
                    f"{timeout_sec:g} s. The board is not reading, or flow control holds the line."
                )

    def pulse(self, line: str) -> None:
        """Inverts "dtr" or "rts" for a moment, which resets a board that is wired for it."""
        level = getattr(self._port, line)
        try:
            setattr(self._port, line, not level)
            time.sleep(_RESET_PULSE_SEC)
            setattr(self._port, line, level)
        except (OSError, ValueError) as error:
            raise LinkError(f"{self.name} cannot drive {line.upper()}: {error}.") from None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            _discard_output(self._port)
            self._port.close()

    def _next_wait(self, deadline: Deadline) -> float:
        if self._closed:
            raise TransportClosedError(f"The serial port {self.name} has been closed.")
        return deadline.remaining(_SLICE_SEC) or 0

    def _read_some(self, n: int, wait_sec: float) -> bytes:
        if self._fd is None:
            ready = min(n, self._port.in_waiting)
            return bytes(self._port.read(ready or 1)) if ready or wait_sec else b""
        # Not poll(), which macOS does not support on devices.
        if not select.select([self._fd], [], [], wait_sec)[0]:
            return b""
        try:
            data = os.read(self._fd, min(n, 65536))
        except BlockingIOError:
            return b""
        if not data:
            raise OSError("end of file")
        return data

    def _write_some(self, data: memoryview, wait_sec: float) -> int:
        # pyserial's rfc2217:// has no write timeout, so wait on its socket.
        channel = getattr(self._port, "_socket", None) if self._fd is None else self._fd
        if channel is not None and not select.select([], [channel], [], wait_sec)[1]:
            return 0
        if self._fd is None:
            return int(self._port.write(bytes(data[:_URL_WRITE_BYTES])))
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0

    def _hang_up(self, cause: Exception) -> TransportClosedError:
        seen = f" Its last bytes were {self._last_bytes!r}." if self._last_bytes else ""
        return TransportClosedError(
            f"The serial port {self.name} closed ({getattr(cause, 'strerror', None) or cause}): "
            f"the board was unplugged, or the far end hung up.{seen}"
        )


def _open(name: str, line: LineSettings) -> Any:
    if re.match(r"(?i)(socket|rfc2217)://(?![^/?]*:\d+([/?]|$))", name):
        raise UsageError(f"The serial port {name} needs a HOST:PORT, as in socket://lab:4002.")
    try:
        port = serial.serial_for_url(
            name,
            baudrate=line.baud,
            rtscts=line.rtscts,
            timeout=_SLICE_SEC,
            exclusive=True,
            do_not_open=True,
        )
        port.dtr, port.rts = line.dtr, line.rts
        port.open()
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise UsageError(f"Cannot open the serial port {name}: {error}.") from None
    except OSError as error:
        raise _open_failure(name, error) from None
    return port


def _open_failure(name: str, error: OSError) -> LinkError:
    if "://" in name:
        hint = "Check that its server runs, and that nobody else is connected."
        if "'control'" in str(error):
            hint = "If the far port has no DTR and RTS, add ?ign_set_control to the URL."
        return LinkError(f"Cannot open the serial port {name}: {error}. {hint}")
    if error.errno in (errno.EAGAIN, errno.EBUSY):
        return held_error(name)
    if error.errno == errno.EACCES:
        return PortNotReadyError(
            f"You may not open the serial port {name}. Join the group that owns it, "
            "as in: sudo usermod -aG dialout $USER"
        )
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.EIO):
        return PortNotReadyError(f"The serial port {name} went away. Check the cable.")
    return LinkError(f"{name} cannot be used as a serial port: {error}")


def _discard_output(port: Any) -> None:
    """The kernel would otherwise hold close() for 30 s while flow control blocks the line."""
    import termios

    try:
        if type(port) is serial.Serial and port.rtscts and port.out_waiting:
            port.reset_output_buffer()
    except (OSError, termios.error):
        pass  # It has been unplugged.
