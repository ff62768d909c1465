"""The error for an uncorrectable bench fault, and the limit and messages that several checks share."""

from devices.errors import DeviceError

MAX_UNCORRECTED_LAG = 0.2  # settling error, as a fraction of a step

SATURATION_ADVICE = "Dim the light, or lower the detector's gain or integration time"
SETTLING_ADVICE = "Wait longer between showing a mask and reading it (`settle` in a rig file), or discard one reading"
NO_SIGNAL_MESSAGE = (
    "the readings don't follow the mask: the all-on and all-off readings are equal within the noise. Check that the "
    "lamp is on, the detector uncovered and below its full scale, and the mask settled before each reading"
)


class BenchFaultError(DeviceError):
    """A fault that calibration cannot correct. `topic` is the line of the diagnostic report that it fails."""

    def __init__(self, topic: str, message: str) -> None:
        super().__init__(message)
        self.topic = topic
