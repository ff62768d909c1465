import numpy as np
import pytest
from click.testing import CliRunner
from scipy.linalg import hadamard

from acquisition import load_run, reconstruct, samples
from acquisition.metrics import compute_rms
from acquisition.numerics.walsh import WalshTransform
from acquisition.recorded import RecordedScan, import_recording, import_scan
from laser_cli.main import main

SHAPE = (16, 16)
SYLVESTER = hadamard(256).reshape(-1, *SHAPE)
SHUFFLED = np.random.default_rng(0).permutation(256)


def measure_pairs(patterns, scene):
    """(patterns, 2) readings of the positive and the negative part."""
    return 70 + 3 * np.column_stack([np.tensordot(part, scene, 2) for part in (patterns > 0, patterns < 0)])


def run_import(tmp_path, header, rows, options):
    (tmp_path / "scan.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    arguments = ["import", f"{tmp_path}/scan.csv", "-o", f"{tmp_path}/scan.run", *options.split()]
    outcome = CliRunner().invoke(main, arguments)
    assert outcome.exit_code == 0, outcome.output
    return load_run(tmp_path / "scan.run")


@pytest.mark.parametrize("first_index", [0, 1])
def test_shuffled_table_with_pair_columns(first_index, scene, tmp_path):
    pairs = measure_pairs(SYLVESTER[SHUFFLED], scene)
    rows = [(index + first_index, 0.1, *pair[::-1]) for index, pair in zip(SHUFFLED, pairs, strict=True)]
    options = "--patterns hadamard --shape 16x16 --pairs --index-column row"
    result = run_import(tmp_path, "row,positive_std,negative_volts,positive_volts", rows, options)
    assert np.allclose(result.image, scene, atol=1e-4)
    assert np.array_equal(result.masks[::2], SYLVESTER[SHUFFLED] > 0)
    assert not result.notes


@pytest.mark.parametrize(("labels", "option"), [(("pos", "neg"), "--pairs"), ((1, -1), "--polarity-column sign")])
def test_polarity_column_orders_each_pair(labels, option, scene, tmp_path):
    pairs = measure_pairs(SYLVESTER, scene)
    rows = [(index, labels[part], pairs[index, part]) for index in SHUFFLED for part in (index % 2, 1 - index % 2)]
    result = run_import(
        tmp_path, "row,sign,volts", rows, f"--patterns hadamard --shape 16x16 --index-column row {option}"
    )
    assert np.allclose(result.image, scene, atol=1e-4)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_rectangular_hadamard_pairs_in_consecutive_rows(shape):
    scene = samples.photographs(1, shape)[0]
    readings = measure_pairs(SYLVESTER.reshape(-1, *shape), scene).ravel()
    assert np.allclose(import_scan(readings, "hadamard", shape=shape, pairs=True).image, scene / scene.mean() / 2)


@pytest.mark.parametrize("patterns", ["walsh", "raster"])
def test_text_matrix_has_a_value_for_each_pattern(patterns, hadamard_pairs, scene, tmp_path):
    coefficients = np.tensordot(hadamard_pairs[::2] * 2 - 1, scene, 2).reshape(SHAPE)
    result = run_import(
        tmp_path, "", coefficients if patterns == "walsh" else scene, f"--patterns {patterns} --shape 16x16"
    )
    assert np.allclose(result.image, scene)


def test_differences_without_the_uniform_pattern_set_the_darkest_part_to_zero(scene):
    readings = {"row": np.arange(1, 256), "delta": np.tensordot(SYLVESTER[1:], scene, 2)}
    result = import_scan(readings, "hadamard", shape=SHAPE, index_column="row")
    expected = scene - np.percentile(scene, 1)
    assert np.allclose(result.image, expected / expected.mean() / 2, atol=0.01)
    assert "darkest" in result.notes[0]


@pytest.mark.parametrize("shape", [(12, 16), (9, 7)])
@pytest.mark.parametrize(
    ("degrees", "labels"),
    [([0, 90, 180, 270], [0, 90, 180, 270]), ([0, 120, 240], np.radians([0, 120, 240])), ([0, 120, 240], [1, 2, 3])],
)
def test_fourier_scan_with_frequency_and_phase_columns(shape, degrees, labels, tmp_path):
    scene = samples.photographs(1, shape)[0]
    y, x = np.indices(shape)
    keys = [(fy - shape[0] // 2, fx, step) for fy, fx, step in np.ndindex(shape[0], shape[1] // 2 + 1, len(degrees))]
    angles = [2 * np.pi * (fy * y / shape[0] + fx * x / shape[1]) + np.radians(degrees[step]) for fy, fx, step in keys]
    masks = (1 + np.cos(angles)) / 2
    readings = 70 + 3 * np.tensordot(masks, scene, 2)
    rows = [(fx, fy, labels[step], reading) for (fy, fx, step), reading in zip(keys, readings, strict=True)]
    options = "--patterns fourier --shape {}x{} --frequency-columns fy,fx --phase-column phase".format(*shape)
    result = run_import(tmp_path, "fx,fy,phase,volts", rows, options)
    assert np.allclose(result.masks[:], masks)
    for image in (result.image, import_recording(masks, readings).image):
        assert np.allclose(image, scene / scene.mean() / 2, atol=1e-4)
    assert np.allclose(RecordedScan.of(result).picture, scene / scene.max(), atol=1e-4)


@pytest.mark.parametrize("layout", ["exposures", "differences", "pair columns"])
def test_fourier_scan_with_two_phases(layout, scene):
    fy, fx, phase = (axis.ravel() for axis in np.meshgrid(np.arange(16), np.arange(9), [0, 90]))
    swing = (np.fft.fft2(scene)[fy, fx].conj() * np.exp(1j * np.radians(phase))).real
    pairs = 5 + scene.sum() + np.column_stack([swing, -swing])
    volts = {"exposures": pairs[:, 0], "differences": swing, "pair columns": pairs}[layout]
    options = {"frequency_columns": "fy,fx", "phase_column": "phase", "pairs": layout == "pair columns"}
    result = import_scan({"fy": fy, "fx": fx, "phase": phase, "volts": volts}, "fourier", shape=SHAPE, **options)
    assert compute_rms(result.image - scene) < 0.01


def test_large_scan_is_stored_as_indices_and_its_prefix_beats_zero_filling(tmp_path):
    scene = samples.photographs(1, (128, 128))[0]
    scene /= 2 * scene.mean()
    walsh = WalshTransform(scene.shape)
    order = walsh.order_by_sequency()
    coefficients = walsh.transform(scene[None])[0]
    readings = {"row": order, "delta": coefficients[order]}
    import_scan(readings, "walsh", shape=scene.shape, index_column="row").save(tmp_path / "a.run")
    assert (tmp_path / "a.run").stat().st_size < 2**20
    assert np.allclose(load_run(tmp_path / "a.run").image, scene)
    coefficients[order[2000:]] = 0
    zero_filled = walsh.adjoint(coefficients[None])[0] / walsh.size
    image = reconstruct(tmp_path / "a.run", exposures=2000).image
    assert compute_rms(image - scene) < 0.95 * compute_rms(zero_filled - scene)


@pytest.mark.parametrize(
    ("rearrange", "options", "message"),
    [
        (np.ravel, {}, "constant sum.*set pairs"),
        (lambda pairs: pairs.T.ravel(), {"pairs": True}, "second half"),
        (lambda pairs: pairs[:, 0] - pairs[:, 1], {"pairs": True}, "omit pairs"),
        (lambda pairs: pairs[SHUFFLED], {"pairs": True}, "order of the masks"),
        (lambda pairs: pairs, {"pairs": True, "patterns": "walsh"}, "use the patterns hadamard"),
        (np.ravel, {"pairs": True, "shape": (8, 8)}, "256 patterns, but 8x8 has 64"),
        (lambda pairs: np.delete(pairs, 99, 0), {"pairs": True}, "255 of 256 patterns"),
        (np.ravel, {"shape": (12, 16)}, "powers of two"),
        (np.ravel, {"shape": (2048, 2048)}, "limit of 1024x1024"),
        (np.ravel, {"patterns": "fourier"}, "need frequency_columns"),
        (lambda pairs: {"i": SHUFFLED + 5, "v": pairs}, {"index_column": "i", "pairs": True}, "from 0 to 255"),
        (lambda pairs: {"i": SHUFFLED / 2, "v": pairs}, {"index_column": "i"}, "integer"),
    ],
)
def test_impossible_layout_is_refused_with_its_cause(rearrange, options, message, scene):
    readings = rearrange(measure_pairs(SYLVESTER, scene))
    with pytest.raises(ValueError, match=message):
        import_scan(readings, **{"patterns": "hadamard", "shape": SHAPE} | options)


def test_shuffled_readings_after_the_uniform_pattern_get_a_note(scene):
    readings = np.tensordot(SYLVESTER[np.append(0, SHUFFLED[SHUFFLED > 0])], scene, 2)
    assert "order of the masks" in import_recording(SYLVESTER, readings).notes[0]


@pytest.mark.parametrize("options", ["--patterns walsh", "--pairs", "--masks {} --index-column i"])
def test_command_names_the_missing_option(options, tmp_path):
    (path := tmp_path / "a.csv").write_text("1\n2\n")
    outcome = CliRunner().invoke(main, ["import", str(path), "-o", f"{tmp_path}/a.run", *options.format(path).split()])
    assert outcome.exit_code == 2
    assert "needs --" in outcome.output
