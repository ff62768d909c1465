"""The firmware's hardware abstraction: pins, ADC and clock."""

TICK_PERIOD = 1 << 30  # MicroPython's microsecond counter wraps at this value, every 18 minutes


class Board:
    """The interface that the command loop uses. A plain class, since MicroPython has no abstract classes."""

    description: dict  # sent to the host; docs/protocol.md lists the keys
    memory: memoryview  # storage for packed masks
    pulses = 0  # rising edges counted on the trigger input

    def ticks(self) -> int:
        """Return the time in microseconds, modulo TICK_PERIOD."""
        raise NotImplementedError

    def show(self, packed: memoryview) -> int:
        """Display a packed mask, and return its settling time in microseconds."""
        raise NotImplementedError

    def blank(self) -> None:
        raise NotImplementedError

    def integrate(self, microseconds: int) -> None:
        """Start an integration of the given duration."""
        raise NotImplementedError

    def read(self) -> list[float]:
        """End the integration, and return one value per channel."""
        raise NotImplementedError
