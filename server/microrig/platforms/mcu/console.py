"""Turns all that a board sends into lines for a person: its logs, and text outside any frame."""

from __future__ import annotations

import re

from microrig._codec import FrameDecoder

_START = b"\xff\xfd"
_LENGTH_BYTES, _CRC_BYTES = 4, 2
_LONGEST = 4096
_TERMINATE, _LOG = b"\x02", b"\x03"


class Console:
    def __init__(self) -> None:
        self._text = bytearray()
        #: The frame under way: as sent, and without its escapes. None between frames.
        self._sent = bytearray()
        self._plain: bytearray | None = None
        self._escaped = False

    def feed(self, data: bytes) -> list[str]:
        lines = []
        for byte in data:
            lines += self._take(byte)
        return lines

    def flush(self) -> list[str]:
        """The unfinished line, if there is one."""
        text, self._text = bytes(self._text).rstrip(b"\r\n"), bytearray()
        return [_printable(text)] if text else []

    def _take(self, byte: int) -> list[str]:
        escaped, self._escaped = self._escaped, byte == 0xFF and not self._escaped
        self._sent.append(byte)
        if escaped and byte == _START[1]:
            self._sent, self._plain = bytearray(_START), bytearray()
            return self.flush()
        if self._plain is None:
            self._sent.clear()
        if self._escaped or (byte == 0xFE and (escaped or self._plain is None)):
            return []
        if self._plain is not None:
            self._plain.append(byte)
            return self._finish_frame(self._plain)
        self._text.append(byte)
        return self.flush() if byte == ord("\n") or len(self._text) >= _LONGEST else []

    def _finish_frame(self, plain: bytearray) -> list[str]:
        length = int.from_bytes(plain[:_LENGTH_BYTES], "little")
        if length <= _LONGEST and len(plain) < _LENGTH_BYTES + length + _CRC_BYTES:
            return []
        self._plain = None
        payload = next(iter(FrameDecoder(_LONGEST).feed(bytes(self._sent))), None)
        if payload is None:
            return ["[a damaged frame]"]
        kind, body = payload[2:3], payload[3:]
        if kind == _TERMINATE:
            # One with a body repeats the fault that has just been logged.
            return [] if body else ["[the runtime started]"]
        return [_printable(line) for line in body.splitlines()] if kind == _LOG else []


def _printable(text: bytes) -> str:
    """Line noise must not reach the terminal as control codes."""
    decoded = text.decode(errors="backslashreplace")
    return re.sub("[\0-\x08\n-\x1f\x7f-\x9f]", lambda code: f"\\x{ord(code[0]):02x}", decoded)
