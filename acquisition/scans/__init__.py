"""Calibration and reconstruction of a finished recording, in which no exposure can be added or repeated.

Walsh, Fourier and raster scans are demodulated, and inverted by a fast transform. Any other masks are `unstructured`.
"""

from .calibrating import estimate_calibration
from .reconstructing import invert_complete_scan, reconstruct_recording

__all__ = ["estimate_calibration", "invert_complete_scan", "reconstruct_recording"]
