"""Detail that the prior excludes, found by sparse Bayesian learning over a dictionary of spots and gratings.

For an atom φ, q = φᵀ M K⁻¹ y has variance s = φᵀ M K⁻¹ Mᵀ φ if the prior holds. An atom whose score q² / s is too
high for chance joins the covariance, with a variance that maximises the evidence. The dictionary is separable.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array, Shape

from ...numerics.resampling import flatten_stack, resample_stack

_SPOT_WIDTHS = (1, 3, 6, 12)  # pixels
_GRATING_WIDTHS = (12, 28, None)  # None is the whole field
_MIN_GRATING_SAMPLING_RATIO = 0.05  # readings per cell; fewer rarely reveal a grating, and the search is slow
_SPOT_BONUS = 1.5  # on the score: spots are fewer than gratings, and their phase is fixed
_MIN_ROUGH_SCORE = 11.0
_NULL_SAMPLE_COUNT = 16
_MAX_CANDIDATES = 24  # per family of atoms and search
_MAX_ATOMS = 320
_MIN_LEVERAGE = 0.01  # the fraction of an atom's variance that the readings explain, below which it is dropped
_UPDATE_COUNT = 4
_CHI_SQUARED_MEDIAN = 0.455


@dataclass(frozen=True, eq=False)
class Anomalies:
    """The covariance term B Bᵀ."""

    basis: Array  # B: (rows, columns, atoms), each atom times its standard deviation

    @classmethod
    def make_empty(cls, shape: Shape) -> Self:
        return cls(np.zeros((*shape, 0), np.float32))

    def __len__(self) -> int:
        return self.basis.shape[2]

    def resample_basis(self, shape: Shape) -> Anomalies:
        return Anomalies(resample_stack(self.basis, shape)) if len(self) else self.make_empty(shape)

    def project_masks(self, masks: Array) -> Array:
        """Return the (count, atoms) codes Mᵀ B for a stack of masks."""
        return _project_masks(masks, self.basis)

    def update_atoms(self, masks: Array, factor: Array, whitened: Array, min_score: float) -> Anomalies:
        """Return the term with new atoms and refitted variances, or itself if it has none.

        `factor` is L in K = L Lᵀ, which includes this term. `whitened` is L⁻¹ y.
        """
        atoms, spot_count, score_scale = _find_candidates(masks, factor, whitened)
        atoms = np.concatenate([self.basis, atoms], axis=2)
        if not atoms.size:
            return self
        codes = lapack.dtrtrs(factor, _project_masks(masks, atoms), lower=True)[0]
        sparsities = np.sum(codes**2, axis=0) + 1e-100
        codes /= np.sqrt(sparsities)
        scores = _compute_scores(codes, whitened, score_scale)
        scores[len(self) :][:spot_count] *= _SPOT_BONUS
        is_old = np.arange(len(scores)) < len(self)
        is_kept = is_old | (scores > min_score)
        if not is_kept.any():
            return self

        # In units where s = 1, an old atom's variance is its leverage.
        codes = codes[:, is_kept]
        old_variances = (is_old * sparsities)[is_kept]
        initial_variances = np.where(is_old, sparsities, scores)[is_kept]
        variances, leverages = _fit_variances(codes.T @ codes, codes.T @ whitened, old_variances, initial_variances)
        indices = np.argsort(-leverages)[: min(np.count_nonzero(leverages > _MIN_LEVERAGE), _MAX_ATOMS)]
        stds = np.sqrt(variances / sparsities[is_kept])[indices].astype(np.float32)
        basis = np.ascontiguousarray(atoms[:, :, np.flatnonzero(is_kept)[indices]] * stds)
        return Anomalies(basis)


def _project_masks(masks: Array, atoms: Array) -> Array:
    return (flatten_stack(masks).T @ flatten_stack(atoms)).astype(float)


def _compute_scores(codes: Array, whitened: Array, min_scale: float) -> Array:
    """Return q² for each unit column of `codes`, over the residual variance of the readings that respond to it."""
    qualities = codes.T @ whitened
    scales = np.sum((codes * (whitened[:, None] - codes * qualities)) ** 2, axis=0)
    return qualities**2 / np.maximum(scales, min_scale)


def _fit_variances(gram: Array, qualities: Array, old_variances: Array, variances: Array) -> tuple[Array, Array]:
    """Iterate v ← v |q| / √s, which cannot lower the evidence. Return v, and the leverages v s.

    `gram` is Φᵀ M K⁻¹ Mᵀ Φ and `qualities` is Φᵀ M K⁻¹ y, where K includes the atoms Φ at `old_variances`.
    """
    count = len(gram)
    for _ in range(_UPDATE_COUNT):
        solution = np.linalg.solve(np.eye(count) + gram * (variances - old_variances), np.c_[gram, qualities])
        sparsities = np.maximum(solution.diagonal(), 1e-12)
        variances = variances * (np.abs(solution[:, -1]) / np.sqrt(sparsities)).clip(0.1, 10)
    return variances, variances * sparsities


def _find_candidates(masks: Array, factor: Array, whitened: Array) -> tuple[Array, int, float]:
    """Return a stack of the atoms of highest score, the count of spots that it starts with, and a typical score.

    Random samples approximate s. The typical score exceeds 1 if a few readings have large residuals, which any atom
    would fit as well as another.
    """
    null_samples = np.random.default_rng(0).standard_normal((len(factor), _NULL_SAMPLE_COUNT))
    duals = lapack.dtrtrs(factor, np.c_[whitened, null_samples], lower=True, trans=1)[0]
    duals /= np.abs(duals).max() + 1e-100
    images = (duals.T.astype(np.float32) @ flatten_stack(masks).T).reshape(-1, *masks.shape[:2])
    atoms: list[Array] = []
    score_scale = 1.0
    has_gratings = len(factor) >= _MIN_GRATING_SAMPLING_RATIO * images[0].size
    for row_atoms, column_atoms in _make_dictionary(masks.shape[:2])[: None if has_gratings else len(_SPOT_WIDTHS)]:
        responses = (row_atoms @ images @ column_atoms.T).reshape(len(images), -1)
        powers = np.abs(responses) ** 2
        null_powers = powers[1:].mean(axis=0)
        scores = powers[0] / (null_powers + 1e-9 * null_powers.max() + 1e-30)
        if not atoms and null_powers.any():
            score_scale = max(float(np.median(scores[null_powers > 0])) / _CHI_SQUARED_MEDIAN, 1)
        scores *= (1 + np.iscomplexobj(responses)) / score_scale  # a grating's phase is free
        indices = np.flatnonzero(scores > _MIN_ROUGH_SCORE)
        indices = indices[np.argsort(-scores[indices])[:_MAX_CANDIDATES]]
        row_indices, column_indices = np.divmod(indices, len(column_atoms))
        phased_rows = row_atoms[row_indices].T * np.sign(responses[0, indices]).conj()
        atoms.append((phased_rows[:, None] * column_atoms[column_indices].T).real)
    spot_count = sum(stack.shape[2] for stack in atoms[: len(_SPOT_WIDTHS)])
    return np.concatenate(atoms, axis=2), spot_count, score_scale


@cache
def _make_dictionary(shape: Shape) -> list[tuple[Array, Array]]:
    """Return each family's (atoms, rows) and (atoms, columns) factors. Its atoms are all their outer products."""
    row_count, column_count = shape
    spots = [(_make_windows(row_count, width, 3), _make_windows(column_count, width, 3)) for width in _SPOT_WIDTHS]
    gratings = [
        (_make_waves(row_count, width, max_frequency=0.5), _make_waves(column_count, width, max_frequency=1))
        for width in _GRATING_WIDTHS
    ]
    return spots + gratings


def _make_windows(length: int, width: int, overlap: int) -> Array:
    """Return (windows, length) sine windows, of which about `overlap` cover each pixel."""
    starts = np.arange(-(width // 2), length - width // 2, max(width // overlap, 1))
    phases = (np.arange(length) - starts[:, None] + 0.5) / width
    return (np.sin(np.pi * phases) * ((phases > 0) & (phases < 1))).astype(np.float32)


def _make_waves(length: int, width: int | None, max_frequency: float) -> Array:
    """Return (atoms, length) windowed complex exponentials, from 0 to `max_frequency` cycles per pixel."""
    windows = np.ones((1, length)) if width is None else _make_windows(length, width, 2)
    period = width or 2 * length
    frequencies = np.arange(min(int(max_frequency * period) + 1, period)) / period
    waves = np.exp(2j * np.pi * np.outer(frequencies, np.arange(length)))
    return (windows[:, None] * waves).reshape(-1, length).astype(np.complex64)
