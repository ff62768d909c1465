"""A DMD on Texas Instruments' DLPC900 controller, through hidapi."""

from .driver import Dlpc900

__all__ = ["Dlpc900"]
