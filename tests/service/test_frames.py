"""Properties of the binary codec."""

import contextlib
import struct

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from unsmear import Block, Equalizer, Event, UnsmearError
from unsmear_client.protocol.frames import NUMBER_TYPES, Push, decode_block, decode_push, encode_block, encode_push

seeded = settings(derandomize=True, database=None, deadline=None)
vectors = arrays(st.sampled_from(list(NUMBER_TYPES.values())), st.integers(1, 20))
positions = st.integers(0, 2**64 - 1)
pushes = st.builds(Push, vectors, st.none() | vectors, positions, positions) | st.just(Push(None))


def test_the_layout_is_the_documented_one():
    frame = encode_push(Push(np.array([1.5, -2], "f4"), np.array([1], "u1"), position=7, received=5))
    assert frame == struct.pack("<4BIIIQQffB", 1, 1, 0, 0, 2, 1, 0, 7, 5, 1.5, -2, 1)


@seeded
@given(pushes)
def test_a_push_survives_the_wire(push):
    for sent, got in zip(push, decode_push(encode_push(push)), strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


@seeded
@given(arrays(st.sampled_from(["f4", "c8"]), st.integers(0, 20)), st.integers(0, 6), positions)
def test_a_block_survives_the_wire(soft, width, position):
    llrs = np.arange(len(soft) * width, dtype="f4").reshape(len(soft), width) if width else None
    block = Block(3, np.arange(len(soft), dtype="u1"), soft, (Event(4, "lock", "frozen", True),), llrs)
    metrics = Equalizer().metrics
    got = decode_block(encode_block(block, metrics, position))
    assert (got.start, got.events, got.metrics, got.position) == (3, block.events, metrics, position)
    for name in "decisions", "soft", "llrs":
        np.testing.assert_array_equal(getattr(got, name), getattr(block, name), strict=True)


@seeded
@given(pushes, st.dictionaries(st.integers(0, 11), st.integers(0, 255), max_size=2), st.none() | st.integers(0, 99))
def test_a_damaged_frame_is_refused_or_read_within_its_bounds(push, damage, cut):
    frame = bytearray(encode_push(push))
    for at, value in damage.items():
        frame[at] = value
    frame = bytes(frame[:cut])
    with contextlib.suppress(UnsmearError):
        assert 32 + sum(array.nbytes for array in decode_push(frame)[:2] if array is not None) == len(frame)
    with contextlib.suppress(UnsmearError):
        assert decode_block(frame).soft.nbytes <= len(frame)
