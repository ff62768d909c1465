"""A board with our firmware, as the detector of a rig file."""

from typing import Any

from pydantic import Field

from ..board import BoardDetector
from ..board.session import MAX_INTEGRATION_TIME, MIN_INTEGRATION_TIME
from ..config import ConfigModel, validate_config


class Board(BoardDetector):
    class Options(ConfigModel):
        port: str
        triggered: bool = False  # the mask's trigger pulses start the readings
        integration_time: float | None = Field(None, ge=MIN_INTEGRATION_TIME, le=MAX_INTEGRATION_TIME)

    def __init__(self, **options: Any) -> None:
        config = validate_config(options, self.Options, "board")
        super().__init__(config.port, config.triggered)
        if config.integration_time is not None:
            self.integration_time = config.integration_time
