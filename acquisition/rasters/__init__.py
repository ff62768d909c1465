"""Remote-sensing images, streamed from GeoTIFF and ENVI files. It needs the extra "rasters"."""

from .denoise_file import denoise
from .dictionary import learn_dictionary

__all__ = ["denoise", "learn_dictionary"]
