"""The two experiments of Soni and Haupt, "Learning sparse representations for adaptive compressive sensing"."""

from .figures import add_reproduction_sections
from .reproduction import Reproduction

__all__ = ["Reproduction", "add_reproduction_sections"]
