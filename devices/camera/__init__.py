"""The camera interface."""

from .base import MIN_HOLD_SECONDS, Camera
from .description import Costs, Description, validate_monitor
from .readings import Readings

__all__ = ["MIN_HOLD_SECONDS", "Camera", "Costs", "Description", "Readings", "validate_monitor"]
