"""The process that Relay-era TVM's RPC client takes for its server.

TVM frees a remote object while it holds the GIL, and waits for the answer. No thread of its own
process can give one then. So this process answers those requests at once, and passes them on with
the next other request. It runs as a plain script, on the standard library alone.

Arguments: a socket to the thread that talks to the device, then TVM's two pipes.
"""

from __future__ import annotations

import posix  # Every session waits for this script, and `os` is slow to import.
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

SHUTDOWN, INIT, RETURN, EXCEPTION, FREE_HANDLE, FREE_DATA = 1, 2, 4, 5, 10, 14
FREES = (FREE_HANDLE, FREE_DATA)
_NULL_TYPE, _STRING_TYPE = 4, 11


def read_packet(stream: BinaryIO) -> bytes | None:
    """A packet with its length, or None at the end of the stream."""
    length = stream.read(8)
    rest = stream.read(int.from_bytes(length, "little"))
    return length + rest if len(rest) >= 4 else None


def code_of(packet: bytes) -> int:
    return int.from_bytes(packet[8:12], "little")


def exception_packet(text: str) -> bytes:
    message = text.encode(errors="replace")
    return _packet(struct.pack("<iiiQ", EXCEPTION, 1, _STRING_TYPE, len(message)) + message)


def send(stream: BinaryIO, data: bytes) -> None:
    stream.write(data)
    stream.flush()


def _packet(body: bytes) -> bytes:
    return struct.pack("<Q", len(body)) + body


def _relay(
    from_tvm: BinaryIO, to_tvm: BinaryIO, from_device: BinaryIO, to_device: BinaryIO
) -> None:
    done = _packet(struct.pack("<iii", RETURN, 1, _NULL_TYPE))
    waiting: list[bytes] = []
    while (packet := read_packet(from_tvm)) and code_of(packet) != SHUTDOWN:
        if code_of(packet) in FREES:
            waiting.append(packet)
        if code_of(packet) in (INIT, *FREES):
            send(to_tvm, done)
            continue
        send(to_device, b"".join([*waiting, packet]))
        waiting.clear()
        reply = read_packet(from_device)
        if reply is None:
            return
        send(to_tvm, reply)


def main(device_fd: int, read_fd: int, write_fd: int) -> None:
    posix.setsid()  # Out of the terminal's reach: TVM decides what Ctrl-C means.
    with (
        open(read_fd, "rb") as from_tvm,
        open(write_fd, "wb") as to_tvm,
        open(device_fd, "rb") as from_device,
        open(device_fd, "wb", closefd=False) as to_device,
    ):
        send(to_device, struct.pack("<Q", posix.getpid()))
        _relay(from_tvm, to_tvm, from_device, to_device)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
