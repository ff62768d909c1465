"""Learning a model from training images."""

from typing import Any

from devices.typing import Shape

from ..io.images import Source, read_images
from ..model import Model


def learn(
    images: Source,
    shape: Shape | None = None,
    *,
    method: str = "adaptive",
    white: float | None = None,
    quick: bool = False,
    seed: int = 0,
    progress: bool = False,
    depth: int | None = None,
    degree: int | None = None,
    norm: str | None = None,
    penalty: float | None = None,
    rounds: int | None = None,
    cluster: str | None = None,
) -> Model:
    """Learn a model from a directory, a TIFF, .npy or .npz stack, an array (count, rows, columns), or earlier runs.

    Images are resized to `shape`, the camera's (rows, columns). `white` is the stored value of full brightness.
    The "adaptive" method learns a prior; `quick` skips its slowest step, the fine-tuning of a network.
    The "laser" method learns the paper's tree, and takes the other options:
    `depth` levels (511 atoms or fewer) of `degree` children (2), the `norm` "l2" or "linf" with its weight `penalty`
    (chosen from the data), at most `rounds` iterations (100), and the address of a Dask `cluster`.
    An option of the other method raises ValueError.
    """
    tree_options: dict[str, Any] = {
        "depth": depth,
        "degree": degree,
        "norm": norm,
        "penalty": penalty,
        "rounds": rounds,
        "cluster": cluster,
    }
    tree_options = {name: value for name, value in tree_options.items() if value is not None}
    if method not in ("adaptive", "laser"):
        raise ValueError(f'method must be "adaptive" or "laser", not {method!r}')
    if tree_options and method != "laser":
        raise ValueError(f'only the method "laser" takes {", ".join(tree_options)}')
    if quick and method != "adaptive":
        raise ValueError('only the method "adaptive" takes quick')
    training_images = read_images(images, shape, white, progress=progress)
    if not training_images.any():
        raise ValueError("every training image is black")
    if method == "laser":
        from .tree import learn_tree

        fit = learn_tree(training_images, seed=seed, progress=progress, **tree_options)
        return Model(training_images.shape[1:], tree=fit.tree)
    from .prior import learn_prior

    prior = learn_prior(training_images, quick=quick, seed=seed, progress=progress)
    return Model(training_images.shape[1:], prior=prior)
