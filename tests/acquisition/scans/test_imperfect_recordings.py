"""Imports of what real benches record: outliers, changing light, a curved response, and losses at mask edges."""

import numpy as np
import pytest

from acquisition import load_run, samples
from acquisition.metrics import compute_brightness_scale, compute_rms
from acquisition.numerics.walsh import WalshTransform
from acquisition.recorded import import_recording, import_scan

SHAPE = (32, 32)
SCENE = samples.photographs(1, SHAPE, seed=1)[0]
PATTERNS = WalshTransform(SHAPE).make_patterns(np.arange(1024))
PAIRS = np.stack([PATTERNS > 0, PATTERNS < 0], axis=1).reshape(-1, *SHAPE)
RANDOM = np.random.default_rng(0).integers(2, size=(150, *SHAPE))
MASKS = {
    "pairs": PAIRS,
    "single": PAIRS[::2],
    "random": RANDOM,
    "random pairs": np.stack([RANDOM, 1 - RANDOM], axis=1).reshape(-1, *SHAPE),
}


def import_light(kind, light, noise_std=0.1):
    readings = np.random.default_rng(1).normal(30 + light, noise_std)
    if kind in ("pairs", "single"):
        return import_scan(readings, "walsh", shape=SHAPE, pairs=kind == "pairs")
    return import_recording(MASKS[kind], readings)


def compute_error(image, scene=SCENE):
    return compute_rms(image * compute_brightness_scale(image, scene) - scene)


def get_noise_std(result):
    calibration = result.run.calibration
    return calibration.noise.floor[0] ** 0.5 * abs(calibration.gain[0])


@pytest.mark.parametrize(
    ("kind", "rows", "value"),
    [
        *((kind, [101], value) for kind in MASKS for value in (0, 65535)),
        ("pairs", [0], 0),
        ("pairs", [1], 65535),
        ("pairs", [3], 0),
        ("pairs", [77], 9.9e37),
        ("pairs", range(1500, 1510), 0),
        ("single", range(700, 710), 0),
    ],
)
def test_outliers_are_left_out_and_counted(kind, rows, value):
    light = np.tensordot(MASKS[kind], SCENE, 2)
    clean = import_light(kind, light)
    light[list(rows)] = value
    result = import_light(kind, light)
    assert not clean.notes
    assert result.notes[0].startswith(f"{len(rows)} of {len(light)} readings")
    assert compute_error(result.image) < 1.5 * compute_error(clean.image)


@pytest.mark.parametrize("kind", MASKS)
def test_residuals_show_a_spike_at_its_height(kind, tmp_path):
    light = np.tensordot(MASKS[kind], SCENE, 2)
    light[101] += 900
    result = import_light(kind, light)
    result.save(tmp_path / "a.run")
    values, is_rejected = load_run(tmp_path / "a.run").residuals
    values = values * result.run.calibration.gain[0]
    assert np.flatnonzero(is_rejected).tolist() == [101]
    assert values[101] == pytest.approx(900, rel=0.05)
    assert np.nanmedian(np.abs(values)) < (0.1 if kind == "pairs" else 10)


@pytest.mark.parametrize("kind", ["pairs", "single"])
@pytest.mark.parametrize("target", ["grating", "points", "frame", "half"])
def test_scene_with_extreme_coefficients_loses_no_reading(kind, target):
    y, x = np.indices(SHAPE)
    scenes = {"grating": x // 2 % 2, "points": (7 * y + x) % 97 == 5, "frame": y % 31 * (x % 31) == 0, "half": x < 16}
    result = import_light(kind, np.tensordot(MASKS[kind], scenes[target] * 1.0, 2), 0.01)
    assert compute_error(result.image[1:], scenes[target][1:] * 1.0) < 0.01  # the first pixel absorbs an offset
    assert not result.notes


@pytest.mark.parametrize(("kind", "max_error"), [("pairs", 0.007), ("single", 0.03)])
@pytest.mark.parametrize("change", ["step", "bleaching"])
def test_changing_light_is_corrected_and_noted(kind, max_error, change):
    time = np.linspace(0, 1, len(MASKS[kind]))
    lamp = 1 + 0.1 * (time > 0.3) if change == "step" else np.exp(-0.3 * time)
    result = import_light(kind, lamp * np.tensordot(MASKS[kind], SCENE, 2))
    assert compute_error(result.image) < max_error
    assert f"The light changed by {'+1' if change == 'step' else '-2'}" in result.notes[-1]


def test_loss_at_mask_edges_is_corrected_without_complements():
    masks = MASKS["single"]
    edge_densities = sum(np.diff(masks, axis=axis).mean(axis=(1, 2)) for axis in (1, 2)) / 2
    result = import_recording(masks, (1 - 0.3 * edge_densities) * np.tensordot(masks, SCENE, 2))
    assert compute_error(result.image) < 0.03
    assert "finest masks passed" in result.notes[0]


@pytest.mark.parametrize("pattern_count", [256, 1024])
def test_curved_response_changes_neither_the_noise_estimate_nor_the_differences(pattern_count):
    indices = WalshTransform(SHAPE).order_by_sequency()[:pattern_count]
    scene = SCENE * (np.indices(SHAPE)[1] < 14) + 0.03
    light = np.tensordot(PAIRS, scene, 2).reshape(-1, 2)[indices]
    readings = np.random.default_rng(0).normal(20 + 700 * (light / scene.sum()) ** 0.4, 0.5)
    paired = import_scan({"row": indices, "volts": readings}, "walsh", shape=SHAPE, pairs=True, index_column="row")
    signed = import_recording(PATTERNS[indices], readings[:, 0] - readings[:, 1])
    assert get_noise_std(paired) == pytest.approx(0.5, rel=0.25)
    assert compute_rms(paired.image - signed.image) < 0.02
    assert ["not linear" in note for note in paired.notes] == [True]


def test_noise_estimate_ignores_what_a_pair_has_in_common():
    common = np.random.default_rng(0).normal(0, 12, 1024).repeat(2)
    result = import_light("pairs", np.tensordot(PAIRS, SCENE, 2) + common, 3)
    assert get_noise_std(result) == pytest.approx(3, rel=0.25)


def test_repeats_give_the_noise_of_a_scan_without_pairs():
    readings = np.random.default_rng(0).normal(np.tile(np.tensordot(PATTERNS, SCENE, 2), 2), 0.05)
    result = import_scan({"row": np.arange(2048) % 1024, "delta": readings}, "walsh", shape=SHAPE, index_column="row")
    assert get_noise_std(result) == pytest.approx(0.05, rel=0.1)


def test_random_masks_in_the_wrong_order_get_a_note():
    result = import_light("random", np.tensordot(RANDOM[::-1], SCENE, 2))
    assert "order of the masks" in " ".join(result.notes)
