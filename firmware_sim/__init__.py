"""A simulated board, link and optics around the real firmware."""

from .camera import SimulatedCamera, simulate
from .ideal import IdealSensor
from .moving_scene import MovingScene
from .rig import RIGS, Faults, Rig

__all__ = ["RIGS", "Faults", "IdealSensor", "MovingScene", "Rig", "SimulatedCamera", "simulate"]
