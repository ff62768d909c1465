import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import savemat

from acquisition import learn, load_run, reconstruct, samples
from acquisition.metrics import compute_brightness_scale, compute_rms
from acquisition.recorded import import_recording
from laser_cli.main import main


def simulate_readings(masks, scene, offset=70.0, noise_std=0.0):
    intensity = np.tensordot(masks, scene, 2)
    return offset + 3 * np.random.default_rng(0).normal(intensity, noise_std)


def compute_scaled_rmse(image, scene):
    return compute_rms(image * compute_brightness_scale(image, scene) - scene)


@pytest.mark.parametrize("order", [np.arange(512), np.random.default_rng(0).permutation(512), np.arange(1024) % 512])
def test_hadamard_pairs_in_any_order_recover_the_scene(order, hadamard_pairs, scene):
    result = import_recording(hadamard_pairs[order], simulate_readings(hadamard_pairs[order], scene))
    assert np.allclose(result.image, scene, atol=1e-4)
    assert not result.calibrated
    assert not result.notes


def test_signed_masks_recover_the_scene_without_an_offset(hadamard_pairs, scene):
    signed = hadamard_pairs[::2].astype(int) - hadamard_pairs[1::2]
    assert np.allclose(import_recording(signed, simulate_readings(signed, scene, 0)).image, scene, atol=1e-4)


def test_unpaired_masks_confine_the_offset_error_to_the_first_pixel(hadamard_pairs, scene):
    image = import_recording(hadamard_pairs[::2], simulate_readings(hadamard_pairs[::2], scene)).image
    assert np.allclose(image.ravel()[1:], scene.ravel()[1:], atol=2e-3)
    assert abs(image[0, 0] - scene[0, 0]) < 0.15


def test_negative_gain_gives_the_same_picture(hadamard_pairs, scene):
    assert np.allclose(
        import_recording(hadamard_pairs, -simulate_readings(hadamard_pairs, scene)).image, scene, atol=1e-4
    )


def test_nan_reading_is_excluded_and_reported(hadamard_pairs, scene):
    readings = simulate_readings(hadamard_pairs, scene)
    readings[9] = np.nan
    result = import_recording(hadamard_pairs, readings)
    assert np.allclose(result.image, scene, atol=1e-4)
    assert "1 of 512" in result.notes[0]


def test_noise_variance_is_estimated(hadamard_pairs, scene):
    noise = import_recording(
        hadamard_pairs, simulate_readings(hadamard_pairs, scene, noise_std=0.2)
    ).run.calibration.noise
    assert noise.floor**0.5 == pytest.approx(0.2, rel=0.15)


@pytest.mark.usefixtures("small_mixtures")
def test_model_reduces_the_error_of_an_undersampled_random_scan():
    scene, *training_images = samples.generated("parts", 61, (16, 16))
    masks = np.random.default_rng(0).integers(2, size=(90, 16, 16))
    result = import_recording(masks, simulate_readings(masks, scene, noise_std=0.01))
    model = learn(np.array(training_images), quick=True)
    assert (
        compute_scaled_rmse(reconstruct(result, model).image, scene)
        < compute_scaled_rmse(result.image, scene)
        < scene.std()
    )


def test_unidentifiable_offset_is_reported(scene):
    masks = np.eye(256).reshape(-1, 16, 16)
    result = import_recording(masks, simulate_readings(masks, scene, 0))
    assert "offset" in result.notes[-1]
    assert compute_scaled_rmse(result.image, scene) < 1e-6


def test_square_random_mask_matrix_does_not_amplify_noise(scene):
    masks = np.random.default_rng(0).integers(2, size=(256, 16, 16))
    assert (
        compute_scaled_rmse(import_recording(masks, simulate_readings(masks, scene, noise_std=0.3)).image, scene)
        < 0.5 * scene.std()
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_matrix_of_readings_has_an_element_for_each_mask(as_text, hadamard_pairs, scene, tmp_path):
    signed = hadamard_pairs[::2].astype(int) - hadamard_pairs[1::2]
    matrix = simulate_readings(signed, scene, 0).reshape(16, 16)
    np.savetxt(tmp_path / "matrix.txt", matrix)
    image = import_recording(signed.reshape(256, -1), tmp_path / "matrix.txt" if as_text else matrix).image
    assert np.allclose(image, scene, atol=1e-4)


@pytest.mark.parametrize("readings_shape", [(256, 2), (512,)])
@pytest.mark.parametrize("is_signed", [False, True])
def test_pairs_give_each_mask_two_readings(readings_shape, is_signed, hadamard_pairs, scene):
    masks = hadamard_pairs[::2].astype(int) - is_signed * hadamard_pairs[1::2]
    result = import_recording(masks, simulate_readings(hadamard_pairs, scene).reshape(readings_shape), pairs=True)
    assert np.allclose(result.image, scene, atol=1e-4)
    assert np.array_equal(result.masks[:], hadamard_pairs)


def test_pair_columns_are_not_taken_for_channels_of_signed_masks(hadamard_pairs, scene):
    signed = hadamard_pairs[::2].astype(int) - hadamard_pairs[1::2]
    with pytest.raises(ValueError, match="set pairs"):
        import_recording(signed, simulate_readings(hadamard_pairs, scene).reshape(-1, 2))


def test_measured_masks_with_a_few_negative_values_keep_their_offset(scene):
    rng = np.random.default_rng(0)
    speckle = rng.exponential(size=(300, 16, 16))
    measured = rng.normal(speckle, 0.02)
    assert measured.min() < 0
    result = import_recording(measured, simulate_readings(speckle, scene, offset=200))
    assert not result.camera.signed
    assert result.run.calibration.offset == pytest.approx(200, rel=0.1)


def test_channel_without_readings_is_zero_and_keeps_the_others(hadamard_pairs, scene):
    readings = np.column_stack([simulate_readings(hadamard_pairs, scene), np.full(512, np.nan)])
    assert np.allclose(import_recording(hadamard_pairs, readings).image, scene[..., None] * [2, 0])


def test_bands_average_the_channels(hadamard_pairs, scene):
    readings = simulate_readings(hadamard_pairs, scene[..., None] * [0.4, 0.8, 1.2, 1.6])
    assert np.allclose(import_recording(hadamard_pairs, readings, bands=2).image, scene[..., None] * [0.6, 1.4])


def save_hdf5_mat(path, variables):
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        file.update({name: value.T for name, value in variables.items()})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [savemat, save_hdf5_mat])
@pytest.mark.parametrize("is_flattened", [False, True])
def test_mat_file_is_read_in_column_major_order(save, is_flattened, hadamard_pairs, scene, tmp_path):
    masks = np.moveaxis(hadamard_pairs, 0, -1).astype(np.uint8)
    variables = {
        "H": masks.reshape(256, -1, order="F").T if is_flattened else masks,
        "y": simulate_readings(hadamard_pairs, scene)[None],
    }
    save(tmp_path / "scan.MAT", variables | {"size": np.array([[16, 16]])})
    assert np.allclose(import_recording(tmp_path / "scan.MAT", tmp_path / "scan.MAT").image, scene, atol=1e-4)


def test_ambiguous_readings_variable_requires_column(hadamard_pairs, scene, tmp_path):
    np.savez(tmp_path / "y.npz", time=np.arange(512.0), volts=simulate_readings(hadamard_pairs, scene))
    with pytest.raises(ValueError, match="time, volts"):
        import_recording(hadamard_pairs, tmp_path / "y.npz")
    assert np.allclose(import_recording(hadamard_pairs, tmp_path / "y.npz", column="volts").image, scene, atol=1e-4)


@pytest.mark.parametrize(
    ("masks", "readings", "message"),
    [
        (np.eye(16), np.arange(15.0), "15 readings don't match"),
        (np.eye(12), np.arange(12.0), "give their shape"),
        (np.ones((9, 4, 4)), np.arange(9.0), "not all equal"),
        (np.full((9, 4, 4), np.nan), np.arange(9.0), "finite"),
        (np.eye(16), np.ones(16), "every reading is the same"),
        (np.eye(16), np.full(16, np.nan), "0 valid readings"),
        (np.eye(16), np.arange(16) * 1j, "real numbers"),
        (np.broadcast_to(1, (5, 768, 1024)), np.arange(5.0), "limit of 256x256"),
    ],
)
def test_invalid_arrays_raise_value_error(masks, readings, message):
    with pytest.raises(ValueError, match=message):
        import_recording(masks, readings)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat"])
def test_truncated_file_error_names_the_file(name, tmp_path):
    save = {".npy": np.save, ".npz": np.savez, ".mat": lambda path, array: savemat(path, {"a": array})}[name[1:]]
    save(tmp_path / name, np.eye(16))
    contents = (tmp_path / name).read_bytes()
    for length in range(0, len(contents) - 30, 37):
        (tmp_path / name).write_bytes(contents[:length])
        with pytest.raises(ValueError, match=name):
            import_recording(tmp_path / name, np.arange(16.0))


def test_pickled_array_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(ValueError, match="file of numbers"):
        import_recording(tmp_path / "a.npy", np.arange(2.0))


def test_import_command_writes_a_run_and_refuses_to_overwrite_it(hadamard_pairs, scene, tmp_path):
    np.save(tmp_path / "masks.npy", hadamard_pairs * np.uint8(255))
    np.savetxt(tmp_path / "readings.csv", simulate_readings(hadamard_pairs, scene), header="volts")
    command = ["import", f"{tmp_path}/readings.csv", "--masks", f"{tmp_path}/masks.npy", "-o", f"{tmp_path}/a.run"]
    assert [CliRunner().invoke(main, command).exit_code for _ in range(2)] == [0, 1]
    result = load_run(tmp_path / "a.run")
    assert np.allclose(result.image, scene, atol=1e-4)
    assert np.array_equal(result.masks[:], hadamard_pairs)
