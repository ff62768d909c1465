"""The camera interface, and drivers for physical devices."""

from .callback import CallbackCamera
from .camera import Camera, Costs, Description, Readings
from .components import Detector, Mask, SequencedMask
from .connection import connect
from .errors import DeviceError, MissingExtra
from .mask_bank import IndexedMasks, MaskBank
from .paired_camera import PairedCamera

__all__ = [
    "CallbackCamera",
    "Camera",
    "Costs",
    "Description",
    "Detector",
    "DeviceError",
    "IndexedMasks",
    "Mask",
    "MaskBank",
    "MissingExtra",
    "PairedCamera",
    "Readings",
    "SequencedMask",
    "connect",
]
