from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acquisition import Model, learn, load_model, samples
from acquisition.io.atomic import write_atomically
from acquisition.io.npz import pack_arrays, unpack_arrays

ATOMS = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 3)))[0].T
MODEL = Model.from_atoms(ATOMS, [-1, 0, 0], (2, 3))
OTHER_MODEL = Model.from_atoms(ATOMS, [2, 0, -1], (2, 3))


def test_save_and_load_round_trip(tmp_path):
    MODEL.save(tmp_path / "mon modèle")
    loaded = load_model(tmp_path / "mon modèle")
    assert np.array_equal(loaded.atoms, ATOMS)
    assert (loaded.parents.tolist(), loaded.shape) == ([-1, 0, 0], (2, 3))
    assert loaded.fingerprint == MODEL.fingerprint != OTHER_MODEL.fingerprint


def test_minimal_format_1_file_keeps_its_fingerprint(tmp_path):
    arrays = {"shape": [1, 2], "tree.atoms": np.eye(2), "tree.parents": [-1, 0]}
    np.savez(tmp_path / "old.npz", format="laser model", version=1, **arrays)
    assert load_model(tmp_path / "old.npz").fingerprint == "399d12f808a80490"


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [("model", "d6d54cd2bab63cdb"), ("prior", "3e0eebd22cd40831"), ("dictionary", "ade80eab3d8ccb87")],
)
def test_format_1_fixture_keeps_fingerprint_and_stored_keys(tmp_path, name, fingerprint):
    path = Path(__file__).parent / "stored" / f"{name}-1.npz"
    model = load_model(path)
    assert model.fingerprint == fingerprint
    model.save(tmp_path / "copy.model")
    with np.load(path) as original, np.load(tmp_path / "copy.model") as copy:
        assert set(copy) == set(original)


def test_save_replaces_different_file_only_with_overwrite(tmp_path):
    path = tmp_path / "a.model"
    MODEL.save(path)
    MODEL.save(path)
    with pytest.raises(FileExistsError):
        OTHER_MODEL.save(path)
    assert load_model(path).fingerprint == MODEL.fingerprint
    OTHER_MODEL.save(path, overwrite=True)
    assert load_model(path).fingerprint == OTHER_MODEL.fingerprint


def test_interrupted_write_keeps_only_original_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a", overwrite=True) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a model file"),
        (b"SQLite format 3\0", "not a model file"),
        (pack_arrays("model", 1, {"shape": [2, 3]})[:-30], "cut short"),
        (pack_arrays("calibration", 1, {}), "holds a calibration, not a model"),
        (pack_arrays("model", 3, {}), "newer.*upgrade"),
        (pack_arrays("model", 1, {"shape": [2, 3], "tree.atoms": ATOMS}), "damaged model"),
        (pack_arrays("model", 1, {"shape": [2, 3]}), "damaged model"),
        (pack_arrays("model", 1, {"shape": [2, 3], "prior.scale0.means": ATOMS}), "damaged model.*covariances"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, data, message):
    (tmp_path / "x.model").write_bytes(data)
    with pytest.raises(ValueError, match=rf"x\.model.*{message}"):
        load_model(tmp_path / "x.model")


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "x.npz", format="laser model", version=1, shape=np.array([1, 2], object))
    with pytest.raises(ValueError, match="not a model file"):
        load_model(tmp_path / "x.npz")


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_corrupted_byte_is_detected_or_leaves_arrays_intact(data):
    packed = bytearray(pack_arrays("example", 1, {"values": ATOMS}))
    packed[data.draw(st.integers(0, len(packed) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        arrays = unpack_arrays(bytes(packed), "example", 1)
    except ValueError as error:
        assert "damaged" in str(error) or "limit" in str(error)
    else:
        assert np.array_equal(arrays.get("values", ATOMS), ATOMS)


@pytest.mark.parametrize(
    ("atoms", "parents", "shape", "message"),
    [
        (2 * ATOMS, [-1, 0, 0], (2, 3), "orthonormal"),
        (ATOMS * np.nan, [-1, 0, 0], (2, 3), "orthonormal"),
        (ATOMS, [-1, 0], (2, 3), "3 parents"),
        (ATOMS, [-1, -1, 0], (2, 3), "one root"),
        (ATOMS, [-1, 0, 3], (2, 3), "from 0 to 2"),
        (ATOMS, [-1, 2, 1], (2, 3), "cycle"),
        (ATOMS, [-1, 0, 0.5], (2, 3), "integers"),
        (ATOMS, [-1, 0, 0], (3, 3), "6 pixels"),
    ],
)
def test_from_atoms_rejects_invalid_tree(atoms, parents, shape, message):
    with pytest.raises(ValueError, match=message):
        Model.from_atoms(atoms, parents, shape)


@pytest.mark.usefixtures("small_mixtures")
def test_learned_prior_keeps_fingerprint_after_reload(tmp_path):
    model = learn(samples.generated("parts", 12, (8, 8), 0))
    model.save(tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert loaded.prior is not None
    assert (loaded.shape, loaded.fingerprint) == ((8, 8), model.fingerprint)
