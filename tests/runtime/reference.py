"""Framing written straight from its description, on the standard library's CRC."""

import binascii
import struct


def frame(payload):
    sent = b"\xff\xfd" + _double(struct.pack("<I", len(payload)) + payload)
    return sent + _double(struct.pack("<H", binascii.crc_hqx(sent, 0xFFFF)))


def payloads(stream):
    """Splits a stream that holds only intact frames and idle bytes."""
    found = []
    while stream := stream.lstrip(b"\xfe"):
        plain = stream[2:].replace(b"\xff\xff", b"\xff")
        found.append(plain[4 : 4 + struct.unpack_from("<I", plain)[0]])
        assert stream.startswith(frame(found[-1]))
        stream = stream[len(frame(found[-1])) :]
    return found


def _double(data):
    return data.replace(b"\xff", b"\xff\xff")
