import numpy as np
import pytest
from click.testing import CliRunner
from scipy.linalg import hadamard

from acquisition import load_run, samples
from acquisition.recorded import import_one_pix
from laser_cli.main import main

SPECTRUM = np.array([0.4, 0.8, 1.2, 1.6])
HADAMARD_NAMES = [f"{part}({row},{column})" for row, column in np.ndindex(16, 16) for part in ("Hpos", "Hneg")]


def write_directory(directory, masks, scene, names, method):
    """Write the files of the current release, or for a Fourier scan those of an early one."""
    is_early = method == "FourierSplit"
    np.save(
        directory / "spectra_01_02_2024.npy", np.float32(900 + 20 * np.tensordot(masks, scene, 2)[:, None] * SPECTRUM)
    )
    np.save(directory / "wavelengths_01_02_2024.npy", [500.0, 510, 520, 530])
    np.save(directory / f"{'pattern' if is_early else 'patterns'}_order_01_02_2024.npy", names)
    if is_early:
        name, text = "Acquisition", f"Acquisition method : {method}\nAcquisition time : 12.5 s\n"
    else:
        name, text = "raw_acquisition", f"Imaging method: {method}\nAcquisition duration: 12.5 s\n"
    (directory / f"{name}_parameters_01_02_2024.txt").write_text(f"ONE-PIX\n-----\n\n{text}")
    return directory


@pytest.mark.parametrize("method", ["HadamardWalshSplit", "HadamardSplit"])
def test_hadamard_directory_imports_with_its_wavelengths(method, hadamard_pairs, scene, tmp_path):
    sylvester_pairs = np.stack([hadamard(256) > 0, hadamard(256) < 0], axis=1).reshape(-1, 16, 16)
    write_directory(tmp_path, hadamard_pairs if "Walsh" in method else sylvester_pairs, scene, HADAMARD_NAMES, method)
    assert CliRunner().invoke(main, ["import", str(tmp_path), "--bands", "2", "-o", f"{tmp_path}/a.run"]).exit_code == 0
    result = load_run(tmp_path / "a.run")
    assert np.allclose(result.image, scene[..., None] * [0.6, 1.4], atol=1e-4)
    assert result.settings["wavelengths"] == [505, 525]
    assert result.bench_time == 12.5
    assert not result.notes


def test_rectified_fourier_directory_recovers_the_cube(tmp_path):
    scene = samples.photographs(1, (11, 11))[0]
    y, x = np.indices(scene.shape)
    names, masks = [], []
    for column, row in np.ndindex(6, 11):
        angle = 2 * np.pi * ((row - 5) * y + column * x) / 11
        names += [f"{part}({row},{column})" for part in ("posr", "negr", "posim", "negim")]
        masks += [wave.clip(0) for wave in (np.cos(angle), -np.cos(angle), np.sin(angle), -np.sin(angle))]
    result = import_one_pix(write_directory(tmp_path, np.array(masks), scene, names, "FourierSplit"))
    assert np.allclose(result.masks[:], masks)
    assert np.allclose(result.image, scene[..., None] / scene.mean() / 2 * SPECTRUM, atol=1e-3)
    assert not result.notes


@pytest.mark.parametrize(
    ("names", "method", "message"),
    [
        (HADAMARD_NAMES, "Addressing", "names Addressing"),
        (HADAMARD_NAMES[:-2], "HadamardSplit", "for 510 patterns"),
        (["posr(0,0)"] * 512, "HadamardSplit", "not a pattern name"),
        (np.array(HADAMARD_NAMES, object), "HadamardSplit", "not a .npy file of pattern names"),
    ],
)
def test_unsupported_or_inconsistent_directory_is_rejected(names, method, message, hadamard_pairs, scene, tmp_path):
    with pytest.raises(ValueError, match=message):
        import_one_pix(write_directory(tmp_path, hadamard_pairs, scene, names, method))
