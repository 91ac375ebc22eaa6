"""Joins any transport to a pair of pipes, so that a client can use it without JSON."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from microrig.protocol.errors import IoTimeoutError
from microrig.transport.base import Transport
from microrig.transport.deadline import Deadline
from microrig.transport.pipe import open_pipe, read_some, write_until

_CHUNK_BYTES = 1 << 16
_STOP_CHECK_SEC = 0.05
_STOP_SEC = 0.3


class Relay:
    """One thread for each direction. `far_ends` are the caller's, to read from and write to."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stopping = False
        #: The first reason for which either direction ended.
        self.failure: Exception | None = None
        far_read, near_write = open_pipe()
        near_read, far_write = open_pipe()
        os.set_blocking(near_write, False)
        self.far_ends = (far_read, far_write)
        self._threads = [
            threading.Thread(target=self._pump, args=job, daemon=True)
            for job in ((self._to_device, near_read), (self._to_client, near_write))
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """What the client has already written is still sent, if the transport takes it soon."""
        self._stopping = True
        deadline = Deadline(_STOP_SEC)
        for thread in self._threads:
            thread.join(deadline.remaining())

    def _pump(self, direction: Callable[[int], None], fd: int) -> None:
        try:
            direction(fd)
        except Exception as error:
            self.failure = self.failure or error
            self._stopping = True
        finally:
            os.close(fd)

    def _to_device(self, fd: int) -> None:
        while True:
            try:
                data = read_some(fd, _CHUNK_BYTES, _STOP_CHECK_SEC)
            except IoTimeoutError:
                if self._stopping:
                    return
            else:
                # The client keeps the deadline: a full pipe is how it sees a stalled device.
                self._transport.write(data, None)

    def _to_client(self, fd: int) -> None:
        data = b""
        while not self._stopping:
            with suppress(IoTimeoutError):
                data = data or self._transport.read(_CHUNK_BYTES, _STOP_CHECK_SEC)
            data = data[write_until(fd, data, Deadline(_STOP_CHECK_SEC)) :]
