"""The camera and the input files of features.py. The environment gives the size: SIDE, and CHANNELS for the camera."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from acquisition import samples
from devices import CallbackCamera, Costs

SIDE = int(os.environ["SIDE"])
rng = np.random.default_rng(0)


def load_scene() -> np.ndarray:
    photograph = Image.fromarray(samples.photographs(1, (256, 256), held_out=True)[0].astype(np.float32))
    return np.asarray(photograph.resize((SIDE, SIDE)), float).clip(0, 1)


def make_cube(channel_count: int) -> np.ndarray:
    """Return (pixels, channels) values of three materials."""
    scene = load_scene()
    abundances = np.stack([scene, scene.T, scene[::-1]], axis=2).reshape(-1, 3)
    return abundances @ np.exp(-((np.linspace(0, 2, channel_count) - np.arange(3)[:, None]) ** 2)) / 2


def make_camera(cube: np.ndarray) -> CallbackCamera:
    stored = np.zeros((200_000, cube.shape[1]))

    def load_masks(first_index: int, masks: np.ndarray) -> None:
        stored[first_index : first_index + len(masks)] = masks.reshape(len(masks), -1) @ cube

    def measure_indices(indices: np.ndarray) -> np.ndarray:
        return 5 + rng.normal(stored[indices], np.sqrt(stored[indices] / 1e4 + 4e-6))

    return CallbackCamera(
        shape=(SIDE, SIDE),
        channels=cube.shape[1],
        load_masks=load_masks,
        measure_indices=measure_indices,
        stored_masks=len(stored),
        costs=Costs(5e-5, 2e-3, 1e-3),
    )


def open_camera() -> CallbackCamera:
    return make_camera(load_scene().reshape(-1, 1))


def open_spectral_camera() -> CallbackCamera:
    return make_camera(make_cube(int(os.environ["CHANNELS"])))


def open_white_camera() -> CallbackCamera:
    """The light falls off towards the edges, so that a calibration measures a flat field."""
    profile = 1 - 0.3 * np.linspace(-1, 1, SIDE) ** 2
    return make_camera(np.outer(profile, profile).reshape(-1, 1))


def write_training_images(count: int) -> None:
    Path("training").mkdir()
    for index, image in enumerate(samples.photographs(count, (SIDE, SIDE))):
        Image.fromarray(np.uint8(255 * image)).save(f"training/{index}.png")


def measure_pairs(cube: np.ndarray) -> np.ndarray:
    """Return the (pixels, 2, channels) readings of a complete Walsh scan."""
    from scipy.linalg import hadamard

    walsh = hadamard(SIDE)[np.argsort(np.count_nonzero(np.diff(hadamard(SIDE)), axis=1))]
    coefficients = np.einsum("ij,jkc,lk->ilc", walsh, cube.reshape(SIDE, SIDE, -1), walsh, optimize=True)
    pairs = (cube.sum(axis=0) + coefficients.reshape(SIDE**2, 1, -1) * [[1], [-1]]) / 2
    return rng.normal(pairs, np.sqrt(pairs.clip(1) / 1e4)) / SIDE**2


def write_scan_table(pattern_count: int) -> None:
    """The coarsest patterns, with an index column."""
    pairs = measure_pairs(load_scene().reshape(-1, 1))[..., 0]
    indices = np.argsort(np.hypot(*np.indices((SIDE, SIDE))), axis=None, kind="stable")[:pattern_count]
    rows = np.column_stack([indices, pairs[indices]])
    np.savetxt("scan.csv", rows, "%.8g", ",", header="index,positive,negative", comments="")


def write_spectral_scan(channel_count: int) -> None:
    np.save("spectra.npy", measure_pairs(make_cube(channel_count)).reshape(-1, channel_count).astype(np.float32))


def write_random_masks(count: int) -> None:
    masks = rng.integers(2, size=(count, SIDE, SIDE), dtype=np.uint8)
    np.save("masks.npy", masks)
    np.save("readings.npy", rng.normal(masks.reshape(count, -1) @ load_scene().ravel(), 0.1))


def write_scenario(scene_count: int) -> None:
    text = f'shape = "{SIDE}x{SIDE}"\nexposures = [64, 256]\nscenes.count = {scene_count}\nbench.rig = "dmd"\n'
    Path("scenario.toml").write_text(text)


def write_noisy_raster(band_count: int) -> None:
    from raster_scale import write_raster

    write_raster("noisy.tif", SIDE, band_count, 100)
