_Bytes = bytes | bytearray | memoryview

def b85encode(data: _Bytes) -> str: ...
def b85decode(text: str | _Bytes) -> bytes: ...
def crc16(data: _Bytes, crc: int = 0xFFFF) -> int: ...
def encode_frame(payload: _Bytes) -> bytes: ...

class FrameDecoder:
    def __init__(self, limit: int) -> None: ...
    def feed(self, data: _Bytes) -> list[bytes | None]:
        """The payloads that `data` completes. None is a frame that is damaged or too long."""

    @property
    def missing(self) -> int:
        """The fewest bytes that could complete a frame."""

    @property
    def unexplained(self) -> int:
        """Bytes since the last intact frame."""
