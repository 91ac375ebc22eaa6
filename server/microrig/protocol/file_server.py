"""microTVM's ProjectAPIServer, for programs and tests that bring their own files."""

from __future__ import annotations

from collections import deque

from microrig.protocol.dispatch import Dispatcher
from microrig.protocol.handler import PROTOCOL_VERSION
from microrig.protocol.messages import LineSplitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from microrig.protocol.handler import ProjectAPIHandler

_READ_BYTES = 1 << 16


class LineFiles:
    """Lines over two binary files, which may be raw, buffered, or have only `read` and `write`."""

    def __init__(self, read_file: BinaryIO, write_file: BinaryIO) -> None:
        self._read = getattr(read_file, "read1", read_file.read)
        self._write_file = write_file
        self._splitter = LineSplitter()
        self._lines: deque[bytes | None] = deque()

    def read_line(self) -> bytes | None:
        """None stands for a line over the limit. Raises EOFError at the end."""
        while not self._lines:
            data = self._read(_READ_BYTES)
            self._lines.extend(self._splitter.feed(data or b"\n"))
            if not data and self._lines and self._lines[-1] == b"":
                self._lines.clear()
                raise EOFError
        return self._lines.popleft()

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._write_file.write(data) or len(data) :]
        if hasattr(self._write_file, "flush"):
            self._write_file.flush()


class ProjectAPIServer:
    """Unlike microTVM's, it answers a malformed request and carries on."""

    _PROTOCOL_VERSION = PROTOCOL_VERSION

    def __init__(
        self, read_file: BinaryIO, write_file: BinaryIO, handler: ProjectAPIHandler
    ) -> None:
        self._files = LineFiles(read_file, write_file)
        self._dispatcher = Dispatcher(handler)

    def serve_forever(self) -> None:
        """Serves to the end of the input, and closes a transport that is still open."""
        try:
            while self.serve_one_request():
                pass
        finally:
            self._dispatcher.close()

    def serve_one_request(self) -> bool:
        """False at the end of the input."""
        try:
            line = self._files.read_line()
        except EOFError:
            return False
        self._files.write(self._dispatcher.answer(line))
        return True
