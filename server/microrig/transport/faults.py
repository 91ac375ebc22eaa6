"""A bad cable on demand: a transport that flips, drops and repeats bytes, and a pty to put it on.

damaged = FaultyTransport(transport, rate=1e-4, seed=7)
with PtyRelay(damaged) as relay:
    ...  # anything that opens the serial port relay.path
"""

from __future__ import annotations

import os
import random
import threading
import tty
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from microrig.errors import LinkError, UsageError
from microrig.protocol.errors import IoTimeoutError
from microrig.transport.deadline import Deadline
from microrig.transport.pipe import PipeTransport

if TYPE_CHECKING:
    from microrig.transport.base import Transport

__all__ = ["FaultyTransport", "PtyRelay"]

KINDS = ("flip", "drop", "repeat")
_STOP_CHECK_SEC = 0.05
_RELAY_BYTES = 256
# Like a UART, the relay loses what the far end leaves unread for this long.
_OVERRUN_SEC = 2.0


class _Damage:
    """One direction. Which bytes are hit depends on the seed, not on how they are chunked."""

    def __init__(self, rate: float, seed: str, kinds: Sequence[str]) -> None:
        self.counts: Counter[str] = Counter()
        self._rate = rate
        self._kinds = kinds
        self._random = random.Random(seed)

    def apply(self, data: bytes) -> bytes:
        damaged = bytearray()
        for byte in data:
            if self._random.random() >= self._rate:
                damaged.append(byte)
                continue
            kind = self._random.choice(self._kinds)
            self.counts[kind] += 1
            if kind == "flip":
                damaged.append(byte ^ (1 << self._random.randrange(8)))
            elif kind == "repeat":
                damaged += bytes((byte, byte))
        return bytes(damaged)


class FaultyTransport:
    """Damages each byte of another transport with probability `rate`, in both directions.

    `read_faults` and `write_faults` count what was done, by kind.
    """

    lossy = True

    def __init__(
        self, inner: Transport, rate: float, *, seed: int = 0, kinds: Sequence[str] = KINDS
    ) -> None:
        if not 0 <= rate <= 1:
            raise UsageError(f"A fault rate is a probability from 0 to 1, not {rate}.")
        if not kinds or not set(kinds) <= set(KINDS):
            raise UsageError(f"The kinds of fault are {', '.join(KINDS)}, not {list(kinds)}.")
        self._inner = inner
        self._reads = _Damage(rate, f"read {seed}", kinds)
        self._writes = _Damage(rate, f"write {seed}", kinds)
        self._unread = b""
        self.read_faults = self._reads.counts
        self.write_faults = self._writes.counts

    def read(self, n: int, timeout_sec: float | None) -> bytes:
        deadline = Deadline(timeout_sec)
        while not self._unread:
            self._unread = self._reads.apply(self._inner.read(n, deadline.remaining()))
            if not self._unread and deadline.expired:
                raise IoTimeoutError("Every byte that arrived in time was dropped on purpose.")
        data, self._unread = self._unread[:n], self._unread[n:]
        return data

    def write(self, data: bytes, timeout_sec: float | None) -> None:
        self._inner.write(self._writes.apply(data), timeout_sec)

    def close(self) -> None:
        self._inner.close()


class PtyRelay:
    """Offers a transport as the serial port `path`, which may be opened again and again.

    Closing the relay pulls the cable, and so does the end of the transport. The transport stays
    the caller's to close.
    """

    def __init__(self, transport: Transport) -> None:
        # Holding the port's end open keeps the pty alive between its users.
        self._master, self._port = os.openpty()
        tty.setraw(self._port)
        self.path = os.ttyname(self._port)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._relay, args=(transport,), daemon=True)
        self._thread.start()

    def __enter__(self) -> PtyRelay:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _relay(self, transport: Transport) -> None:
        cable = PipeTransport(self._master, self._master)
        upload = threading.Thread(target=self._pump, args=(cable, transport), daemon=True)
        upload.start()
        self._pump(transport, cable)
        upload.join()
        cable.close()
        os.close(self._port)

    def _pump(self, source: Transport, sink: Transport) -> None:
        try:
            while not self._stopping.is_set():
                try:
                    data = source.read(_RELAY_BYTES, _STOP_CHECK_SEC)
                    sink.write(data, _OVERRUN_SEC)
                except IoTimeoutError:
                    continue
        except LinkError:
            pass
        finally:
            self._stopping.set()
