import pytest
import serial

from devices import DeviceError
from devices.serial_port import SerialPort


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("FileNotFoundError(2, 'Das System kann die angegebene Datei nicht finden.', None, 2)", "no such port"),
        ("PermissionError(13, 'Access is denied.', None, 5)", "another program has it open"),
        ("OSError(22, 'The semaphore timeout period has expired.', None, 121)", "semaphore timeout"),
    ],
)
def test_windows_open_error_is_explained(monkeypatch, cause, message):
    def fail_as_on_windows(*arguments, **options):
        raise serial.SerialException(f"could not open port 'COM3': {cause}")

    monkeypatch.setattr(serial, "serial_for_url", fail_as_on_windows)
    with pytest.raises(DeviceError, match=f"can't open COM3: .*{message}"):
        SerialPort("COM3")
