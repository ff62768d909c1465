"""The terms whose weighted sum is the prior covariance, as matrix-free operators.

Masks and probes are (rows, columns, count) stacks. Below, C is a covariance and M is (pixels, masks).
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from devices.typing import Array, Shape

from ...numerics.linalg import compute_symmetric_product
from ...numerics.resampling import flatten_stack, resample_stack
from ...parallel import run_concurrently
from ...priors.patch_gmm import PatchCovariance

Weights = dict[Hashable, float]  # by term: a name, or the grid shape of a pyramid level


class _LowRankTerm(NamedTuple):
    basis: Array  # B: (pixels, rank)
    moments: Array  # S: (rank, rank)
    mask_codes: Array  # Mᵀ B: (masks, rank)
    cross_covariance: Array  # Mᵀ B S: (masks, rank)


class LowRankCovariance:
    """A sum of named terms B S Bᵀ. Their variances far exceed the noise, so all but B is in float64."""

    def __init__(self, masks: Array) -> None:
        self._masks = flatten_stack(masks)
        self._terms: dict[str, _LowRankTerm] = {}
        self.grams: dict[str, Array] = {}  # Mᵀ C M by term, until `set_weights`

    def add_term(self, name: str, images: Array, moments: Array | Callable[[Array], Array]) -> None:
        """`images` is the (rows, columns, rank) stack B. `moments` is S, or a function from Mᵀ B to S."""
        basis = flatten_stack(images).astype(np.float32, copy=False)
        mask_codes = (self._masks.T @ basis).astype(float)
        moments = moments(mask_codes) if callable(moments) else moments
        cross_covariance = mask_codes @ moments
        self._terms[name] = _LowRankTerm(basis, moments, mask_codes, cross_covariance)
        self.grams[name] = compute_symmetric_product(cross_covariance.T, mask_codes.T)

    def set_weights(self, weights: Weights) -> None:
        """Scale and concatenate the terms. Call it once, before any product."""
        weighted_terms = [(weights.get(name, 1.0), term) for name, term in self._terms.items()]
        self._basis = np.hstack([term.basis for _, term in weighted_terms])
        self._mask_codes = np.hstack([term.mask_codes for _, term in weighted_terms])
        self._moments = block_diag(*(weight * term.moments for weight, term in weighted_terms))
        self._cross_covariance = np.hstack([weight * term.cross_covariance for weight, term in weighted_terms])
        self._column_names = np.repeat(list(self._terms), [len(term.moments) for _, term in weighted_terms])
        del self._terms, self.grams

    def project_stack(self, probes: Array) -> Array:
        """Return the (rank, count) codes Bᵀ probes, which the other methods take in place of the probes."""
        return (self._basis.T @ flatten_stack(probes)).astype(float)

    def apply_cross_covariance(self, codes: Array) -> Array:
        """Return Mᵀ C probes: (masks, count)."""
        return self._cross_covariance @ codes

    def compute_quadratic_form(self, codes: Array) -> Array:
        """Return probesᵀ C probes: (count, count)."""
        return codes.T @ self._moments @ codes

    def apply_to_residual(self, codes: Array | float, duals: Array, term_names: Sequence[str] = ()) -> Array:
        """Return C (probes − M duals): (pixels, count). `term_names`, if any, restrict C to those terms."""
        coefficients = self._moments @ (codes - self._mask_codes.T @ duals)
        if term_names:
            coefficients[~np.isin(self._column_names, term_names)] = 0
        return self._basis @ coefficients.astype(np.float32)


class MultiscaleCovariance:
    """A sum of patch covariances over pyramid levels, modulated by a (rows, columns, 1) amplitude envelope.

    The term "white" is added without the envelope, so that no detail has a probability of 0.
    """

    def __init__(
        self, levels: dict[Shape, PatchCovariance], masks: Array, envelope: Array, white_variance: float
    ) -> None:
        """`levels` are keyed by grid shape, finest first."""
        self._levels = levels
        self._envelope = envelope
        self._masks = flatten_stack(masks)
        self.white_variance = white_variance
        pairs, white_gram = run_concurrently(
            lambda: [(stack, np.ascontiguousarray(product)) for stack, product in self._apply_levels(masks)],
            lambda: np.multiply(self._masks.T @ self._masks, white_variance, dtype=float),
            masks.size,
        )
        self._mask_products = [product for _, product in pairs]
        self.grams: dict[Hashable, Array] = {"white": white_gram}  # Mᵀ C M by term, until `set_weights`
        for shape in levels:
            self.grams[shape] = compute_symmetric_product(*map(flatten_stack, pairs.pop(0)))

    def set_weights(self, weights: Weights) -> None:
        """Fix each level's weight. Call it once, before any product."""
        self._weights = [weights[shape] for shape in self._levels]
        self.cross_covariance = self._sum_levels(self._mask_products)  # C M: (pixels, masks)
        self.white_variance *= weights["white"]
        self.cross_covariance += np.float32(self.white_variance) * self._masks
        del self._mask_products, self.grams

    def matmat(self, probes: Array) -> Array:
        """Return C probes: (pixels, count)."""
        total = self._sum_levels([product for _, product in self._apply_levels(probes)])
        total += np.float32(self.white_variance) * flatten_stack(probes)
        return total

    def _apply_levels(self, stack: Array) -> Iterator[tuple[Array, Array]]:
        """Yield `stack` on each level's grid, and its product with that level's unweighted covariance."""
        stack = stack * self._envelope
        for shape, covariance in self._levels.items():
            stack = resample_stack(stack, shape)
            yield stack, covariance.matmat(stack)

    def _sum_levels(self, products: Sequence[Array]) -> Array:
        """Upsample and add the weighted levels, coarsest first. This overwrites `products`."""
        total = self._weights[-1] * products[-1]
        for weight, product in zip(self._weights[-2::-1], products[-2::-1], strict=True):
            total = resample_stack(total, product.shape[:2])
            product *= weight
            total += product
        total *= self._envelope
        return flatten_stack(total)
