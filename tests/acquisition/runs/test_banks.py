import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from support import FakeBench
from support.banks import FakeDmd, SpotBank, SpotStrategy

from acquisition import acquire, load_run, reconstruct
from acquisition.banks import BANK_KINDS
from acquisition.views import report
from devices import IndexedMasks

SHAPE = (8, 8)
SCENE = np.add.outer(np.linspace(0.1, 0.5, 8), np.linspace(0, 0.4, 8))


@pytest.fixture(autouse=True)
def register_spot_bank(monkeypatch):
    monkeypatch.setitem(BANK_KINDS, SpotBank.kind, "support.banks:SpotBank")


def acquire_spots(bench, bank, camera=None, **options):
    strategy = partial(SpotStrategy, bank=bank)
    return acquire(camera or bench.camera, strategy=strategy, calibration=bench.calibration, **options)


def test_recorded_run_renders_only_for_the_upload(tmp_path, capsys):
    bench = FakeBench(SCENE, levels=256)
    dmd = FakeDmd(bench.measure, SHAPE, 100)
    bank = SpotBank(SHAPE)
    steps = []
    for name in "ab":
        result = acquire_spots(bench, bank, dmd.camera, record=tmp_path / name, observers=[steps.append], progress=True)
        assert ("Uploading" in capsys.readouterr().err) == (name == "a")
    assert bank.render_count == dmd.upload_count == len(bank)
    np.testing.assert_allclose(result.image, SCENE)
    np.testing.assert_array_equal(steps[0].masks * 2, 2 * np.array(bench.masks[:20]))
    with closing(sqlite3.connect(tmp_path / "b")) as database:
        assert database.execute("SELECT sum(length(masks)) FROM pieces").fetchone() == (8 * len(bank),)


@pytest.mark.parametrize("is_registered", [True, False])
@pytest.mark.parametrize("gamma", [1, 2.2])
def test_stored_masks_are_those_shown_and_the_run_resumes(tmp_path, monkeypatch, gamma, is_registered):
    if not is_registered:
        monkeypatch.delitem(BANK_KINDS, SpotBank.kind)
    bench = FakeBench(SCENE, levels=256, response=lambda mask: mask**gamma)
    bank = SpotBank(SHAPE, 0.4)
    acquire_spots(bench, bank, record=tmp_path / "a.run", exposures=30)
    result = acquire_spots(bench, bank, record=tmp_path / "a.run", exposures=100, resume=True)
    np.testing.assert_allclose(result.image, SCENE, rtol=0.01)
    result.save(tmp_path / "b.run")
    for run in result, load_run(tmp_path / "a.run"), load_run(tmp_path / "b.run"):
        assert all(any(np.array_equal(mask, shown) for shown in bench.masks) for mask in run.masks)
        np.testing.assert_array_equal(run.masks[-5:], bench.masks[-5:])
    np.testing.assert_allclose(reconstruct(tmp_path / "b.run").image, SCENE, atol=0.03)
    assert reconstruct(tmp_path / "b.run", exposures=25).masks[:].shape == (25, *SHAPE)


def test_strategy_receives_its_own_bank():
    bench = FakeBench(SCENE, levels=256, response=np.square)
    strategy = SpotStrategy(None, SpotBank(SHAPE, 0.4))
    acquire(bench.camera, strategy=lambda bench: strategy, calibration=bench.calibration)
    assert all(isinstance(masks, IndexedMasks) and masks.bank is strategy.bank for masks in strategy.received_masks)


def test_report_renders_only_the_masks_that_it_shows(tmp_path):
    bank = SpotBank(SHAPE)
    result = acquire_spots(FakeBench(SCENE), bank)
    bank.render_count = 0
    report(result, tmp_path / "a.html")
    assert 0 < bank.render_count < result.exposures


def test_hdf5_export_renders_the_masks(tmp_path):
    h5py = pytest.importorskip("h5py")
    bench = FakeBench(SCENE, levels=256)
    acquire_spots(bench, SpotBank(SHAPE, 0.3)).save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_allclose(file["masks"], bench.masks, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM banks", "bank is missing"),
        ("UPDATE banks SET kind = 'os:system'", "unknown mask bank kind"),
        ("UPDATE banks SET parameters = '[1]'", "invalid parameters"),
        ("""UPDATE banks SET parameters = '{"size": 1}'""", "invalid parameters"),
        ("UPDATE banks SET response = x'00'", "damaged"),
        ("UPDATE pieces SET masks = x'00'", "damaged"),
        ("UPDATE pieces SET masks = readings", "indices must be from 0 to 64"),
    ],
)
def test_damaged_bank_is_rejected(tmp_path, change, message):
    acquire_spots(FakeBench(SCENE), SpotBank(SHAPE), record=tmp_path / "a.run")
    with closing(sqlite3.connect(tmp_path / "a.run", isolation_level=None)) as database:
        database.execute(change)
    with pytest.raises(ValueError, match=message):
        load_run(tmp_path / "a.run")
