"""A link, with what a session adds to it: deadlines, recent traffic, and errors that say where."""

from __future__ import annotations

import os
import select
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Protocol

from microrig.errors import DeviceError, LinkError, MicrorigError
from microrig.protocol.errors import IoTimeoutError, TransportClosedError
from microrig.protocol.handler import TransportTimeouts

FAULT_PREFIX = "fault:"

_READ_BYTES = 1 << 16
_REMEMBERED_BYTES = 64
_REMEMBERED_PIECES = 256
# poll() takes an int of milliseconds, so a longer wait is made of several.
_LONGEST_WAIT_SEC = 3600.0


class Link(Protocol):
    @property
    def timeouts(self) -> TransportTimeouts: ...
    @property
    def ours(self) -> bool: ...
    @property
    def local(self) -> bool: ...
    @property
    def lossy(self) -> bool: ...
    @property
    def descriptors(self) -> tuple[int, int] | None: ...
    def read(self, n: int, timeout_sec: float | None) -> bytes: ...
    def write(self, data: bytes, timeout_sec: float | None) -> None: ...
    def explain(self, text: str) -> str: ...
    def close(self) -> None: ...


class Line:
    """Times called `until` are on the monotonic clock, and may be infinite."""

    def __init__(self, link: Link, on_log: Callable[[str], object] | None) -> None:
        self.link = link
        #: Completes "while ...", in errors.
        self.phase = "starting a session"
        #: The device's last words, if it logs a fault.
        self.fault: str | None = None
        self._on_log = on_log
        self._traffic: deque[tuple[str, bytes]] = deque(maxlen=_REMEMBERED_PIECES)

    def read(self, until: float, size: int = _READ_BYTES) -> bytes:
        """Some bytes, or b"" once the time is up."""
        while True:
            try:
                data = self.link.read(size, _seconds_left(until))
            except IoTimeoutError:
                if monotonic() >= until:
                    return b""
            except TransportClosedError as error:
                raise self._closed(error) from error
            else:
                self._traffic.append(("received", data[-_REMEMBERED_BYTES:]))
                return data

    def read_into(self, buffer: memoryview, until: float) -> int:
        data = self.read(until, min(len(buffer), 1 << 20))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: bytes | memoryview, until: float) -> None:
        self._traffic.append(("sent", bytes(data[-_REMEMBERED_BYTES:])))
        seconds = None if until == float("inf") else max(0.0, until - monotonic())
        try:
            self.link.write(bytes(data), seconds)
        except IoTimeoutError as error:
            raise self.stalled("it stopped taking bytes") from error
        except TransportClosedError as error:
            raise self._closed(error) from error

    def log(self, body: bytes) -> None:
        text = body.decode(errors="replace").rstrip("\r\n")
        self.fault = text if text.startswith(FAULT_PREFIX) else None
        if self._on_log:
            self._on_log(text)

    def recent_traffic(self) -> str:
        """The last few turns of the conversation, each with its last bytes."""
        turns: list[tuple[str, bytes]] = []
        for direction, data in self._traffic:
            earlier = turns.pop()[1] if turns and turns[-1][0] == direction else b""
            turns.append((direction, (earlier + data)[-_REMEMBERED_BYTES:]))
        return "\n".join(f"{direction:>8}: {data.hex(' ')}" for direction, data in turns[-16:])

    def stalled(self, symptom: str) -> MicrorigError:
        received = b"".join(data for direction, data in self._traffic if direction == "received")
        tail = received[-32:]
        text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in tail)
        seen = (
            f"Last bytes received: {tail.hex(' ')} |{text}|." if tail else "Nothing was received."
        )
        return self._fault_error() or IoTimeoutError(
            f"The device stalled while {self.phase}: {symptom}. {seen} Check that the firmware "
            "is running and the baud rate is right, or allow a longer timeout."
        )

    def terminated(self, reason: bytes = b"") -> MicrorigError:
        if reason:
            self.fault = reason.decode(errors="replace")
        return self._fault_error() or LinkError(
            f"The device was reset, or ended the session, while {self.phase}. "
            "Connect again; if it recurs, check the board's power, watchdog and cable."
        )

    def _closed(self, error: TransportClosedError) -> MicrorigError:
        return self._fault_error() or TransportClosedError(
            f"The link was closed while {self.phase}. {error}"
        )

    def _fault_error(self) -> DeviceError | None:
        return None if self.fault is None else DeviceError(self.link.explain(self.fault))


class DescriptorLine(Line):
    """Uses the link's descriptors directly. Whatever goes wrong, the link is asked to say why."""

    def __init__(self, link: Link, on_log: Callable[[str], object] | None) -> None:
        super().__init__(link, on_log)
        assert link.descriptors is not None
        self._read_fd, self._write_fd = link.descriptors
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._read_fd, select.POLLIN)
        self._writable.register(self._write_fd, select.POLLOUT)

    def read(self, until: float, size: int = _READ_BYTES) -> bytes:
        if self._readable.poll(_seconds_left(until) * 1000):
            try:
                if data := os.read(self._read_fd, size):
                    self._traffic.append(("received", data[-_REMEMBERED_BYTES:]))
                    return data
            except OSError:
                pass
        return super().read(until, size)

    def read_into(self, buffer: memoryview, until: float) -> int:
        if self._readable.poll(_seconds_left(until) * 1000):
            with suppress(OSError):
                if size := os.readv(self._read_fd, [buffer]):
                    self._traffic.append(("received", bytes(buffer[:size][-_REMEMBERED_BYTES:])))
                    return size
        return super().read_into(buffer, until)

    def write(self, data: bytes | memoryview, until: float) -> None:
        self._traffic.append(("sent", bytes(data[-_REMEMBERED_BYTES:])))
        while data:
            try:
                sent = os.write(self._write_fd, data)
            except BlockingIOError:
                if not self._writable.poll(_seconds_left(until) * 1000) and monotonic() >= until:
                    raise self.stalled("it stopped taking bytes") from None
            except OSError:
                return super().write(data, until)
            else:
                data = memoryview(data)[sent:] if sent < len(data) else b""
        return None


def _seconds_left(until: float) -> float:
    left = until - monotonic()
    return 0.0 if left < 0 else _LONGEST_WAIT_SEC if left > _LONGEST_WAIT_SEC else left
