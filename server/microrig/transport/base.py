"""What every transport offers."""

from __future__ import annotations

from typing import Protocol


class Transport(Protocol):
    """A byte stream to a device. One thread may read while another writes.

    Reads and writes raise IoTimeoutError or TransportClosedError. A `timeout_sec` of None
    blocks, and 0 does not block.
    """

    def read(self, n: int, timeout_sec: float | None) -> bytes:
        """Returns 1 to `n` bytes, as soon as there are any."""

    def write(self, data: bytes, timeout_sec: float | None) -> None:
        """Writes all of `data`."""

    def close(self) -> None:
        """Closing twice is safe."""
