"""One scan in the many forms that labs save it in, through `laser import`."""

import json

import numpy as np
import pytest
import scipy.io
import tifffile
from click.testing import CliRunner
from PIL import Image
from scipy.linalg import hadamard

from acquisition import samples
from acquisition.numerics.walsh import WalshTransform
from acquisition.recorded import import_scan
from laser_cli.main import main

SIDE = 16
SCENE = samples.photographs(1, (SIDE, SIDE), seed=3)[0]
SYLVESTER = hadamard(SIDE**2)
INDICES = np.arange(SIDE**2)
PAIRS = np.random.default_rng(0).normal(5 + np.stack([SYLVESTER > 0, SYLVESTER < 0], axis=1) @ SCENE.ravel(), 0.02)
POSITIVE, NEGATIVE = PAIRS.T
BY_SEQUENCY = (POSITIVE - NEGATIVE)[np.argsort(np.count_nonzero(np.diff(SYLVESTER), axis=1))]
SERPENTINE = np.where(np.arange(SIDE)[:, None] % 2, SCENE[:, ::-1], SCENE).ravel()
FREQUENCIES = np.array([(fy, fx) for fy in range(-SIDE // 2, SIDE // 2) for fx in range(SIDE // 2 + 1)])
ANGLES = 2 * np.pi * np.tensordot(FREQUENCIES, np.indices(SCENE.shape), 1) / SIDE
FOURIER = np.stack([np.sum(SCENE * (1 + np.cos(ANGLES + k * np.pi / 2)), axis=(1, 2)) for k in range(4)], axis=1)
FOURIER_ROWS = np.column_stack([FREQUENCIES.repeat(4, axis=0), np.arange(FOURIER.size) % 4, FOURIER.ravel()])
RANDOM_MASKS = np.random.default_rng(0).integers(2, size=(400, SIDE, SIDE), dtype=np.uint8)


def format_rows(rows, delimiter=","):
    return "\n".join(delimiter.join(map(str, row)) for row in rows)


def format_values(template):
    return "\n".join(template.format(index=index, value=value) for index, value in enumerate(POSITIVE))


def run_import(path, options):
    output = path.with_name("picture.npy")
    result = CliRunner().invoke(main, ["import", str(path), "--shape", "16x16", *options.split(), "-o", str(output)])
    return result, output


def assert_imports_scene(path, options):
    result, output = run_import(path, options)
    assert result.exit_code == 0, result.output
    assert np.corrcoef(np.load(output).ravel()[1:], SCENE.ravel()[1:])[0, 1] > 0.99  # the first absorbs an offset


def save_readings(directory, content):
    if isinstance(content, np.ndarray):
        np.save(path := directory / "readings.npy", content)
    else:
        (path := directory / "readings.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FOURIER_OPTIONS = "fourier --frequency-columns 1,2"
FORMS = {
    "array with an index": (np.column_stack([INDICES, PAIRS]), "hadamard --pairs"),
    "array with times": (np.column_stack([0.1 * INDICES, POSITIVE]), "hadamard"),
    "shuffled array": (np.column_stack([PAIRS, INDICES])[INDICES * 5 % 256], "hadamard --pairs --index-column 3"),
    "record array": (np.rec.fromarrays([INDICES, *PAIRS.T], names="i,p,n"), "hadamard --pairs --column p,n"),
    "two matrices": (PAIRS.T.reshape(2, SIDE, SIDE), "hadamard --pairs"),
    "text with times": (format_rows(zip(0.1 * INDICES, POSITIVE, strict=True)), "hadamard"),
    "two rows": (format_rows(PAIRS.T), "hadamard --pairs"),
    "UTF-16": (format_values("{value}").encode("utf-16"), "hadamard"),
    "Windows code page": (("I (µA)\n" + format_values("{value}")).encode("cp1252"), "hadamard"),
    "JSON": (json.dumps(POSITIVE.tolist()), "hadamard"),
    "serial monitor": (format_values("12:00:01.{index:03} -> {value:.2f}"), "hadamard"),
    "log": (format_values("mask {index}: {value:.2f} mV"), "hadamard"),
    "commented header": ("# a b c\n" + format_rows(PAIRS[:, [0, 1, 0]], " "), "hadamard --pairs --column c,b"),
    "row and column": (np.column_stack([*divmod(INDICES, SIDE), POSITIVE])[::-1], "hadamard --index-column 1,2"),
    "sequency": (BY_SEQUENCY, "sequency"),
    "serpentine": (SERPENTINE, "serpentine"),
    "phases in columns": (np.hstack([FREQUENCIES, FOURIER]), f"{FOURIER_OPTIONS} --phases 0,90,180,270"),
    "phases in rows": (FOURIER_ROWS[:, [0, 1, 3]], f"{FOURIER_OPTIONS} --phases 0,90,180,270"),
    "phases in π": (FOURIER_ROWS * [1, 1, 0.5, 1], f"{FOURIER_OPTIONS} --phase-column 3"),
    "cycles per pixel": (FOURIER_ROWS / [SIDE, SIDE, 4, 1], f"{FOURIER_OPTIONS} --phase-column 3"),
}


@pytest.mark.parametrize("name", FORMS)
def test_readings_import(name, tmp_path):
    content, options = FORMS[name]
    assert_imports_scene(save_readings(tmp_path, content), f"--patterns {options}")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PAIRS + np.random.default_rng(0).normal(0, 0.2, (256, 1)), "hadamard", "set pairs"),
        (np.column_stack([INDICES, POSITIVE])[INDICES * 5 % 256], "hadamard", "name it as index_column"),
        (format_values("{value:.2f} mV").replace("mV", "V", 1), "hadamard", "line 2 is in mV"),
        (SERPENTINE, "raster", "use the patterns serpentine"),
        (FOURIER_ROWS[:, [0, 1, 3]], f"{FOURIER_OPTIONS} --phases 0,120,240", "3 consecutive rows"),
        (np.column_stack([INDICES, INDICES, POSITIVE]), "walsh --index-column 1,2", "don't fit the shape"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "array",
)
def test_refusal_names_the_cause(content, options, message, tmp_path):
    result, output = run_import(save_readings(tmp_path, content), f"--patterns {options}")
    assert message in result.output
    assert not output.exists()


def test_matlab_struct_imports(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"scan": {"y": POSITIVE, "t": INDICES}, "dark": {"y": INDICES}})
    assert_imports_scene(tmp_path / "a.mat", "--patterns hadamard --column scan.y")


def test_hdf5_group_imports(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["scan/volts"], file["scan/times"] = PAIRS, INDICES
    assert_imports_scene(tmp_path / "a.h5", "--patterns hadamard --pairs --column volts")


@pytest.mark.parametrize("name", ["masks", "masks.tif", "masks.npy"])
def test_enlarged_masks_import(name, tmp_path):
    masks, path = 255 * RANDOM_MASKS.repeat(3, axis=1).repeat(2, axis=2), tmp_path / name
    if path.suffix:
        {".tif": tifffile.imwrite, ".npy": np.save}[path.suffix](path, masks)
    else:
        path.mkdir()
        for number, mask in enumerate(masks, 1):
            Image.fromarray(mask).convert("1").save(path / f"mask_{number}.bmp")
    assert_imports_scene(save_readings(tmp_path, np.tensordot(RANDOM_MASKS, SCENE, 2)), f"--masks {path}")


def test_doubtful_order_is_named():
    assert "use the patterns sequency" in import_scan(BY_SEQUENCY, "walsh", shape=SCENE.shape).notes[0]


@pytest.mark.parametrize("side", [16, 32])
def test_symmetric_parts_in_the_right_order_are_not_doubted(side):
    for scene in samples.generated("parts", 6, (side, side)):
        coefficients = WalshTransform(scene.shape).transform(scene[None])[0]
        readings = np.random.default_rng(0).normal(coefficients, side / 16)
        assert "doubtful" not in " ".join(import_scan(readings, "walsh", shape=scene.shape).notes)


def test_complementary_colours_are_channels():
    cube = np.stack([SCENE, 1 - SCENE], axis=2)
    image = import_scan((SYLVESTER > 0) @ cube.reshape(-1, 2), "hadamard", shape=SCENE.shape).image
    np.testing.assert_allclose(image[1:], cube[1:], atol=0.03)


def test_checkerboard_is_no_serpentine_scan():
    checkerboard = np.indices(SCENE.shape).sum(axis=0) % 2
    image = import_scan(checkerboard.ravel(), "raster", shape=SCENE.shape).image
    np.testing.assert_allclose(image, checkerboard, atol=1e-6)
