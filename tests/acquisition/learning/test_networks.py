"""Training with PyTorch: the shared trainer, the training command, and the wavelet network's fine-tuning."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.adaptive import make_noisy_bench

from acquisition import Model, acquire, learn, load_model, samples
from acquisition.learning.__main__ import main
from acquisition.numerics.convolution import convolve_stack
from acquisition.priors.patch_gmm import PatchGmm
from acquisition.priors.prior import Prior, load_generic_prior
from acquisition.priors.shipped import load_shipped_weights, read_weights
from devices import CallbackCamera

SHAPE = (60, 90)  # above the Gaussian posterior's limit


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def run_training(tmp_path, torch):
    (tmp_path / "images").mkdir()
    for index, shape in enumerate([(70, 90), (130, 64), (8, 8)]):
        pixels = samples.generated("leaves", 1, shape, index)[0] * 255
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "images" / f"{index}.png")

    def run_command(options, source="images"):
        return CliRunner().invoke(main, [*options.split(), str(tmp_path / source), "-o", str(tmp_path / "a.npz")])

    return run_command


@pytest.fixture
def fine_tuning(torch, monkeypatch):
    from acquisition.learning.wavelet_network import fine_tuning

    for name, value in {"_STEP_COUNT": 4, "_BATCH_PIXELS": 1, "_VALIDATION_ROUNDS": 2}.items():
        monkeypatch.setattr(fine_tuning, name, value)
    return fine_tuning


def acquire_part(model):
    scene = samples.generated("parts", 1, SHAPE, 1)[0]
    return acquire(CallbackCamera(lambda mask: np.vdot(mask, scene), SHAPE), model, exposures=100)


@pytest.mark.parametrize("shape", [(7, 4), (1, 300), (45, 38), (24, 24)])
@pytest.mark.parametrize(("side", "input_count", "output_count"), [(1, 5, 3), (3, 5, 3), (3, 8, 16)])
def test_convolution_is_the_same_in_numpy_and_torch(torch, shape, side, input_count, output_count):
    from acquisition.learning.trainer import convolve_tensor

    rng = np.random.default_rng(0)
    stack = rng.standard_normal((2, *shape, input_count), np.float32)
    weight = rng.standard_normal((side**2 * input_count, output_count), np.float32)
    expected = convolve_tensor(torch.from_numpy(stack), torch.from_numpy(weight)).numpy()
    np.testing.assert_allclose(convolve_stack(stack, weight), expected, atol=2e-4)


@pytest.mark.parametrize("part", ["fast", "refiner"])
def test_training_writes_a_checkpoint_and_resumes_it(run_training, tmp_path, monkeypatch, part):
    monkeypatch.setattr("acquisition.learning.refiner.pretraining.cpu_count", lambda: 1)
    path = tmp_path / "a.npz"
    assert run_training(f"{part} --minutes 0.001").exit_code == 0
    weights, seconds = read_weights(path)
    assert weights.keys() == load_shipped_weights(part).keys()

    contents = path.read_bytes()
    assert "exists" in run_training(f"{part} --minutes 1").output
    assert "raise --minutes" in run_training(f"{part} --minutes 0.001 --resume").output
    assert 'cannot resume the "accurate" network' in run_training("accurate --minutes 1 --resume").output
    assert path.read_bytes() == contents

    assert run_training(f"{part} --minutes {seconds / 60 + 0.001} --resume").exit_code == 0
    resumed_weights, total_seconds = read_weights(path)
    assert total_seconds > seconds
    assert 0 < np.abs(resumed_weights["output0"] - weights["output0"]).max() < 0.01


def test_fitted_mixture_serves_as_a_prior(run_training, tmp_path, monkeypatch):
    monkeypatch.setattr("acquisition.learning.__main__._MIXTURE_SCENE_COUNT", 20)
    monkeypatch.setattr("acquisition.learning.__main__._MIXTURE_LEAVES_COUNT", 10)
    monkeypatch.setattr("acquisition.learning.prior._MAX_PATCHES", 2000)
    assert run_training("mixture").exit_code == 0
    model = Model((24, 24), prior=Prior((PatchGmm.from_arrays(read_weights(tmp_path / "a.npz")[0]),)))
    bench, scenes = make_noisy_bench(model.shape), samples.generated("leaves", 2, model.shape, 5)
    assert bench.measure_psnr(scenes, model, exposures=100) > bench.measure_psnr(scenes, None, exposures=100) - 1


@pytest.mark.parametrize(
    ("options", "source", "message"),
    [
        ("fast --minutes nan", "images", "positive and finite"),
        ("refiner --resume", "images", "no checkpoint"),
        ("mixture", "images/2.png", "no image of at least 64x64"),
    ],
)
def test_bad_training_input_is_refused(run_training, tmp_path, options, source, message):
    result = run_training(options, source)
    assert result.exit_code == 1 and message in result.output
    assert not (tmp_path / "a.npz").exists()


def test_fine_tuned_weights_are_seeded_stored_and_used(fine_tuning, monkeypatch, torch, tmp_path):
    # A few steps improve on any starting point this poor.
    poor_weights = {
        name: 0 * array if "output" in name else array for name, array in load_shipped_weights("accurate").items()
    }
    monkeypatch.setattr(fine_tuning, "load_shipped_weights", lambda name: poor_weights)
    monkeypatch.setattr("acquisition.learning.prior._MAX_PATCHES", 500)
    images, random_state = samples.generated("parts", 10, SHAPE, 0), torch.get_rng_state()
    model = learn(images)
    assert torch.equal(torch.get_rng_state(), random_state)
    model.save(tmp_path / "a.model")
    assert load_model(tmp_path / "a.model").fingerprint == learn(images).fingerprint

    prior = replace(load_generic_prior(), wavelet_weights=load_model(tmp_path / "a.model").prior.wavelet_weights)
    result = acquire_part(Model(SHAPE, prior=prior))
    assert not np.allclose(result.image, acquire_part(None).image, atol=1e-3)
    assert not any("model" in note for note in result.notes)


def test_fine_tuning_that_harms_is_discarded(fine_tuning, monkeypatch):
    monkeypatch.setattr(fine_tuning, "_LEARNING_RATE", 5.0)
    assert fine_tuning.fine_tune_network(samples.generated("parts", 10, SHAPE, 0), 0, False) is None


def test_wavelet_run_notes_a_model_without_weights():
    result = acquire_part(Model(SHAPE, prior=load_generic_prior()))
    assert any("model was not used" in note for note in result.notes)


def test_weights_of_another_architecture_are_refused():
    with pytest.raises(ValueError, match="has shape"):
        replace(load_generic_prior(), wavelet_weights=load_shipped_weights("fast"))
