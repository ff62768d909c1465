import numpy as np
import pytest

from acquisition import acquire, load_run
from devices import DeviceError, connect

OPTIONS = "bands = 4\nwavelength_range = [499.5, 699.5]"
BAND_CENTRES = [524.5, 574.5, 624.5, 674.5]


def test_bands_average_fresh_spectra(write_rig_file):
    path, spectrometer = write_rig_file("vialux", "ocean", OPTIONS)
    levels = np.array([1, 0, 0.5, 1])
    with connect(path) as camera:
        camera.integration_time = 0.02
        values = camera.measure(np.multiply.outer(levels, np.ones((12, 16)))).values
        assert camera.description.settings["integration_time"] == 0.02
    assert values == pytest.approx(1000 + 20_000 * np.outer(levels, 1 + np.divide(BAND_CENTRES, 400)))
    assert not spectrometer.is_open


def test_wavelengths_reach_the_run_file(write_rig_file, tmp_path):
    with connect(write_rig_file("vialux", "ocean", OPTIONS)[0]) as camera:
        acquire(camera, strategy="raster", record=tmp_path / "cube.run")
    result = load_run(tmp_path / "cube.run")
    assert result.image.shape == (12, 16, 4)
    assert list(result.wavelengths) == pytest.approx(BAND_CENTRES)


@pytest.mark.parametrize(("pixel", "is_valid"), [(150, False), (20, True)])
def test_one_clipped_pixel_in_range_invalidates_reading(write_rig_file, pixel, is_valid):
    path, spectrometer = write_rig_file("vialux", "ocean", OPTIONS)
    spectrometer.lamp[pixel] = 100
    with connect(path) as camera:
        assert camera.measure(np.ones((1, 12, 16))).valid.tolist() == [is_valid]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ("serial = 'S2'", DeviceError, "No device attached with serial number 'S2'"),
        ("integration_time = 1e-5", ValueError, "from 0.001 to 65 s"),
        ("wavelength_range = [0.4, 0.7]", ValueError, "covers 400 to 799 nm"),
    ],
)
def test_invalid_option_is_reported_and_spectrometer_is_released(write_rig_file, options, error, message):
    path, spectrometer = write_rig_file("vialux", "ocean", options)
    with pytest.raises(error, match=message):
        connect(path)
    assert not spectrometer.is_open


def test_disconnected_spectrometer_raises(write_rig_file):
    path, spectrometer = write_rig_file("vialux", "ocean")
    with connect(path) as camera:
        spectrometer.is_connected = False
        with pytest.raises(DeviceError, match="Ocean FLAME S1: No such device"):
            camera.measure(np.ones((1, 12, 16)))
