import platform
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.banks import SpotBank

from devices import DeviceError, IndexedMasks, connect
from devices.drivers.panel_mapping import PanelMapping
from devices.drivers.projector import Projector
from devices.drivers.vialux import Vialux

RANDOM_MASKS = np.random.default_rng(0).random((60, 12, 16))


def compute_cell_means(pixels, cell):
    return pixels.reshape(len(pixels) // cell, cell, -1, cell).mean(axis=(1, 3))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 20))
def test_dithering_opens_exact_mirror_count(rows, columns, cell):
    mapping = PanelMapping((rows, columns), (rows * cell, columns * cell), None)
    counts = np.random.default_rng(cell).integers(0, cell**2 + 1, (1, rows, columns))
    (frame,) = mapping.render_dithered(counts / cell**2)
    assert compute_cell_means(frame, cell) * cell**2 == pytest.approx(counts[0])


def test_dithering_is_spatially_uniform():
    mapping = PanelMapping((1, 1), (12, 12), None)
    for count in range(145):
        quarters = compute_cell_means(mapping.render_dithered(np.full((1, 1, 1), count / 144))[0], 6)
        assert np.ptp(quarters) <= 5 / 36


def test_projector_draws_centred_greyscale_mask(screen):
    projector = Projector((10, 10), settle=0)
    try:
        projector.show(RANDOM_MASKS[0, :10, :10])
        expected = np.zeros((96, 128))
        expected[3:93, 19:109] = np.kron(np.rint(RANDOM_MASKS[0, :10, :10] * 255) / 255, np.ones((9, 9)))
        assert screen.read_pixels() == pytest.approx(expected)
        with pytest.raises(DeviceError, match="open already"):
            Projector((10, 10))
    finally:
        projector.close()


def test_projector_waits_for_settling_time_after_drawing(screen, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append((seconds, screen.read_pixels().mean())))
    projector = Projector((12, 16))
    projector.show(np.ones((12, 16)))
    projector.close()
    assert waits[-1] == (0.25, 1)


def test_projector_raises_after_window_is_closed(screen):
    projector = Projector((12, 16), settle=0)
    import pygame

    pygame.event.post(pygame.event.Event(pygame.QUIT))
    with pytest.raises(DeviceError, match="closed"):
        projector.show(RANDOM_MASKS[0])
    projector.close()


def test_projector_handles_events_while_idle_and_on_one_thread(screen, monkeypatch):
    with closing(Projector((12, 16), settle=0)) as projector:
        import pygame

        threads = set()
        was_pumped = threading.Event()
        monkeypatch.setattr(pygame.event, "get", lambda: threads.add(threading.get_ident()) or was_pumped.set() or [])
        assert was_pumped.wait(10)
        projector.show(RANDOM_MASKS[0])
        with ThreadPoolExecutor() as pool:
            pool.submit(projector.show, RANDOM_MASKS[1]).result()
    assert len(threads) == 1


def test_projector_on_macos_uses_only_the_main_thread(screen, monkeypatch):
    monkeypatch.setattr("devices.drivers.window_thread.sys", SimpleNamespace(platform="darwin"))
    with closing(Projector((12, 16), settle=0)) as projector:
        import pygame

        threads = set()
        monkeypatch.setattr(pygame.event, "get", lambda: threads.add(threading.current_thread()) or [])
        projector.wait(0.1)
        with ThreadPoolExecutor() as pool, pytest.raises(DeviceError, match="main thread"):
            pool.submit(projector.show, RANDOM_MASKS[0]).result()
    assert threads == {threading.main_thread()}


def test_projector_rejects_offscreen_driver(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(DeviceError, match="no screen"):
        Projector((8, 8))


def test_projector_reports_missing_or_small_screen(screen):
    with pytest.raises(DeviceError, match="no screen 1"):
        Projector((8, 8), screen=1)
    with pytest.raises(ValueError, match="has 96x128"):
        Projector((100, 100))


@pytest.fixture
def vialux(dmd):
    mask = Vialux((12, 16), library=str(dmd.directory), settle=0)
    yield mask
    mask.close()


@pytest.mark.parametrize("mask", [RANDOM_MASKS[0], RANDOM_MASKS[1] > 0.5, np.asfortranarray(RANDOM_MASKS[2])])
def test_dmd_displays_grey_binary_and_fortran_ordered_masks(dmd, vialux, mask):
    vialux.show(mask)
    assert vialux.description.levels == 17
    assert compute_cell_means(dmd.read_pixels(), 4) == pytest.approx(np.rint(mask * 16) / 16)


@pytest.mark.parametrize("dmd", [1024, 1920], indirect=True)
def test_dmd_takes_packed_frames(dmd, vialux):
    vialux.show(RANDOM_MASKS[0])
    pixels = dmd.read_pixels()
    left = (pixels.shape[1] - 64) // 2
    assert compute_cell_means(pixels[:, left : left + 64], 4) == pytest.approx(np.rint(RANDOM_MASKS[0] * 16) / 16)
    assert pixels.sum() == pixels[:, left : left + 64].sum()


def test_preloaded_masks_play_in_any_order_with_one_start(write_rig_file, dmd):
    order = [29, 3, 4, 5, 5, 0, 17]
    with connect(write_rig_file("vialux", "nidaq")[0]) as camera:
        camera.mask.load(RANDOM_MASKS[:30])
        camera.measure(RANDOM_MASKS[order])
        assert (dmd["uploads"], dmd["starts"]) == (30, 1)
    assert dmd.played[: dmd["pulses"]] == order


def test_bank_stays_resident_and_long_batch_is_split_by_table_length(write_rig_file, dmd):
    path, _ = write_rig_file("vialux", "nidaq")
    path.write_text(path.read_text().replace("[12, 16]", "[3, 4]"))
    bank = SpotBank((3, 4))
    indices = np.random.default_rng(0).integers(0, len(bank), 150)
    with connect(path) as camera:
        camera.load_bank(bank)
        camera.measure(np.random.default_rng(0).random((60, 3, 4)))  # more than the free slots
        dmd["uploads"] = dmd["starts"] = dmd["pulses"] = bank.render_count = 0
        values = camera.measure(IndexedMasks(bank, indices)).values[:, 0]
        assert (dmd["uploads"], dmd["starts"], bank.render_count) == (0, 3, 0)
    assert dmd.played[:150] == indices.tolist()
    assert values == pytest.approx(0.1 + 5 / 12 * (indices < 12))


@pytest.mark.parametrize("name", ["ALP-4.3 API", "ALP-4.3 high-speed API"])
@pytest.mark.parametrize("option", [None, "", "x64", "x64/alp4395.dll"])
def test_dmd_library_is_found_on_windows(dmd, tmp_path, monkeypatch, name, option):
    (tmp_path / name / "x64").mkdir(parents=True)
    shutil.copy(tmp_path / "libalp43.so", tmp_path / name / "x64" / "alp4395.dll")
    pytest.importorskip("ALP4")
    registry = SimpleNamespace(HKEY_LOCAL_MACHINE=0, OpenKey=lambda root, key: {"Path": [str(tmp_path)]})
    registry.QueryValueEx = dict.get
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with closing(Vialux((12, 16), library=None if option is None else str(tmp_path / name / option))) as vialux:
        assert vialux.description.name == "ViALUX 48x64"


def test_full_memory_is_reused_for_new_masks(dmd, vialux):
    for mask in [*RANDOM_MASKS, *RANDOM_MASKS[:3]]:
        vialux.show(mask)
        assert compute_cell_means(dmd.read_pixels(), 4) == pytest.approx(mask, abs=1 / 32)
    with pytest.raises(ValueError, match="holds 40 masks"):
        vialux.load(RANDOM_MASKS)


@pytest.mark.parametrize(("code", "message"), [(1012, "removed"), (4242, "error 4242")])
def test_dmd_error_is_reported_and_device_is_released(dmd, code, message):
    vialux = Vialux((12, 16), library=str(dmd.directory))
    dmd["failure"] = code
    with pytest.raises(DeviceError, match=message):
        vialux.show(RANDOM_MASKS[0])
    vialux.close()
    assert not dmd["allocated"]


def test_dmd_is_released_when_opening_fails(dmd, tmp_path, capsys):
    with pytest.raises(ValueError, match="smaller shape"):
        Vialux((64, 64), library=str(dmd.directory))
    assert not dmd["allocated"]
    with pytest.raises(DeviceError, match="set `library` to its directory"):
        Vialux((12, 16), library=str(tmp_path / "elsewhere"))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("mask", "detector"), [("vialux", "arduino"), ("projector", "scpi")])
def test_rig_blanks_mask_on_exit_and_reopens(write_rig_file, mask, detector):
    path, instrument = write_rig_file(mask, detector)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), connect(path) as camera:
            camera.show(np.ones((12, 16)))
            assert instrument.get_intensity() == 1
            raise KeyboardInterrupt
        assert instrument.get_intensity() < 0.01  # the desktop's pointer


def test_spurious_trigger_pulse_raises(write_rig_file):
    path, pico = write_rig_file("vialux", "triggered")
    with connect(path) as camera:
        assert camera.measure(RANDOM_MASKS).values[:, 0] == pytest.approx(
            0.02 + 0.9 * RANDOM_MASKS.mean(axis=(1, 2)), abs=0.005
        )
        pico.spurious_pulses = 1
        with pytest.raises(DeviceError, match="pulse"):
            camera.measure(RANDOM_MASKS[:5])
