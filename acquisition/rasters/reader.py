"""GeoTIFF and ENVI files, read one window at a time as (rows, columns, bands), with NaN for nodata."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devices.extras import import_optional
from devices.typing import Array

from ..io.atomic import PathLike
from .paths import TIFF_SUFFIXES, resolve_data_file

rasterio = import_optional("rasterio", "rasters")
vrt = import_optional("rasterio.vrt", "rasters")
warp = import_optional("rasterio.warp", "rasters")

Window = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)

MAX_BAND_COUNT = 512
MAX_RASTER_PIXELS = 200_000**2
_MAX_TILE_VALUES = 2**22  # pixels × bands
_ALPHA_SAMPLE_SIZE = 256  # rows and columns of the decimated image that identifies alpha bands


class Raster:
    """An open raster. `alpha_bands` and `bands`, which hold the data, are GDAL's 1-based indices."""

    def __init__(self, dataset: Any, path: Path, alpha_bands: list[int]) -> None:
        self.dataset = dataset
        self.path = path
        self.alpha_bands = alpha_bands
        self.bands = [band for band in dataset.indexes if band not in alpha_bands]

    def read(self, window: Window) -> Array:
        """The data bands as (rows, columns, bands). Nodata, masked and fully transparent values are NaN."""
        dtype = np.result_type(self.dataset.dtypes[0], np.float32)
        # GDAL derives a mask from alpha only in some layouts, and also from a data band that is labelled alpha.
        use_mask = rasterio.enums.MaskFlags.alpha not in self.dataset.mask_flag_enums[0]
        values = _read_bands(self.dataset, self.path, self.bands, window=window, masked=use_mask, out_dtype=dtype)
        values = np.ma.filled(values, np.nan)
        values[np.abs(values) > 1e30] = np.nan  # infinities and the usual float fill values, declared or not
        if self.alpha_bands:
            values[:, ~_read_bands(self.dataset, self.path, self.alpha_bands, window=window).all(axis=0)] = np.nan
        return np.ascontiguousarray(np.moveaxis(values, 0, 2))

    def list_windows(self, tile_size: int) -> list[Window]:
        """Square windows that cover the raster, in row-major order."""
        row_ranges, column_ranges = (
            [(start, min(start + tile_size, length)) for start in range(0, length, tile_size)]
            for length in self.dataset.shape
        )
        return list(product(row_ranges, column_ranges))


def compute_tile_size(max_size: int, *rasters: Raster | None) -> int:
    """`max_size`, reduced until a tile of all the bands fits in memory. GeoTIFF requires a multiple of 16."""
    band_count = sum(len(raster.bands) for raster in rasters if raster)
    return min(max_size, int((_MAX_TILE_VALUES / band_count) ** 0.5) // 16 * 16)


@contextmanager
def configure_gdal() -> Iterator[None]:
    """Bound GDAL's block cache, which would otherwise grow with the raster, and store masks inside the TIFF."""
    with rasterio.Env(GDAL_CACHEMAX=64 << 20, GDAL_TIFF_INTERNAL_MASK=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        warnings.simplefilter("ignore", rasterio.errors.NodataShadowWarning)  # `Raster.read` applies both
        yield


@contextmanager
def open_raster(path: PathLike) -> Iterator[Raster]:
    path = resolve_data_file(Path(path))
    with _open_dataset(path) as dataset:
        _validate_dataset(dataset, path)
        status = path.stat()
        has_alpha = bool(_list_labeled_alpha_bands(dataset))
        alpha_bands = _detect_alpha_bands(path.absolute(), status.st_mtime_ns, status.st_size) if has_alpha else []
        yield Raster(dataset, path, alpha_bands)


@contextmanager
def open_reference(path: PathLike | None, raster: Raster) -> Iterator[Raster | None]:
    """The raster at `path`, resampled to the grid of `raster`. None if `path` is None or the two are disjoint."""
    with ExitStack() as stack:
        reference = None if path is None else stack.enter_context(open_raster(path))
        if reference is None:
            yield None
            return
        source = reference.dataset
        target = raster.dataset
        lacks_georeferencing = (
            target.transform.is_identity or source.transform.is_identity or bool(target.crs) != bool(source.crs)
        )
        has_same_grid = target.shape == source.shape and target.transform == source.transform
        if has_same_grid and (lacks_georeferencing or target.crs == source.crs):
            yield reference
            return
        if lacks_georeferencing:
            raise ValueError(f"cannot align {path} with {raster.path}: both need georeferencing, or the same grid")
        crs, source_crs = (dataset.crs or "EPSG:3857" for dataset in (target, source))  # any common CRS will do
        bounds = warp.transform_bounds(source_crs, crs, *_get_sorted_bounds(source))
        if not np.isfinite(bounds).all() or rasterio.coords.disjoint_bounds(bounds, _get_sorted_bounds(target)):
            yield None
            return
        grid = {"crs": crs, "transform": target.transform, "height": target.height, "width": target.width}
        options = {"dtype": "float32", "nodata": np.nan, "resampling": warp.Resampling.cubic}
        options["SRC_ALPHA_MAX"] = 1  # any nonzero alpha is opaque, as in `Raster.read`
        warped = stack.enter_context(vrt.WarpedVRT(source, src_crs=source_crs, **grid, **options))
        # The warper turns any band that is labelled alpha into its coverage mask.
        yield Raster(warped, reference.path, _list_labeled_alpha_bands(warped))


def _open_dataset(path: Path) -> Any:
    path.open("rb").close()  # raises the operating system's error for a missing or unreadable file
    try:
        # Other drivers, such as VRT, can refer to further files and URLs.
        return rasterio.open(path.absolute(), driver="GTiff" if path.suffix.lower() in TIFF_SUFFIXES else "ENVI")
    except rasterio.errors.RasterioError as error:
        raise ValueError(f"{path} is not a readable GeoTIFF (.tif), nor ENVI data beside its .hdr file") from error


def _read_bands(dataset: Any, path: Path, bands: list[int], **options: Any) -> NDArray[Any]:
    try:
        return dataset.read(bands, **options)
    except rasterio.errors.RasterioError as error:
        raise OSError(f"{path} is corrupt or truncated: {error.__cause__ or error}") from error


def _list_labeled_alpha_bands(dataset: Any) -> list[int]:
    return [band for band, color in zip(dataset.indexes, dataset.colorinterp, strict=True) if color.name == "alpha"]


@lru_cache(maxsize=4096)  # dictionary learning reopens a file for every tile
def _detect_alpha_bands(path: Path, modification_time: int, file_size: int) -> list[int]:
    """The bands that are labelled alpha and whose nonzero values are mostly opaque, that is, at their maximum.

    By default GDAL labels band 4 of any 8-bit GeoTIFF with 4 bands as alpha, even if it is near infrared.
    """
    alpha_bands = []
    with _open_dataset(path) as dataset:
        sample_shape = dataset.count, *(min(length, _ALPHA_SAMPLE_SIZE) for length in dataset.shape)
        sample = _read_bands(dataset, path, list(dataset.indexes), out_shape=sample_shape)
        is_fill = (sample == sample[0]).all(axis=0)
        for band in _list_labeled_alpha_bands(dataset):
            values = sample[band - 1][(sample[band - 1] > 0) & ~is_fill]
            if dataset.count > 1 and 2 * np.count_nonzero(values == values.max(initial=0)) >= len(values):
                alpha_bands.append(band)
    return alpha_bands


def _get_sorted_bounds(dataset: Any) -> tuple[float, ...]:
    left, bottom, right, top = dataset.bounds
    return min(left, right), min(bottom, top), max(left, right), max(bottom, top)


def _validate_dataset(dataset: Any, path: Path) -> None:
    if dataset.count > MAX_BAND_COUNT or dataset.height * dataset.width > MAX_RASTER_PIXELS:
        raise ValueError(f"{path} exceeds the limit of {MAX_BAND_COUNT} bands, or of {MAX_RASTER_PIXELS:,} pixels")
    if "complex" in dataset.dtypes[0] or dataset.colorinterp[0].name == "palette":
        raise ValueError(f"{path} holds complex numbers or palette indices, not intensities")
    header = dataset.tags(ns="ENVI")
    if dataset.driver == "ENVI" and header.get("file_compression", "0") == "0":  # GDAL would pad it with zeros
        expected_size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        if path.stat().st_size < expected_size + int(header.get("header_offset", 0)):
            raise OSError(f"{path} is truncated: its header declares {expected_size:,} bytes")
