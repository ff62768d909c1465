"""Adaptive single-pixel imaging: learn a model, calibrate a bench, acquire a picture."""

from .acquiring import acquire
from .calibration import Calibration, calibrate, check, load_calibration
from .controller.loop import Step
from .learning import learn
from .model import Model, load_model
from .replaying import load_run, reconstruct, replay
from .runs.outcome import ResultWarning
from .runs.result import AcquisitionInterrupted, Result
from .video.acquiring import acquire_video
from .video.frame import Frame
from .video.recording import Video, load_video

__all__ = [
    "AcquisitionInterrupted",
    "Calibration",
    "Frame",
    "Model",
    "Result",
    "ResultWarning",
    "Step",
    "Video",
    "acquire",
    "acquire_video",
    "calibrate",
    "check",
    "learn",
    "load_calibration",
    "load_model",
    "load_run",
    "load_video",
    "reconstruct",
    "replay",
]
