"""Import of scans that other programs recorded, and emulation of a camera from a complete scan."""

from .arrays import import_recording
from .one_pix import import_one_pix
from .patterns import import_scan
from .recorded_scan import RecordedScan
from .spas import import_spas

__all__ = ["RecordedScan", "import_one_pix", "import_recording", "import_scan", "import_spas"]
