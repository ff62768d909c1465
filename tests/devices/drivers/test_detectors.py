import termios
import time
from contextlib import closing
from itertools import chain, count, cycle, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devices import DeviceError, connect
from devices.drivers.arduino import Arduino
from devices.drivers.scpi import Scpi
from devices.drivers.text import parse_numbers


class FakeLamp:
    level = 0.5

    def __call__(self):
        return self.level


def open_arduino(sketch, **options):
    return closing(Arduino(sketch.port, **{"baud": 115200} | options))


def open_scpi(meter, **options):
    return closing(Scpi(f"ASRL{meter.port}::INSTR", library="@py", **options))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("512", [512]),
        ("A0: 512\tA1=-3.5", [512, -3.5]),
        ("sensor_2:7;8", [7, 8]),
        ("+1.25E-09A,.5 V", [1.25e-9, 0.5]),
        ("Ready v1.2, info", []),
        ("ovf, -inf, NaN", [np.nan] * 3),
    ],
)
def test_parse_numbers_accepts_instrument_formats(line, expected):
    np.testing.assert_array_equal(parse_numbers(line), expected)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from([",", " ", "\t", "; "]), st.binary())
def test_parse_numbers_round_trips_floats_and_accepts_any_text(values, separator, noise):
    assert parse_numbers(separator.join(map(repr, values))) == values
    parse_numbers(noise.decode("latin-1"))


def test_arduino_discards_stale_lines(make_instrument):
    lamp = FakeLamp()
    with open_arduino(make_instrument("sketch", lamp), lines=1) as detector:
        for lamp.level in (0, 1, 0.3, 0.9):
            assert detector.read() == [round(20 + 900 * lamp.level)]
            time.sleep(0.05)  # stale lines accumulate


def test_arduino_tolerates_slow_boot_and_banner(make_instrument):
    sketch = make_instrument("sketch", FakeLamp(), banner=b"\xff\xfe\x00 7\r\nPhotometer 2\r\n", boot_time=0.3)
    with open_arduino(sketch, lines=1) as detector:
        assert detector.read() == [470]


@pytest.mark.parametrize("corrupted", [b"47\r\n", b"470470\r\n", b"4\xb70\r\n", b"870\r\n", b"4 0\r\n"])
def test_arduino_rejects_corrupted_line(make_instrument, corrupted):
    lines = cycle([b"470\r\n"] * 4 + [corrupted])
    with open_arduino(make_instrument("sketch", FakeLamp(), format_line=lambda value: next(lines))) as detector:
        assert detector.read() == [470]


@pytest.mark.parametrize("terminator", [b"\r\n", b"\r"])
@pytest.mark.parametrize("line_count", [1, 3])
def test_arduino_skips_cut_line_and_banner_of_every_reset(make_instrument, terminator, line_count):
    boot_lines = [b"47", b"boot mode 3", b"115200", b"Photometer 1.2", b"ready"]
    sketch = make_instrument("sketch", FakeLamp(), format_line=lambda value: b"470" + terminator)
    with open_arduino(sketch, lines=line_count) as detector:
        discard_stale_input = detector._discard_stale_input

        def reset_during_reading():
            discard_stale_input()
            lines = chain([b"470"], boot_lines, repeat(b"470"))
            sketch.format_line = lambda value: next(lines) + terminator

        detector._discard_stale_input = reset_during_reading
        sketch.format_line = lambda value: b""
        for _ in range(4):
            assert detector.read() == [470]
            sketch.format_line = lambda value: b""


def test_arduino_accepts_labels_that_change_and_separator_lines(make_instrument):
    lamp = FakeLamp()
    labels = [b"dark", b"bright"]
    sketch = make_instrument("sketch", lamp, format_line=lambda value: b"%4d %s\n---\n" % (value, labels[value > 500]))
    with open_arduino(sketch, lines=1) as detector:
        for lamp.level in (0, 1, 0.5):
            assert detector.read() == [20 + 900 * lamp.level]


def test_arduino_clipped_sample_saturates_reading(make_instrument):
    lines = cycle([b"1021\n", b"1023\n", b"1020\n", b"1022\n", b"1019\n"])
    with open_arduino(make_instrument("sketch", FakeLamp(), format_line=lambda value: next(lines))) as detector:
        assert detector.read() == [detector.full_scale]


def test_arduino_reads_two_channels(make_instrument):
    sketch = make_instrument("sketch", FakeLamp(), format_line=lambda value: b"%d,800\n" % value)
    with open_arduino(sketch, channels=2) as detector:
        assert detector.read().tolist() == [470, 800]
    with pytest.raises(DeviceError, match=r"470,800.*`channels`"):
        open_arduino(sketch, timeout=0.5)


@pytest.mark.parametrize(("line", "message"), [(b"", "no data from"), (b"\xf8\x80\x00", "check `baud`")])
def test_arduino_distinguishes_no_data_from_wrong_baud_rate(make_instrument, line, message):
    with pytest.raises(DeviceError, match=message):
        open_arduino(make_instrument("sketch", FakeLamp(), format_line=lambda value: line), timeout=0.5)


@pytest.mark.parametrize("detector", ["arduino", "scpi"])
def test_disconnected_detector_raises_on_every_read(write_rig_file, detector):
    path, instrument = write_rig_file("vialux", detector)
    with connect(path) as camera:
        instrument.disconnect()
        for _ in range(2):
            with pytest.raises(DeviceError, match=instrument.port):
                camera.measure(np.ones((1, 12, 16)))


def test_scpi_sends_setup_commands_and_reads(make_instrument):
    meter = make_instrument("meter", FakeLamp())
    with open_scpi(meter, setup=["CONF:CURR"]) as detector:
        assert (detector.name, detector.read()) == ("Example Instruments PM-1 0042", [-5.2e-7])
    assert meter.commands[-6:] == ["*CLS", "CONF:CURR", "SYST:ERR?", "READ?", "READ?", "READ?"]
    with pytest.raises(DeviceError, match=r"rejected 'CNOF'.*Undefined header"):
        open_scpi(meter, setup=["CNOF"])
    with pytest.raises(ValueError, match="earlier mask"):
        open_scpi(meter, query=":fetch?")


@pytest.mark.parametrize(
    "reply_fault",
    [lambda reply: None, lambda reply: reply[:9], lambda reply: b"-5.2#0E-07\n"],
    ids=["late", "truncated", "garbled"],
)
def test_scpi_resynchronizes_after_invalid_reply(make_instrument, reply_fault):
    levels = count()
    meter = make_instrument("meter", lambda: next(levels))
    with open_scpi(meter, timeout=0.7, read_time=0.1) as detector:
        meter.reply_faults.append(reply_fault)
        with pytest.raises(DeviceError, match=r"no complete reply|not 1 number"):
            detector.read()
        assert [detector.read(), detector.read()] == [[-1.02e-6], [-2.02e-6]]


@pytest.mark.parametrize("partial_command", [b"REA", b"READ?"])
def test_scpi_recovers_from_partial_command_of_earlier_host(make_instrument, partial_command):
    lamp = FakeLamp()
    with open_scpi(make_instrument("meter", lamp, partial_command=partial_command)) as detector:
        lamp.level = 1
        assert detector.read() == [-1.02e-6]


def test_scpi_overload_gives_invalid_reading(write_rig_file):
    path, meter = write_rig_file("vialux", "scpi")
    with connect(path) as camera:
        meter.reply_faults += [lambda reply: b"-9.9E37\n", lambda reply: b"+9.91E+37\n"]
        assert camera.measure(np.ones((3, 12, 16))).valid.tolist() == [False, False, True]


def test_scpi_reports_port_without_instrument(make_instrument):
    with pytest.raises(DeviceError, match=r"no complete reply.*`stop_bits`"):
        open_scpi(make_instrument("sketch", FakeLamp(), format_line=lambda value: b""), timeout=0.2)
    with pytest.raises(DeviceError, match="check that it is a SCPI instrument"):
        open_scpi(make_instrument("sketch", FakeLamp()))


@pytest.mark.parametrize("quirk", [{"terminator": b"\r"}, {"min_interval": 0.07}], ids=["CR", "pause"])
def test_scpi_detects_line_ending_and_pause(make_instrument, quirk):
    meter = make_instrument("meter", FakeLamp(), **quirk)
    with open_scpi(meter, setup=["CONF:CURR"], timeout=0.7, read_time=0.1) as detector:
        assert [detector.read(), detector.read()] == [[-5.2e-7]] * 2
    assert "CONF:CURR" in meter.commands


def test_scpi_sets_stop_bits(make_instrument):
    meter = make_instrument("meter", FakeLamp())
    with open_scpi(meter, stop_bits=2, parity="none", data_bits=8):
        assert termios.tcgetattr(meter._slave)[2] & termios.CSTOPB


def test_scpi_never_takes_timestamp_for_light(make_instrument):
    meter = make_instrument("meter", FakeLamp())
    meter.extra_fields = b"A,+1.234E+02,+0.000E+00"
    with pytest.raises(DeviceError, match=r"Turn off any timestamp.*FORM:ELEM READ"):
        open_scpi(meter)
    meter.identity = b"KEITHLEY INSTRUMENTS INC.,MODEL 6485,1234567,B03"
    with pytest.raises(DeviceError, match="not 3 number"):
        open_scpi(meter, channels=3)
    with open_scpi(meter) as detector:
        assert detector.read() == [-5.2e-7]


def test_scpi_declares_time_of_a_reading(make_instrument):
    meter = make_instrument("meter", FakeLamp(), read_time=0.1)
    with open_scpi(meter) as detector:
        assert detector.read_duration >= 0.1
    with open_scpi(meter, read_time=0.3) as detector:
        assert detector.read_duration == 0.3
