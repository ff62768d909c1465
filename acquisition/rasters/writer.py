"""Writing a GeoTIFF with the format and metadata of a template raster, one window at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from ..io.atomic import validate_output_path, write_atomically
from .paths import list_sidecar_paths
from .reader import Raster, Window, open_raster, rasterio

_METADATA_DOMAINS = (None, "IMAGERY")  # IMAGERY holds wavelengths, bandwidths and the acquisition time


def validate_geotiff_path(path: Path, overwrite: bool) -> None:
    """Raise unless a GeoTIFF can be written at `path`. Existing sidecar files also require `overwrite`."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise ValueError(f"the output is a GeoTIFF, so its name must end in .tif, unlike {path}")
    for file in (path, *list_sidecar_paths(path)):
        validate_output_path(file, overwrite)


@contextmanager
def open_writer(
    path: Path, template: Raster, tile_size: int, overwrite: bool
) -> Iterator[Callable[[Window, Array], None]]:
    """Yield a function that writes (rows, columns, bands) to a window. The file appears only once it is complete."""
    source = template.dataset
    profile = {name: source.profile[name] for name in ("height", "width", "count", "dtype", "nodata", "crs")}
    profile |= {"gcps": source.gcps[0], "crs": source.gcps[1]} if source.gcps[0] else {"transform": source.transform}
    profile |= {"tiled": True, "blockxsize": tile_size, "blockysize": tile_size}
    profile |= {"compress": "deflate", "bigtiff": "if_safer", "rpcs": source.rpcs}
    has_mask = source.mask_flag_enums[0] == [rasterio.enums.MaskFlags.per_dataset]

    def write_window(window: Window, image: Array) -> None:
        values = source.read(window=window)  # alpha and invalid values are copied unchanged
        for band, plane in zip(template.bands, np.moveaxis(image, 2, 0), strict=True):
            is_valid = np.isfinite(plane)
            values[band - 1][is_valid] = _cast_values(plane[is_valid], values[band - 1][is_valid], source.nodata)
        target.write(values, window=window)
        if has_mask:
            target.write_mask(source.read_masks(1, window=window), window=window)

    with _write_with_sidecars(path, overwrite) as temporary_path:
        with rasterio.open(temporary_path, "w", driver="GTiff", **profile) as target:
            _copy_metadata(source, target)
            yield write_window
        try:  # GDAL only logs an error in its final flush, so read everything back
            with open_raster(temporary_path) as output:
                for window in output.list_windows(tile_size):
                    output.read(window)
        except (OSError, ValueError) as error:
            raise OSError(f"could not write all of {path}: is the disk full?") from error


@contextmanager
def _write_with_sidecars(path: Path, overwrite: bool) -> Iterator[Path]:
    """`write_atomically`, after which the new file's sidecars replace all the old ones.

    GDAL stores a CRS that GeoTIFF keys cannot express in a sidecar, and prefers a stale sidecar to the file itself.
    """
    with ExitStack() as cleanup:
        with write_atomically(path, overwrite) as temporary_path:
            new_sidecars = list_sidecar_paths(temporary_path)
            for sidecar in new_sidecars:
                cleanup.callback(sidecar.unlink, missing_ok=True)
            yield temporary_path
        for sidecar in list_sidecar_paths(path):
            sidecar.unlink(missing_ok=True)
        for new_sidecar, sidecar in zip(new_sidecars, list_sidecar_paths(path), strict=True):
            if new_sidecar.exists():
                new_sidecar.move(sidecar)


def _cast_values(values: Array, originals: NDArray[Any], nodata: float | None) -> NDArray[Any]:
    """`values` in the dtype of `originals`. None of them becomes `nodata`."""
    is_integer = originals.dtype.kind in "iu"
    if is_integer:
        limits = np.iinfo(originals.dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    result = values.astype(originals.dtype)
    if nodata is not None:
        collides = result == nodata
        replacements = originals[collides]
        result[collides] = nodata + np.sign(replacements - np.float64(nodata)) if is_integer else replacements
    return result


def _copy_metadata(source: Any, target: Any) -> None:
    for name in ("descriptions", "scales", "offsets", "units", "colorinterp"):
        setattr(target, name, getattr(source, name))
    for band in (0, *source.indexes):
        for domain in _METADATA_DOMAINS:
            tags = {
                name: value
                for name, value in source.tags(band, domain).items()
                # Statistics describe the noisy input. The other two names are parameters of `update_tags`.
                if not name.startswith("STATISTICS_") and name not in ("bidx", "ns")
            }
            if tags:
                target.update_tags(band, domain, **tags)
