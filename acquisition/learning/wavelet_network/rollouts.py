"""Simulated acquisitions on which a wavelet network is trained. Each training step advances them by one round."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from devices.typing import Shape

from ...numerics.wavelet_pyramid import MIN_LEVEL_COUNT, make_pyramid
from ...reconstruction.wavelet.inference import (
    BROAD_VARIANCE,
    CoefficientPrior,
    CoefficientReadings,
    Network,
    refine_estimate,
    score_masks,
)

_NOISE_STDS = (3e-3, 0.7)  # of a coefficient at level 2, relative to the scene's rms
_NOISELESS_FRACTION = 0.6
_FINAL_FRACTIONS = (0.08, 0.6)  # exposures over pixels
_ERROR_FLOOR = 3e-5  # relative to the scene's power
_MOMENT_WEIGHT = 0.5
_LIKELIHOOD_WEIGHT = 0.1


class RolloutKind(NamedTuple):
    shape: Shape
    order: int
    uses_spots: bool  # Haar spots, whose readings include cell sums; otherwise signed profiles


class Rollouts:
    """A batch of acquisitions, each at its own round. All shapes are static, so a step can be a CUDA graph."""

    def __init__(self, kind: RolloutKind, count: int, draw_scenes: Callable[[int, Shape], Tensor], device: str) -> None:
        pyramid = make_pyramid(kind.shape, kind.order).convert(lambda array: torch.as_tensor(array, device=device))
        self._pyramid = pyramid._replace(levels=tuple(level._replace(is_diagonal=True) for level in pyramid.levels))
        self._kind, self._count, self._draw_scenes, self._device = kind, count, draw_scenes, device
        self._state = self._start_acquisitions()

    def compute_loss(self, network: Network) -> tuple[Tensor, Tensor]:
        """Run one round. Return the loss, and the mean log of the squared error."""
        state, pyramid = self._state, self._pyramid
        exposures = state["exposures"].clamp(min=1)
        is_measured = (state["exposures"] > 0).float()
        values = (state["products"] + state["noise_sums"] / exposures) * is_measured
        readings = CoefficientReadings(values, state["noise"] / exposures, is_measured, self._kind.uses_spots)
        prior = CoefficientPrior(state["means"], state["variances"])
        estimate = refine_estimate(torch, network, pyramid, prior, readings)
        errors = estimate.coefficients - state["truth"]
        power = _average_pixels(state["truth"] ** 2)
        squared_error = _average_pixels(errors**2) + _ERROR_FLOOR * power
        log_error = torch.log(squared_error / power).mean()
        errors, is_covered = errors.detach(), pyramid.level_numbers <= MIN_LEVEL_COUNT
        # Minimised by the expected squared error, with most weight on the large ones, which decide the selection.
        stds = torch.sqrt(estimate.errors / squared_error.detach() + 0.01)
        moment_loss = (is_covered * ((errors**2 / squared_error.detach() + 0.01) / stds + stds)).mean()
        # A Laplace likelihood keeps the small ones right in proportion.
        scales = torch.sqrt(estimate.errors / 2 + 1e-7 * power)
        weights = pyramid.level_numbers.exp2() * is_covered * (1 - 0.8 * is_measured)
        likelihood = _average_pixels(weights * (errors.abs() / scales + scales.log())) / _average_pixels(weights)
        self._outcome = estimate.prior.means.detach(), estimate.prior.variances.detach(), estimate.errors.detach()
        return log_error + _MOMENT_WEIGHT * moment_loss + _LIKELIHOOD_WEIGHT * likelihood.mean(), log_error.detach()

    def advance_round(self) -> None:
        """Measure the best coefficients of the last round, and restart the acquisitions that have ended."""
        state = self._state
        means, variances, errors = self._outcome
        total = state["exposures"].sum(dim=(1, 2), keepdim=True)
        fraction = total / errors[0].numel()
        growth = self._draw_uniform(0.15, 0.65) + (fraction < 0.006) * self._draw_uniform(0, 1.5)
        added = (total * growth + 3) * (self._draw_uniform(0, 1) > 0.1)
        scores = score_masks(errors, state["noise"])
        ranked = scores.flatten(1).sort(descending=True).values
        thresholds = ranked.gather(1, added.long().clamp(max=ranked.shape[1] - 1)[:, 0])[:, None]
        is_chosen = (scores > thresholds).float()
        # A run that moves to a finer working resolution starts that level from zero.
        is_cleared = (self._draw_uniform(0, 1) < 0.1) & (self._pyramid.level_numbers == 1) & (fraction < 0.05)
        following = state | {
            "means": means * ~is_cleared,
            "variances": variances,
            "exposures": state["exposures"] + is_chosen,
            "noise_sums": state["noise_sums"] + is_chosen * self._draw_noise(state["noise"]),
        }
        has_ended = (fraction > state["final_fraction"]) | ~means.sum(dim=(1, 2), keepdim=True).isfinite()
        for name, fresh in self._start_acquisitions().items():
            state[name].copy_(torch.where(has_ended, fresh, following[name]))

    def _start_acquisitions(self) -> dict[str, Tensor]:
        pyramid = self._pyramid
        scenes = self._draw_scenes(self._count, self._kind.shape)
        truth = pyramid.analyze(scenes)
        power = _average_pixels(scenes**2)
        products = pyramid.read_profiles(truth, self._kind.uses_spots)
        is_noiseless = self._draw_uniform(0, 1) < _NOISELESS_FRACTION / (1 + self._kind.uses_spots)
        std = torch.where(is_noiseless, self._draw_log_uniform(1e-5, 3e-3), self._draw_log_uniform(*_NOISE_STDS))
        slope = self._draw_uniform(-1.5, 1).clamp(-1, 0.5) * (self._draw_uniform(0, 1) < 0.4)
        noise = power * (std * torch.exp2(slope * (pyramid.level_numbers - 2))) ** 2
        if self._kind.uses_spots:  # shot noise follows each spot's own light
            noise = noise * (0.03 + products.abs() / pyramid.gain**2 / power.sqrt())
        else:
            noise = noise * torch.exp(0.3 * torch.randn_like(noise))
        exposures = (pyramid.level_numbers > MIN_LEVEL_COUNT) * torch.ones_like(truth)
        return {
            "truth": truth,
            "products": products,
            "noise": noise,
            "noise_sums": exposures * self._draw_noise(noise),
            "exposures": exposures,
            "means": torch.zeros_like(truth),
            "variances": BROAD_VARIANCE * power * torch.ones_like(truth),
            "final_fraction": self._draw_log_uniform(*_FINAL_FRACTIONS),
        }

    def _draw_noise(self, variances: Tensor) -> Tensor:
        return torch.randn_like(variances) * variances.sqrt() * self._pyramid.gain

    def _draw_uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand((self._count, 1, 1), device=self._device)

    def _draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self._draw_uniform(math.log(low), math.log(high)).exp()


def _average_pixels(values: Tensor) -> Tensor:
    return values.mean(dim=(1, 2), keepdim=True)
