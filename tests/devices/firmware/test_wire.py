"""Frames and packed masks, and both ends of the link under arbitrary bytes."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.linalg import hadamard

from devices.firmware import masks, wire
from devices.packing import get_max_packed_size, pack_mask, packed_size
from firmware_sim import Faults, Rig, SimulatedCamera, simulate
from firmware_sim.bench import SimulatedBench

property_settings = settings(max_examples=100, derandomize=True, deadline=None, database=None)
uint32s = st.integers(0, 2**32 - 1)
payloads = st.lists(st.sampled_from(b"\xc0\xdb\xdc\xdd\xde\x03\x00"), max_size=60).map(bytes) | st.binary(max_size=512)
frames = st.tuples(uint32s, uint32s, st.integers(0, 255), payloads)


def test_frame_matches_documented_bytes():
    assert (
        wire.frame(3, 1, wire.SHOW, bytes(4)).hex(" ") == "c0 db de 00 00 00 01 00 00 00 04 00 00 00 00 cf 98 45 50 c0"
    )


@property_settings
@pytest.mark.parametrize("max_body_size", [wire.MAX_REQUEST_BODY, wire.MAX_REPLY_BODY], ids=["board", "host"])
@given(st.lists(st.tuples(payloads, frames), max_size=5), st.integers(1, 300))
def test_parser_finds_every_frame_in_noise_for_any_chunk_size(max_body_size, items, chunk_size):
    stream = b"".join(noise + wire.frame(*content) for noise, content in items)
    parser = wire.Parser(max_body_size)
    parsed = [
        frame
        for offset in range(0, len(stream), chunk_size)
        for frame in parser.feed(stream[offset : offset + chunk_size])
    ]
    assert parsed == [content for _, content in items]


@property_settings
@given(frames, st.integers(0, 10**6), st.sampled_from(["flip", "lose", "repeat"]), st.integers(1, 255))
def test_corrupted_frame_is_never_parsed_as_another(content, position, corruption, bits):
    data = wire.frame(*content)
    assert b"\x03" not in data
    offset = position % len(data)
    middle = {"flip": bytes([data[offset] ^ bits]), "lose": b"", "repeat": data[offset : offset + 1] * 2}[corruption]
    assert wire.Parser(wire.MAX_REQUEST_BODY).feed(data[:offset] + middle + data[offset + 1 :]) in ([], [content])


@pytest.mark.parametrize("max_body_size", [wire.MAX_REQUEST_BODY, wire.MAX_REPLY_BODY], ids=["board", "host"])
def test_parser_buffer_is_bounded_for_unterminated_frame(max_body_size):
    parser = wire.Parser(max_body_size)
    rng = np.random.default_rng(0)
    for _ in range(200):
        assert parser.feed(rng.bytes(5000).replace(b"\xc0", b"")) == []
        assert len(parser.partial_frame) < 2.1 * max_body_size
    assert parser.feed(wire.frame(1, 2, 3, b"\xc0" * max_body_size)) == [(1, 2, 3, b"\xc0" * max_body_size)]


@property_settings
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 8), payloads), max_size=12), payloads)
def test_board_serves_host_after_arbitrary_requests(requests, noise):
    bench = SimulatedBench(np.ones((4, 4)), Rig(memory=256), Faults(), seed=0)
    bench.advance_time(0.1)
    bench.send(noise + wire.frame(7, 0, wire.HELLO))
    for sequence_number, kind, body in requests:
        bench.send(wire.frame(7, sequence_number, kind, body))
    bench.advance_time(0.2)
    values = SimulatedCamera(bench).measure(np.ones((1, 4, 4))).values
    assert values == pytest.approx(0.75, abs=0.02)


@property_settings
@given(payloads)
def test_host_skips_arbitrary_bytes(noise):
    camera = simulate(np.ones((4, 4)))
    camera.bench.received += noise
    assert camera.measure(np.ones((1, 4, 4))).values == pytest.approx(0.75, abs=0.02)


def decode_mask(packed, shape):
    assert masks.get_packed_size(memoryview(b"ab" + packed + b"cd"), 2) == len(packed)
    top, left, width, rows = masks.unpack_mask(memoryview(packed))
    mask = np.zeros(shape, np.uint8)
    for row, levels in enumerate(rows, top):
        mask[row, left : left + width] = list(levels)
    return mask


@property_settings
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20)), st.sampled_from([2, 3, 256]), st.data())
def test_mask_packing_round_trips(pattern, levels, data):
    order = data.draw(st.lists(st.integers(0, len(pattern) - 1), min_size=1, max_size=30))
    mask = (pattern[order].astype(int) % levels).astype(np.uint8)
    packed = pack_mask(mask)
    assert len(packed) <= get_max_packed_size(*mask.shape, levels)
    assert (decode_mask(packed, mask.shape) == mask).all()


@pytest.mark.parametrize("distinct", [256, 257])
def test_packing_round_trips_at_row_index_limit(distinct):
    mask = np.tile(np.random.default_rng(0).integers(1, 256, (distinct, 9), np.uint8), (3, 1))
    packed = pack_mask(mask)
    assert struct.unpack_from(masks.HEADER_FORMAT, packed)[4] == (256 if distinct == 256 else len(mask))
    assert (decode_mask(packed, mask.shape) == mask).all()


def test_local_and_hadamard_masks_are_compressed():
    local = np.zeros((256, 256))
    walsh = hadamard(256)
    local[100:108, 50:58] = np.random.default_rng(0).uniform(0.1, 1, (8, 8))
    assert packed_size(local, 256) == 11 + 64
    assert packed_size((1 + np.outer(walsh[77], walsh[201])) / 2, 256) == 11 + 32 + 2 * 32
    assert packed_size(np.zeros((256, 256)), None) == 11
