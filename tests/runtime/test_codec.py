import base64
import binascii
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from microrig import _codec
from microrig.device.messages import (
    Kind,
    Message,
    MessageDecoder,
    Offer,
    encode_message,
    encode_start,
)
from microrig.device.packets import (
    BadReplyError,
    DataType,
    Handle,
    Place,
    Tensor,
    decode_values,
    encode_values,
)
from tests.runtime import reference, rig
from tests.support import needs

awkward_bytes = st.lists(st.sampled_from(b"\xff\xfe\xfd\x00\x01"), max_size=300).map(bytes)
payloads = awkward_bytes | st.binary(max_size=300)


@given(st.binary())
def test_base85_matches_the_standard_library(data):
    text = base64.b85encode(data)
    assert _codec.b85encode(memoryview(data)) == text.decode()
    assert _codec.b85decode(text) == _codec.b85decode(text.decode()) == data


@given(st.text('0Az|}~ "é', max_size=12))
def test_base85_refuses_what_the_standard_library_refuses(text):
    try:
        expected = base64.b85decode(text)
    except ValueError:
        with pytest.raises(ValueError, match="not Base85"):
            _codec.b85decode(text)
    else:
        assert _codec.b85decode(text) == expected


def test_base85_under_sanitizers(tmp_path):
    codec = needs.REPO / "native/codec"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", *rig.SANITIZERS, f"-I{codec}"]
    sources = [codec / "base85.cpp", rig.HERE / "base85_check.cpp"]
    subprocess.run([needs.program("g++"), *flags, *sources, "-o", tmp_path / "check"], check=True)
    assert subprocess.run([tmp_path / "check"]).returncode == 0


@given(st.binary(), st.integers(0, 0xFFFF))
def test_crc_matches_the_standard_library(data, start):
    assert _codec.crc16(data, start) == binascii.crc_hqx(data, start)


@given(st.lists(payloads, max_size=4), st.integers(1, 40))
def test_frames_survive_any_chunking(sent, step):
    assert [_codec.encode_frame(payload) for payload in sent] == list(map(reference.frame, sent))
    stream = b"".join(map(reference.frame, sent))
    decoder = _codec.FrameDecoder(300)
    pieces = (stream[at : at + step] for at in range(0, len(stream), step))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == sent


@given(awkward_bytes, payloads)
def test_an_idle_byte_and_a_frame_get_through_any_noise(noise, payload):
    frames = _codec.FrameDecoder(300).feed(noise + b"\xfe" + reference.frame(payload))
    assert frames[-1] == payload


@given(payloads)
def test_missing_never_asks_past_the_frame(payload):
    stream, decoder = reference.frame(payload), _codec.FrameDecoder(300)
    while stream:
        size = decoder.missing
        assert 0 < size <= len(stream)
        frames, stream = decoder.feed(stream[:size]), stream[size:]
    assert frames == [payload]


@given(payloads, st.data())
def test_a_flipped_bit_is_never_accepted(payload, data):
    frame = bytearray(reference.frame(payload))
    frame[data.draw(st.integers(0, len(frame) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert set(_codec.FrameDecoder(300).feed(frame)) <= {None}


def test_an_escaped_idle_byte_is_ignored_inside_a_frame():
    frame = reference.frame(b"abcd")
    assert _codec.FrameDecoder(9).feed(frame[:8] + b"\xff\xfe" + frame[8:]) == [b"abcd"]


def test_a_frame_past_the_limit_is_dropped():
    stream = reference.frame(b"12345") + reference.frame(b"1234")
    assert _codec.FrameDecoder(4).feed(stream) == [None, b"1234"]


def test_crc32_catches_what_the_frames_own_crc_lets_through():
    good = encode_message(0x0102, Kind.ANSWER, b"body")
    forged = reference.frame(reference.payloads(good)[0].replace(b"body", b"bodz"))
    assert MessageDecoder().feed(good + forged) == [Message(0x0102, Kind.ANSWER, b"body"), None]


words = st.integers(0, 2**64 - 1)
integers = st.integers(-(2**63), 2**63 - 1)
dtypes = st.builds(DataType, st.integers(0, 4), st.integers(0, 255), st.integers(0, 65535))
values = st.one_of(
    st.none(),
    integers,
    st.floats(allow_nan=False),
    st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    st.binary(),
    dtypes,
    st.builds(Place, st.integers(0, 99), st.integers(0, 99)),
    st.builds(Handle, st.sampled_from([3, 9, 10]), words),
    st.builds(Tensor, words, st.lists(integers, max_size=5).map(tuple), dtypes, words),
)


@given(st.lists(values, max_size=6))
def test_values_round_trip(sent):
    assert decode_values(encode_values(sent)) == sent


@given(st.lists(values, max_size=6), st.data())
def test_truncated_values_are_refused(sent, data):
    body = encode_values(sent)
    with pytest.raises(BadReplyError):
        decode_values(body[: data.draw(st.integers(0, len(body) - 1))])


@pytest.mark.parametrize("offer", [Offer.NONE, Offer.RELIABLE, Offer.RAW])
def test_a_start_is_never_longer_than_tvms(offer):
    """microTVM's firmware would take any extra bytes for the beginning of the next message."""
    assert reference.payloads(encode_start(7, offer)) == [bytes([7, offer, 0, 1])]
