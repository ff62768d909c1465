"""The Pico's wiring settings. `laser flash --set NAME=VALUE` overrides a value for one board."""

# The detector, on ADC pins: GP26, GP27 or GP28
photodiode = 26
monitor = 0  # a second photodiode that measures only the lamp, or 0 for none
saturation = 1.9  # volts at which the amplifier clips; this suits an OPT101 on 3.3 V
integration_time = 0.1  # seconds: whole periods of 50 and 60 Hz mains, and of the display's refresh

# Trigger lines, for a host-driven mask
trigger_in = 14  # a rising edge starts a reading
trigger_out = 15  # high during each reading

# A 240x240 ST7789 display. The clock and the data belong to the same SPI bus.
spi = 1
spi_clock = 10
spi_data = 11
chip_select = 9
data_command = 8
reset = 12
backlight = 13
settling_time = 0.06  # seconds from drawing a mask to reading it

# The mask, drawn as large as fits
rows = 64
columns = 64
