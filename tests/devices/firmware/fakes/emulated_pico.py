"""A board for rp2040py's --board-spec: a Pico wired to the panel."""

import sys
from dataclasses import replace
from pathlib import Path

from rp2040py.boards import BOARDS
from rp2040py.gpio_pin import GPIOPinState

sys.path.append(str(Path(__file__).parent))


class Wiring:
    def attach(self, chip):
        from panel import FakePanel

        panel = FakePanel(white_intensity=100)
        spi = chip.spi[1]
        transmit_alarm = chip.clock.create_alarm(lambda: spi.complete_transmit(0))

        def on_transmit(byte):
            if chip.gpio[9].value == GPIOPinState.LOW:
                panel.write(chip.gpio[8].value == GPIOPinState.HIGH, bytes([byte]))
            transmit_alarm.schedule(256)  # nanoseconds

        def on_trigger_out(state, _):
            if state == GPIOPinState.HIGH:
                chip.adc.channel_values[0] = panel.read_adc_counts()

        spi.on_transmit = on_transmit
        chip.gpio[15].add_listener(on_trigger_out)


BOARD = replace(BOARDS["pico"], extras=(*BOARDS["pico"].extras, Wiring))
