import numpy as np
import pytest
from support.banks import SpotBank

from devices import IndexedMasks
from devices.board import camera as board_camera
from devices.packing import packed_size
from firmware_sim import Faults, Rig, simulate

INDICES = np.random.default_rng(0).integers(0, 193, 50)


def make_rig(**fields):
    return Rig(shot_noise=False, read_noise=0, drift=0, **fields)


def test_bank_is_uploaded_once_and_survives_a_full_cache(scene, masks):
    camera = simulate(scene, make_rig(memory=40_000, upload_time=1.0))
    bank = SpotBank(scene.shape, 0.4)
    first = camera.measure(IndexedMasks(bank, INDICES))
    for scale in 0.7, 0.8, 0.9, 1:
        camera.measure(scale * masks)
    assert (camera.measure(IndexedMasks(bank, INDICES)).values == first.values).all()
    assert camera.has_bank(bank)
    assert bank.render_count == len(bank)
    assert (camera.measure(bank.render(INDICES)).values == first.values).all()


@pytest.mark.parametrize("memory", [250, 40_000, 100_000])
@pytest.mark.parametrize("reset_at", [(), (20, 70)])
def test_alternating_banks_give_the_readings_of_their_masks(scene, memory, reset_at):
    camera = simulate(scene, make_rig(memory=memory), faults=Faults(reset_at=reset_at))
    reference = simulate(scene, make_rig())
    for level in 1, 0.4, 1:
        masks = IndexedMasks(SpotBank(scene.shape, level), INDICES)
        assert (camera.measure(masks).values == reference.measure(np.asarray(masks)).values).all()


def test_upload_takes_the_declared_time(scene):
    camera = simulate(scene, make_rig(baud=115_200))
    bank = SpotBank(scene.shape)
    start_time = camera.clock()
    camera.load_bank(bank)
    costs, masks = camera.description.costs, np.asarray(IndexedMasks(bank, np.arange(len(bank))))
    expected = sum(costs.upload + costs.byte * packed_size(mask, camera.description.levels) for mask in masks)
    assert camera.clock() - start_time == pytest.approx(expected, rel=0.2)


def test_bank_is_not_kept_after_an_interrupted_upload(scene, monkeypatch):
    monkeypatch.setattr(board_camera, "_UPLOAD_CHUNK_PIXELS", 20 * scene.size)
    camera = simulate(scene, make_rig())
    bank = SpotBank(scene.shape)
    upload = camera._upload_bank(bank)
    next(upload)
    camera.measure(np.ones((1, *scene.shape)))
    list(upload)
    assert not camera.has_bank(bank)
    masks = IndexedMasks(bank, INDICES)
    assert (camera.measure(masks).values == camera.measure(np.asarray(masks)).values).all()
    assert camera.has_bank(bank)
