from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from acquisition import acquire, load_model, reconstruct
from acquisition.learning import online_dictionary as online
from acquisition.learning.particle_swarm import run_swarm_step
from acquisition.rasters import dictionary as raster_dictionary
from acquisition.rasters import learn_dictionary
from firmware_sim import simulate
from laser_cli.main import main


@pytest.fixture(autouse=True)
def reduce_batch_count(monkeypatch):
    monkeypatch.setattr(raster_dictionary, "MIN_BATCH_COUNT", 6)


def sample_patches(bands, reference=None):
    reference = None if reference is None else np.moveaxis(reference, 0, 2)
    return raster_dictionary.draw_patches(np.moveaxis(bands, 0, 2), reference, np.random.default_rng(5))


def test_learning_lowers_held_out_objective(files, scenes):
    values = scenes.earlier[:, :60].copy()
    values[:, :20, :50] = -1
    model = learn_dictionary(files.write("a.tif", values, nodata=-1))
    held_out_patches, _ = sample_patches(scenes.later[:, 60:])
    assert model.atoms.shape == (256, 64)
    assert online.compute_objective(held_out_patches, model.atoms) < 0.95 * online.compute_objective(
        held_out_patches, online.create_dictionary().atoms
    )


def test_swarm_step_lowers_objective(scenes):
    patches, reference_patches = sample_patches(scenes.later, scenes.earlier)
    atoms = online.create_dictionary().atoms
    initial_atoms, codes = atoms.copy(), online.compute_sparse_codes(patches, atoms).toarray()
    replaced_indices = run_swarm_step(
        atoms, patches, codes, reference_patches, np.sum(codes**2, axis=0), online.PENALTY, np.random.default_rng(0)
    )
    assert replaced_indices
    assert np.flatnonzero((atoms != initial_atoms).any(axis=1)).tolist() == sorted(replaced_indices)
    assert online.compute_objective(patches, atoms) < online.compute_objective(patches, initial_atoms)


def test_resume_after_interrupt_gives_identical_model(files, scenes, monkeypatch):
    raster, path = files.write("a.tif", scenes.later), files.directory / "m"
    reference = files.write("ref.tif", scenes.earlier[:2, :70])
    uninterrupted = learn_dictionary(raster, swarm=reference)

    def interrupt_fourth_batch(dictionary, *arguments):
        if dictionary.batch_count == 3:
            assert load_model(path).dictionary.batch_count == 3  # the checkpoint that SIGKILL would leave
            raise KeyboardInterrupt
        return online.learn_batch(dictionary, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(raster_dictionary, "learn_batch", interrupt_fourth_batch)
        patch.setattr(raster_dictionary, "CHECKPOINT_INTERVAL", -1)
        learn_dictionary(raster, path, swarm=reference)
    learn_dictionary(raster, path, swarm=reference, resume=True)
    assert load_model(path).fingerprint == uninterrupted.fingerprint != learn_dictionary(raster).fingerprint


def test_resume_command_learns_only_new_images(files, scenes):
    command = ["learn-dictionary", str(files.directory / "archive"), "-o", str(files.directory / "m")]
    first = files.write("archive/a.tif", scenes.earlier)
    assert "from 6 batches" in CliRunner().invoke(main, command).output
    assert "exists" in CliRunner().invoke(main, command).output
    first.rename(first.with_name("renamed.tif"))
    assert "from 6 batches" in CliRunner().invoke(main, [*command, "--resume"]).output
    files.write("archive/b", (scenes.later * 100).astype(np.uint16), driver="ENVI")
    assert "from 9 batches" in CliRunner().invoke(main, [*command, "--resume"]).output


@pytest.mark.parametrize("values", [np.ones((1, 20, 20)), np.arange(12.0).reshape(1, 3, 4)])
def test_raster_without_valid_patches_is_rejected(files, values):
    with pytest.raises(ValueError, match="no patch"):
        learn_dictionary(files.write("a.tif", values), files.directory / "m")
    assert not (files.directory / "m").exists()


def test_learned_dictionary_beats_random_atoms_and_plain_scan(files, scenes):
    model, scene = learn_dictionary(files.write("a.tif", scenes.earlier[:, :60])), scenes.later[0, 64:, :32] / 255
    scan = acquire(simulate(scene), strategy="hadamard", exposures=400)
    random_model = replace(
        model, dictionary=replace(model.dictionary, atoms=np.random.default_rng(0).normal(size=(256, 64)))
    )
    results = reconstruct(scan, model), reconstruct(scan, random_model), scan
    learned_error, *baseline_errors = (
        np.std(result.image / result.image.mean() - scene / scene.mean()) for result in results
    )
    assert learned_error < min(baseline_errors)
