"""Learning a patch dictionary from raster files, one tile at a time, with checkpoints."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from devices.typing import Array

from ..io.atomic import PathLike, validate_output_path
from ..learning.online_dictionary import BATCH_SIZE, PATCH_SIZE, create_dictionary, learn_batch, normalize_patches
from ..model import Dictionary, Model, load_model
from ..numerics.patches import extract_patches
from ..parallel import connect_cluster
from .paths import list_raster_files
from .reader import compute_tile_size, configure_gdal, open_raster, open_reference

MIN_BATCH_COUNT = 200  # a small archive is read for several epochs
CHECKPOINT_INTERVAL = 20  # seconds
_TILE_SIZE = 256


def learn_dictionary(
    rasters: PathLike,
    output: PathLike | None = None,
    *,
    resume: bool = False,
    swarm: PathLike | None = None,
    seed: int = 0,
    cluster: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Model:
    """Learn a dictionary of 8×8 patches from a GeoTIFF or ENVI file, or from a directory of them.

    Checkpoints are saved to `output`. With `resume`, learning continues from there, and skips tiles already used.
    `swarm` is a reference raster of the same area, which enables the particle swarm step.
    """
    dictionary = initial_dictionary = _load_or_create_dictionary(output, resume, overwrite)
    used_digests = set(dictionary.source_digests.tolist())
    checkpoint_time = time.monotonic()

    def save_checkpoint() -> Model:
        nonlocal overwrite, checkpoint_time
        model = Model(
            (PATCH_SIZE, PATCH_SIZE), dictionary=replace(dictionary, source_digests=np.array(sorted(used_digests), str))
        )
        if output is not None and dictionary is not initial_dictionary:
            model.save(output, overwrite=overwrite or resume)
            overwrite = True
        checkpoint_time = time.monotonic()
        return model

    with configure_gdal(), connect_cluster(cluster) as client:
        try:
            for epoch, image, reference in _iterate_tiles(list_raster_files(rasters), swarm, seed, progress):
                digest = hashlib.blake2b(image.tobytes(), digest_size=8, salt=str(epoch).encode()).hexdigest()
                if digest in used_digests:
                    continue
                rng = np.random.default_rng([seed, int(dictionary.batch_count)])
                patches, reference_patches = draw_patches(image, reference, rng)
                if len(patches):
                    dictionary = learn_batch(dictionary, patches, reference_patches, rng, client)
                    used_digests.add(digest)
                if time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL:
                    save_checkpoint()
        finally:
            model = save_checkpoint()
    if not used_digests:
        raise ValueError(f"{rasters} has no patch of {PATCH_SIZE}x{PATCH_SIZE} pixels with varying data")
    return model


def draw_patches(image: Array, reference: Array | None, rng: np.random.Generator) -> tuple[Array, Array | None]:
    """Normalised one-band patches (count, 64) without NaN, from random positions in `image` (rows, columns, bands).

    Also returns the patches of `reference` at those positions, unless there are too few for a swarm step.
    """
    is_complete = ndimage.minimum_filter(
        np.isfinite(image), PATCH_SIZE, mode="constant", origin=-(PATCH_SIZE // 2), axes=(0, 1)
    )
    candidate_indices = np.flatnonzero(is_complete)
    if not len(candidate_indices):
        return np.empty((0, PATCH_SIZE**2)), None
    rows, columns, bands = np.unravel_index(rng.choice(candidate_indices, BATCH_SIZE), image.shape)

    def gather_patches(source: Array) -> Array:
        source_bands = bands * source.shape[2] // image.shape[2]
        return normalize_patches(extract_patches(source, PATCH_SIZE, pad_mode=None)[rows, columns, :, :, source_bands])

    patches = gather_patches(image)
    is_nonzero = patches.any(axis=1)
    if reference is None or is_nonzero.sum() < BATCH_SIZE // 8:
        return patches[is_nonzero], None
    return patches[is_nonzero], gather_patches(reference)[is_nonzero]


def _load_or_create_dictionary(output: PathLike | None, resume: bool, overwrite: bool) -> Dictionary:
    if output is None and resume:
        raise ValueError("resume requires output, the checkpoint to resume from")
    if output is not None and validate_output_path(output, overwrite or resume).exists() and resume:
        dictionary = load_model(output).dictionary
        if dictionary is None:
            raise ValueError(f"cannot resume from {output}: the model has no patch dictionary")
        return dictionary
    return create_dictionary()


def _iterate_tiles(
    paths: list[Path], reference_path: PathLike | None, seed: int, progress: bool
) -> Iterator[tuple[int, Array, Array | None]]:
    """(epoch, tile, reference tile), shuffled across files and epochs because recent batches have the most weight."""
    tiles = []
    has_overlap = False
    for path in paths:
        with open_raster(path) as raster, open_reference(reference_path, raster) as reference:
            tiles += [(path, window) for window in raster.list_windows(compute_tile_size(_TILE_SIZE, raster))]
            has_overlap |= reference is not None
    if reference_path is not None and not has_overlap:
        raise ValueError(f"the reference {reference_path} does not overlap any of the rasters")
    epoch_count = -(-MIN_BATCH_COUNT // len(tiles))
    order = np.random.default_rng(seed).permutation(len(tiles) * epoch_count)
    for index in tqdm(order, "Learning", unit=" batches", disable=not progress, leave=False):
        epoch, tile_index = divmod(int(index), len(tiles))
        path, window = tiles[tile_index]
        with open_raster(path) as raster, open_reference(reference_path, raster) as reference:
            image = raster.read(window)
            reference_image = reference.read(window) if reference else None
        yield epoch, image, reference_image
