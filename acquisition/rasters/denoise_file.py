"""Denoising a raster file: train on a sample of it, then process it tile by tile."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from tqdm import tqdm

from devices.typing import Array

from ..io.atomic import PathLike
from ..parallel import connect_cluster, limit_native_threads, map_in_threads, map_ordered
from .denoiser import MIN_TRAINING_PIXELS, RECEPTIVE_RADIUS, Denoiser
from .noise import estimate_noise, find_noisy_values, find_populated_bands
from .paths import list_raster_files
from .reader import Raster, Window, compute_tile_size, configure_gdal, open_raster, open_reference
from .sampling import find_valid_pixels, read_sample
from .writer import open_writer, validate_geotiff_path

TILE_SIZE = 512
_THREAD_COUNT = 2  # each uses about 250 MB


class _TileJob(NamedTuple):
    """All that a worker needs to denoise one tile. A denoiser that no pixel needs is None."""

    image: Array  # (rows, columns, bands), including a halo of RECEPTIVE_RADIUS
    interior: tuple[slice, slice]  # without the halo
    reference: Array | None
    guided_weight: Array  # (rows, columns) in [0, 1], of the guided result in the blend
    guided_denoiser: Denoiser | None
    unguided_denoiser: Denoiser | None


def denoise(
    raster: PathLike,
    output: PathLike,
    *,
    reference: PathLike | None = None,
    noise: ArrayLike | None = None,
    seed: int = 0,
    cluster: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[Path, Array]:
    """Denoise a GeoTIFF or ENVI `raster` into a GeoTIFF, or a directory of them into a directory.

    `reference` is another image of the area, on any grid. `noise` is the standard deviation in stored units, for
    all bands or for each, and is estimated if omitted. Returns each output path with the noise (bands,) of its input.
    """
    input_paths = list_raster_files(raster)
    output_paths = [Path(output)]
    if Path(raster).is_dir():
        input_paths = [path for path in input_paths if not (reference and path.samefile(reference))]
        output_paths = _prepare_output_directory(input_paths, Path(raster), Path(output))
    for output_path in output_paths:
        validate_geotiff_path(output_path, overwrite)
        if output_path.exists() and any(map(output_path.samefile, [*input_paths, reference or raster])):
            raise ValueError(f"the output {output_path} is also an input: choose another name")
    noise_by_output = {}
    with configure_gdal(), limit_native_threads(), connect_cluster(cluster) as client:
        for input_path, output_path in zip(input_paths, output_paths, strict=True):
            with open_raster(input_path) as source, open_reference(reference, source) as reference_raster:
                if reference_raster and reference_raster.path.samefile(source.path):
                    raise ValueError(f"{input_path} cannot be its own reference")
                if reference is not None and reference_raster is None:
                    raise ValueError(f"the reference {reference} does not overlap {input_path}")
                noise_by_output[output_path], read_job = _train_denoisers(source, reference_raster, noise, seed)
                tile_size = compute_tile_size(TILE_SIZE, source, reference_raster)
                _write_tiles(source, read_job, tile_size, output_path, client, overwrite, progress)
    return noise_by_output


def _prepare_output_directory(input_paths: list[Path], input_directory: Path, output_directory: Path) -> list[Path]:
    """Create the subdirectories, and return the output path for each input."""
    suffixes = ".tif", ".tiff"
    if output_directory.resolve().is_relative_to(input_directory.resolve()) or (
        output_directory.suffix.lower() in suffixes
    ):
        raise ValueError(f"the output must be a directory outside {input_directory}, not {output_directory}")
    names = [path.relative_to(input_directory) for path in input_paths]
    output_paths = [output_directory / (name if name.suffix.lower() in suffixes else f"{name}.tif") for name in names]
    if len(set(output_paths)) < len(output_paths):
        raise ValueError(f"two rasters in {input_directory} would have the same name as GeoTIFFs")
    for path in output_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    return output_paths


def _train_denoisers(
    raster: Raster, reference: Raster | None, noise: ArrayLike | None, seed: int
) -> tuple[Array, Callable[[Window], _TileJob]]:
    """The noise's standard deviation (bands,), and a function that reads the job for a window."""
    sample = read_sample(raster, None, seed)
    if sample.usable_pixel_count < MIN_TRAINING_PIXELS:
        raise ValueError(
            f"{raster.path} has {sample.usable_pixel_count} pixels with varying data: "
            f"{MIN_TRAINING_PIXELS} or more are needed"
        )
    noise_std = estimate_noise(sample.image) if noise is None else _validate_noise(noise, len(raster.bands))
    noise_std = noise_std * find_populated_bands(find_noisy_values(sample.image))
    if not noise_std.any():
        raise ValueError(f"found no noise in {raster.path}")
    get_unguided_denoiser = cache(lambda: Denoiser(sample.image, None, noise_std, seed))
    guided_denoiser = None
    if reference:
        overlap = read_sample(raster, reference, seed)
        if overlap.usable_pixel_count < MIN_TRAINING_PIXELS:
            raise ValueError(
                f"the reference {reference.path} does not overlap {raster.path} enough: "
                f"both have data on {overlap.usable_pixel_count} pixels, and {MIN_TRAINING_PIXELS} are needed"
            )
        guided_denoiser = Denoiser(overlap.image, overlap.reference, noise_std, seed)

    def read_job(window: Window) -> _TileJob:
        padded_window, interior = _add_halo(window, raster.dataset.shape)
        image = raster.read(padded_window)
        is_valid = find_valid_pixels(image)
        reference_image = None
        guided_weight: Array = np.zeros(is_valid.shape)
        if reference:
            reference_image = reference.read(padded_window)
            guided_weight = _compute_guided_weight(is_valid & ~find_valid_pixels(reference_image))
        used_weights = guided_weight[interior][is_valid[interior]]
        return _TileJob(
            image,
            interior,
            reference_image,
            guided_weight,
            guided_denoiser if used_weights.any() else None,
            get_unguided_denoiser() if np.any(used_weights < 1) else None,
        )

    return noise_std, read_job


def _add_halo(window: Window, shape: tuple[int, int]) -> tuple[Window, tuple[slice, slice]]:
    """`window` grown by `RECEPTIVE_RADIUS` within `shape`, and the slices that select `window` from it."""
    (top, bottom), (left, right) = window
    rows = max(top - RECEPTIVE_RADIUS, 0), min(bottom + RECEPTIVE_RADIUS, shape[0])
    columns = max(left - RECEPTIVE_RADIUS, 0), min(right + RECEPTIVE_RADIUS, shape[1])
    return (rows, columns), np.s_[top - rows[0] : bottom - rows[0], left - columns[0] : right - columns[0]]


def _compute_guided_weight(lacks_reference: NDArray[np.bool_]) -> Array:
    """1 around small gaps in the reference, which are inpainted, and falling to 0 at the edge of large ones."""
    return np.clip(1.5 - 3 * ndimage.uniform_filter(lacks_reference.astype(float), 9), 0, 1)


def _write_tiles(
    raster: Raster,
    read_job: Callable[[Window], _TileJob],
    tile_size: int,
    path: Path,
    client: Any,
    overwrite: bool,
    progress: bool,
) -> None:
    windows = raster.list_windows(tile_size)
    jobs = map(read_job, windows)
    if client:
        tiles = map_ordered(client, _denoise_tile, jobs)
    else:
        tiles = map_in_threads(_denoise_tile, jobs, thread_count=_THREAD_COUNT)
    with open_writer(path, raster, tile_size, overwrite) as write_window:
        progress_bar = tqdm(windows, raster.path.name, unit=" tiles", disable=not progress, leave=False)
        for window, tile in zip(progress_bar, tiles, strict=True):
            write_window(window, tile)


def _denoise_tile(job: _TileJob) -> Array:
    result = job.unguided_denoiser.denoise_image(job.image) if job.unguided_denoiser else job.image
    if job.guided_denoiser:
        guided_result = job.guided_denoiser.denoise_image(job.image, job.reference)
        result = result + job.guided_weight[..., None] * (guided_result - result)
    return result[job.interior]


def _validate_noise(noise: ArrayLike, band_count: int) -> Array:
    values = np.ravel(noise).astype(float)
    if len(values) not in (1, band_count) or not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(f"noise must be a number above 0, or one for each of the {band_count} bands, not {noise!r}")
    return values * np.ones(band_count)
