import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from acquisition import learn, load_model, samples
from acquisition.learning.tree import TreeCoder, learn_tree, make_balanced_parents
from laser_cli.main import main

IMAGES = samples.generated("leaves", 120, (10, 12), 0).astype(np.float32)


def compute_objective(fit, images, norm):
    """The objective from its definition, without the learner's closed form."""
    signals = images.reshape(len(images), -1).astype(float)
    atoms = fit.tree.atoms
    parents = fit.tree.parents
    coder = TreeCoder(parents, norm)
    codes = coder(signals @ atoms[coder.order].T, fit.penalty)[:, np.argsort(coder.order)]
    subtrees = np.eye(len(parents), dtype=bool)
    for atom in range(len(parents) - 1, 0, -1):
        subtrees[parents[atom]] |= subtrees[atom]
    norms = sum(np.linalg.norm(codes[:, group], {"l2": 2, "linf": np.inf}[norm], axis=1).sum() for group in subtrees)
    return (0.5 * np.sum((signals - codes @ atoms) ** 2) + fit.penalty * norms) / len(signals)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 120), st.integers(1, 4), st.integers(1, 4), st.sampled_from(["l2", "linf"]))
def test_atoms_are_orthonormal_and_objective_is_nonincreasing(count, depth, degree, norm):
    fit = learn_tree(IMAGES[:count], depth=depth, degree=degree, norm=norm, rounds=6)
    atoms = fit.tree.atoms
    assert np.bincount(fit.tree.parents + 1).tolist() == [1] + [degree] * sum(degree**n for n in range(depth - 1))
    np.testing.assert_allclose(atoms @ atoms.T, np.eye(len(atoms)), atol=1e-9)
    assert np.all(np.diff(fit.objectives) <= 0)
    assert compute_objective(fit, IMAGES[:count], norm) == pytest.approx(fit.objectives[-1], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_learning_improves_on_principal_components(norm):
    initial, final = (learn_tree(IMAGES[:40], depth=5, norm=norm, rounds=rounds) for rounds in (0, 40))
    assert compute_objective(final, IMAGES[:40], norm) < 0.99 * compute_objective(initial, IMAGES[:40], norm)


def test_one_iteration_matches_equation_7():
    initial, final = (learn_tree(IMAGES, depth=3, penalty=0.05, rounds=rounds).tree for rounds in (0, 1))
    coder = TreeCoder(initial.parents, "l2")
    signals = IMAGES.reshape(len(IMAGES), -1).astype(float)
    correlation = coder(signals @ initial.atoms[coder.order].T, 0.05).T @ signals
    eigenvalues, eigenvectors = np.linalg.eigh(correlation @ correlation.T)
    np.testing.assert_allclose(
        final.atoms[coder.order], eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T @ correlation, atol=2e-5
    )


def test_codes_lie_on_rooted_subtrees():
    parents = make_balanced_parents(4, 3)
    coder = TreeCoder(parents, "l2")
    is_nonzero = coder(np.random.default_rng(0).normal(size=(50, 40)), 0.7)[:, np.argsort(coder.order)] != 0
    assert 0.1 < is_nonzero.mean() < 0.9
    assert np.all(is_nonzero[:, 1:] <= is_nonzero[:, parents[1:]])


@pytest.mark.parametrize("images", [IMAGES[[0] * 5], IMAGES[[0, 1] * 40], np.ones((200, 10, 12))])
@pytest.mark.parametrize("penalty", [None, 0, 1e3])
def test_rank_deficient_images_give_complete_orthonormal_tree(images, penalty):
    atoms = learn(images, method="laser", depth=4, penalty=penalty).atoms
    np.testing.assert_allclose(atoms @ atoms.T, np.eye(15), atol=1e-9)
    assert np.linalg.norm(atoms @ images[0].ravel()) == pytest.approx(np.linalg.norm(images[0]), rel=1e-3)


@pytest.mark.parametrize("scale", [1 / 16, 2**-30])
def test_tree_is_invariant_to_intensity_scale(scale):
    bright, dim = (learn(images, method="laser", depth=3, rounds=5) for images in (IMAGES, IMAGES * scale))
    np.testing.assert_allclose(dim.atoms, bright.atoms, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pca"}, "adaptive"),
        ({"depth": 3}, 'only the method "laser" takes depth'),
        ({"method": "laser", "quick": True}, 'only the method "adaptive" takes quick'),
        ({"method": "laser", "depth": 7}, "127 atoms, but 120 pixels"),
        ({"method": "laser", "depth": 10**9}, "limit"),
        ({"method": "laser", "depth": 2.5}, "integers"),
        ({"method": "laser", "degree": 0}, "1 or more"),
        ({"method": "laser", "norm": "l1"}, "linf"),
        ({"method": "laser", "penalty": -1}, "0 or more"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        learn(IMAGES, **options)


def test_learn_command_does_not_overwrite_existing_model(tmp_path):
    np.save(tmp_path / "set.npy", IMAGES)
    command = ["learn", str(tmp_path / "set.npy"), "-o", str(tmp_path / "m"), "--method", "laser", "--shape", "4x5"]
    assert CliRunner().invoke(main, command).exit_code == 0
    assert "--overwrite" in CliRunner().invoke(main, [*command, "--depth", "2"]).output
    model = load_model(tmp_path / "m")
    assert (model.shape, model.atoms.shape) == ((4, 5), (15, 20))
