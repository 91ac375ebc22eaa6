"""The weight decoder against Vela's encoder."""

import numpy as np
import pytest
from ethosu import mlw_codec
from hypothesis import given, settings
from hypothesis import strategies as st

from microrig import _ethosu
from microrig.ethosu import StreamError


def encode(weights):
    return bytes(mlw_codec.encode([int(weight) for weight in weights]))


def decode(stream, limit=10**6):
    return np.frombuffer(_ethosu.decode_weights(stream, limit), np.int16).tolist()


@st.composite
def weight_lists(draw):
    """Stretches with different statistics, so that the encoder changes its coding between them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weights = []
    for _ in range(draw(st.integers(1, 4))):
        count = draw(st.sampled_from([1, 7, 13, 200, 1500]))
        if draw(st.booleans()):
            values = rng.normal(0, draw(st.sampled_from([1, 3, 10, 40, 300])), count)
        else:
            values = rng.choice(rng.integers(-255, 256, draw(st.integers(1, 40))), count)
        kept = rng.random(count) < draw(st.sampled_from([0, 0.01, 0.1, 0.4, 1, 1]))
        weights += (values.clip(-255, 255) * kept).astype(int).tolist()
    return weights


@settings(max_examples=300)
@given(weight_lists())
def test_decodes_what_vela_encodes(weights):
    assert decode(encode(weights)) == weights


def test_more_weights_than_one_slice_holds():
    weights = np.random.default_rng(0).integers(-127, 128, 70_000).tolist()
    assert decode(encode(weights)) == weights


def test_streams_may_follow_one_another():
    assert decode(encode([1, 0, -3]) + encode([255, -255])) == [1, 0, -3, 255, -255]


def test_every_cut_through_the_weights_is_named():
    stream = encode(np.random.default_rng(0).integers(-50, 50, 100))
    for size in range(1, len(stream.rstrip(b"\xff")) - 1):
        with pytest.raises(StreamError, match="truncated"):
            decode(stream[:size])


def test_a_few_bytes_cannot_expand_past_the_limit():
    with pytest.raises(StreamError, match="more than the 999 weights"):
        decode(encode([0] * 1000), limit=999)


@settings(max_examples=300)
@given(weight_lists(), st.integers(0, 2**20))
def test_a_flipped_bit_gives_nine_bit_weights_or_an_error(weights, bit):
    stream = bytearray(encode(weights))
    stream[bit // 8 % len(stream)] ^= 1 << bit % 8
    try:
        decoded = decode(bytes(stream), 10_000)
    except StreamError as error:
        assert "weight stream" in str(error)
    else:
        assert len(decoded) <= 10_000
        assert max(map(abs, decoded), default=0) <= 255
