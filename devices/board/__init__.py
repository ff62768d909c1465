"""Host-side drivers for a board that runs `devices.firmware`."""

from .camera import BoardCamera, open_board
from .detector import BoardDetector

__all__ = ["BoardCamera", "BoardDetector", "open_board"]
