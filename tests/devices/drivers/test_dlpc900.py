from contextlib import closing
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.banks import SpotBank
from support.fake_dlpc900 import decode_image

from devices import DeviceError, IndexedMasks, connect
from devices.drivers.dlpc900 import Dlpc900
from devices.drivers.dlpc900.images import encode_image
from devices.drivers.panel_mapping import PanelMapping

GREY_MASKS = np.random.default_rng(0).integers(0, 5, (450, 12, 16)) / 4


def compute_cell_means(frames):
    return np.reshape(frames, (-1, 12, 4, 16, 4)).mean(axis=(2, 4))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 70), st.integers(0, 3), st.integers(0, 300))
def test_image_round_trips(rows, columns, cell, extra_rows, extra_columns):
    mapping = PanelMapping((rows, columns), (rows * cell + extra_rows, columns * cell + extra_columns), cell)
    stripes = np.random.default_rng(cell).choice(np.uint32([0, 1, 0x800001, 0xFFFFFF]), (rows * cell, columns))
    margins = [(extra // 2, extra - extra // 2) for extra in (extra_rows, extra_columns)]
    np.testing.assert_array_equal(
        decode_image(encode_image(stripes, mapping)), np.pad(stripes.repeat(cell, 1), margins)
    )


def test_image_bytes_match_the_format():
    data = encode_image(np.uint32([[0x010203]] * 2), PanelMapping((1, 1), (2, 262), 2))
    first_row = "8201 000000  02 010203  8201 000000  0000"
    assert data[48:] == bytes.fromhex(first_row + "0001 8602 0000" + "000100" + "000000")
    assert data[:27] == b"Spld" + bytes.fromhex("0601 0200 1c000000 ffffffffffffffff 00000000 00 02 01")


def test_trigger_pulse_is_half_a_frame(dlpc900):
    with closing(Dlpc900((12, 16), cell=4, settle=0, frame_time=2e-4)) as mask:
        mask.show(GREY_MASKS[0])
        assert compute_cell_means(dlpc900.read_pixels())[0] == pytest.approx(GREY_MASKS[0])
    assert (dlpc900.frame_microseconds, dlpc900.pulse_microseconds) == (200, 100)
    assert not (dlpc900.is_open or dlpc900.is_running)


def test_more_masks_than_slots_play_in_order(write_rig_file, dlpc900):
    masks = GREY_MASKS[[*range(450), 0, 449, 399, 60, 60]]
    with connect(write_rig_file("dlpc900", "nidaq")[0]) as camera:
        camera.measure(masks)
    assert compute_cell_means(dlpc900.get_played_frames(0)) == pytest.approx(masks)


def test_resident_bank_needs_one_start_and_no_image(write_rig_file, dlpc900):
    bank = SpotBank((12, 16))
    masks = IndexedMasks(bank, np.random.default_rng(0).integers(0, len(bank), 250))
    with connect(write_rig_file("dlpc900", "nidaq")[0]) as camera:
        camera.load_bank(bank)
        assert dlpc900.image_count == 9
        camera.measure(masks)
        assert (dlpc900.image_count, dlpc900.start_count) == (9, 1)
        camera.measure(GREY_MASKS[:3])  # replaces the controller's images
        camera.measure(masks)
    expected = np.concatenate([masks, GREY_MASKS[:3], masks])
    assert compute_cell_means(dlpc900.get_played_frames(0)) == pytest.approx(expected)


def test_untriggered_batch_shares_images(write_rig_file, dlpc900):
    with connect(write_rig_file("dlpc900", "untriggered")[0]) as camera:
        values = camera.measure(GREY_MASKS[:48]).values[:, 0]
        assert dlpc900.image_count == 2
    assert values == pytest.approx(0.1 + 5 * GREY_MASKS[:48].mean(axis=(1, 2)))


@pytest.mark.parametrize("report_index", [1, 30, 58, 61, 70])
def test_interrupted_upload_is_repeated(dlpc900, report_index):
    with closing(Dlpc900((12, 16), cell=4, settle=0)) as mask:
        mask.show(GREY_MASKS[0])
        indices = count()

        def interrupt_once():
            if next(indices) == report_index:
                raise KeyboardInterrupt

        dlpc900.on_write = interrupt_once
        with pytest.raises(KeyboardInterrupt):
            mask.show(GREY_MASKS[1])
        for expected in GREY_MASKS[:2]:
            mask.show(expected)
            assert compute_cell_means(dlpc900.read_pixels())[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [("version", 4, r"firmware is 4\.1"), ("dmd_type", 2, "not supported"), ("is_connected", False, "USB cable")],
)
def test_unusable_controller_is_reported_and_released(dlpc900, attribute, value, message):
    setattr(dlpc900, attribute, value)
    with pytest.raises(DeviceError, match=message):
        Dlpc900((12, 16))
    assert not dlpc900.is_open


def test_rejected_command_and_missing_controller_are_reported(dlpc900):
    with closing(Dlpc900((12, 16), cell=4, settle=0)) as mask:
        with pytest.raises(DeviceError, match="close TI's GUI"):
            Dlpc900((12, 16))
        with pytest.raises(DeviceError, match="index 1: found 1"):
            Dlpc900((12, 16), index=1)
        dlpc900._mode = 0  # a reset returns to video mode
        with pytest.raises(DeviceError, match="START_STOP failed with error 5: rejected by the fake"):
            mask.show(GREY_MASKS[0])
