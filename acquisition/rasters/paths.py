"""File names of rasters: GeoTIFFs and their sidecars, and ENVI data with its header."""

from pathlib import Path

from ..io.atomic import PathLike
from ..io.images import list_files

TIFF_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff")
_ENVI_DATA_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".OVR", ".msk", ".MSK")  # metadata, overviews and masks


def list_raster_files(source: PathLike) -> list[Path]:
    """`source` itself if it is a file, or else the rasters in that directory and its subdirectories."""
    if not Path(source).is_dir():
        return [Path(source)]
    files = list_files(Path(source))
    header_stems = {str(file.with_suffix("")).lower() for file in files if file.suffix.lower() == ".hdr"}
    rasters = [file for file in files if file.suffix.lower() in TIFF_SUFFIXES or _get_header_stems(file) & header_stems]
    if not rasters:
        raise ValueError(f"there are no GeoTIFF or ENVI rasters in {source}")
    return rasters


def list_sidecar_paths(path: Path) -> list[Path]:
    """Where GDAL looks for files that override or supplement the raster at `path`."""
    return [path.with_name(path.name + suffix) for suffix in _SIDECAR_SUFFIXES]


def resolve_data_file(path: Path) -> Path:
    """The data file of an ENVI header. Any other `path` is returned unchanged."""
    if path.suffix.lower() != ".hdr" or not path.exists():
        return path
    stem = str(path.with_suffix("")).lower()
    candidates = [file for file in path.parent.iterdir() if stem in _get_header_stems(file)]
    if len(candidates) != 1:
        raise ValueError(f"the header {path} matches {len(candidates)} data files: pass the data file instead")
    return candidates[0]


def _get_header_stems(data_file: Path) -> set[str]:
    """The possible paths of the ENVI header of `data_file`, in lower case and without ".hdr"."""
    stems = {str(data_file).lower()}
    if data_file.suffix.lower() in _ENVI_DATA_SUFFIXES:
        stems.add(str(data_file.with_suffix("")).lower())
    return stems
