import json

import numpy as np
import pytest

from acquisition import load_run
from acquisition.recorded import import_spas

SPECTRUM = np.array([0.4, 0.8, 1.2, 1.6])


@pytest.fixture
def write_spas(tmp_path, hadamard_pairs, scene):
    """A function that writes an acquisition's two files in the SPAS format, and returns their directory."""

    def write_files(pattern_count=256, repeat_count=1, prefix="Walsh_16x16", full_scale=np.inf, **overrides):
        order = np.concatenate([[0], 1 + np.random.default_rng(0).permutation(255)])[:pattern_count]
        patterns = np.stack([2 * order, 2 * order + 1], axis=1).ravel()
        spectra = 700 + 50 * np.tensordot(hadamard_pairs[patterns], scene, 2)[:, None] * SPECTRUM
        np.savez_compressed(
            tmp_path / "cat_spectraldata.npz", spectral_data=np.tile(spectra.clip(0, full_scale), (repeat_count, 1))
        )
        parameters = {
            "pattern_dimension_x": 16,
            "pattern_dimension_y": 16,
            "mask_index": "]",
            "patterns": str(patterns.tolist()),
            "wavelengths": "[500.0000, 510.0000, 520.0000, 530.0000]",
            "timestamps": str([2.0] * (len(patterns) * repeat_count - 1)),
            "class_description": "Acquisition parameters",
        }
        sections = [{"pattern_prefix": prefix, "class_description": "Metadata"}, parameters | overrides]
        (tmp_path / "cat_metadata.json").write_text(json.dumps(sections))
        return tmp_path

    return write_files


@pytest.mark.parametrize("name", ["", "cat_metadata.json", "cat_spectraldata.npz"])
def test_complete_acquisition_recovers_the_spectral_cube(name, write_spas, scene, tmp_path):
    import_spas(write_spas(repeat_count=2) / name).save(tmp_path / "a.run")
    result = load_run(tmp_path / "a.run")
    assert np.allclose(result.image, scene[..., None] * SPECTRUM, atol=1e-4)
    assert result.settings["wavelengths"] == [500, 510, 520, 530]
    assert result.bench_time == pytest.approx(2.048, abs=0.003)


def test_bands_average_neighbouring_wavelengths(write_spas, scene):
    result = import_spas(write_spas(), bands=2)
    assert np.allclose(result.image, scene[..., None] * [0.6, 1.4], atol=1e-4)
    assert result.settings["wavelengths"] == [505, 525]


def test_lists_of_numpy_2_scalars_are_parsed(write_spas, scene):
    patterns = json.loads(json.loads((write_spas() / "cat_metadata.json").read_text())[1]["patterns"])
    image = import_spas(write_spas(patterns=str(list(np.uint16(patterns))))).image
    assert np.allclose(image[..., 0], 0.4 * scene, atol=1e-4)


def test_undersampled_acquisition_gives_a_spectral_cube(write_spas, scene):
    image = import_spas(write_spas(pattern_count=200)).image
    assert image.shape == (16, 16, 4) and np.corrcoef(image[..., 3].ravel(), scene.ravel())[0, 1] > 0.8


def test_saturated_spectra_are_excluded(write_spas, scene):
    result = import_spas(write_spas(full_scale=9000, saturation_detected=True))
    assert result.readings.valid.tolist() == [False] + [True] * 511
    assert np.allclose(result.image, scene[..., None] * SPECTRUM, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mask_index": "[3.0000, 4.0000]"}, "part of the field"),
        ({"prefix": "Raster_16x16"}, "Raster_16x16"),
        ({"patterns": "[0, 1, 2]"}, "3 patterns for 512 spectra"),
        ({"patterns": "[0, 1, ..., 511]"}, "truncated"),
        ({"pattern_dimension_x": 8, "pattern_dimension_y": 8}, "from 0 to 127"),
        ({"class_description": "Other"}, "lacks 'Acquisition parameters'"),
    ],
)
def test_unsupported_or_inconsistent_metadata_is_rejected(overrides, message, write_spas):
    with pytest.raises(ValueError, match=message):
        import_spas(write_spas(**overrides))


@pytest.mark.parametrize("rows", [np.s_[100:101], np.s_[509:]], ids=["failed", "timed out"])
def test_zero_filled_spectra_and_their_timestamps_are_excluded(rows, write_spas, scene):
    clock = np.uint32(10**6 + 200 * np.arange(512))  # in units of 10 µs
    clock[rows] = 0
    path = write_spas(timestamps=str((np.diff(clock) / 100).tolist())) / "cat_spectraldata.npz"
    with np.load(path) as archive:
        spectra = archive["spectral_data"]
    spectra[rows] = 0
    np.savez(path, spectral_data=spectra)
    result = import_spas(path)
    assert np.array_equal(result.readings.valid, clock > 0)
    assert np.std(result.image - scene[..., None] * SPECTRUM) < 0.15 * scene.std()
    assert f"{np.sum(clock == 0)} of 512 readings" in result.notes[0]
    assert result.bench_time == pytest.approx(1.024)


def test_missing_metadata_error_names_the_file(write_spas, tmp_path):
    (write_spas() / "cat_metadata.json").unlink()
    with pytest.raises(FileNotFoundError, match="cat_metadata"):
        import_spas(tmp_path)
