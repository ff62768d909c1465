"""Estimation and correction of a bench's offset, gain, noise, lag, mask response and illumination."""

from .calibration import Calibration, load_calibration
from .converter import ReadingConverter
from .diagnostics import DiagnosticReport, check
from .procedure import calibrate
from .references import calibrate_from_references

__all__ = [
    "Calibration",
    "DiagnosticReport",
    "ReadingConverter",
    "calibrate",
    "calibrate_from_references",
    "check",
    "load_calibration",
]
