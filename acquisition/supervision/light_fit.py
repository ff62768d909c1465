"""Fits drift and steps to the controls, by the evidence of a Gaussian process with greedily added events."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from devices.typing import Array

from ..measurement import Noise
from ..reconstruction.drift import CORRELATION_LENGTH, compute_drift_covariance
from .controls import Controls
from .light import Light, Step
from .series import Indices

_MIN_RELATIVE_ERROR = 2e-5
# Prior standard deviations, relative to the brightness.
_AMPLITUDES = (
    np.append(0, 1e-3 * 4.0 ** np.arange(5)),  # the lamp's drift
    np.append(0, 4e-5 * 4.0 ** np.arange(7)),  # the ambient light's drift
    np.append(0, 5e-4 * 4.0 ** np.arange(5)),  # the lamp's flicker
    np.append(0, 1e-4 * 4.0 ** np.arange(6)),  # the ambient light's flicker
)
_FLICKER_LENGTH = 12  # exposures; flicker is too fast to interpolate between controls
_EVENT_STD = 0.2
_PAIR_LEVEL_STD = 0.02  # a nonlinear detector moves it from half the brightness
# In units of χ².
_AMPLITUDE_PENALTY = 3.0  # for each factor of 4
_EVENT_PENALTY = 6.0
_POSITION_TOLERANCE = 12.0
_MIN_PROPOSAL_SCORE = -12.0
_MAX_FITS = 4
_MAX_ALTERNATIVE_COST = 60.0  # above the best hypothesis
_LOOKAHEAD = 2  # events that may fail to lower the cost: while a step is missing, the drift hides the others
_MAX_EVENTS = 16
_MIN_ALTERNATIVE_STEP = 5e-3
_MAX_OPENING_LENGTH = 16  # exposures
_KNOT_COUNT = 129


@dataclass(frozen=True)
class _Hypothesis:
    levels: tuple[int, ...] = (0, 0, 0, 0)  # indices into `_AMPLITUDES`
    steps: tuple[int, ...] = ()  # the first bin after each
    outliers: tuple[int, ...] = ()


def fit_lights(controls: Controls, noise: Noise, exposure_count: int) -> list[tuple[float, Light]]:
    """Return the best light without ripple, then its alternatives with other large steps, each after its cost.

    A step is at the last position that the controls allow.
    """
    model = _ControlModel(controls, noise, exposure_count)
    if model.is_consistent(_Hypothesis()):
        return [(model.compute_cost(_Hypothesis()), model.build_light(_Hypothesis()))]
    best = current = model.optimize_levels(_Hypothesis())
    hypotheses = [best]
    failure_count = 0
    while failure_count <= _LOOKAHEAD and len(current.steps + current.outliers) < _MAX_EVENTS:
        if not (proposals := model.propose_events(current)):
            break
        hypotheses += proposals
        current = min(proposals, key=model.compute_cost)
        is_better = model.compute_cost(current) < model.compute_cost(best)
        best, failure_count = (current, 0) if is_better else (best, failure_count + 1)
    hypotheses += model.explain_by_events()
    fits: dict[tuple[int, ...], tuple[float, Light]] = {}
    for hypothesis in sorted([*hypotheses, *model.remove_steps(best)], key=model.compute_cost):
        cost, key = model.compute_cost(hypothesis), tuple(sorted(hypothesis.steps))
        if key not in fits and cost < model.compute_cost(best) + _MAX_ALTERNATIVE_COST and len(fits) < _MAX_FITS:
            light = model.build_light(hypothesis)
            sizes = [abs(step.gain) + abs(step.offset / light.brightness) for step in light.steps]
            if not fits or min(sizes, default=1) > _MIN_ALTERNATIVE_STEP:
                fits[key] = cost, light
    return list(fits.values())


class _ControlModel:
    def __init__(self, controls: Controls, noise: Noise, exposure_count: int) -> None:
        self._controls = controls
        self._exposure_count = exposure_count
        fractions, values = controls.fractions, controls.values
        is_off, self._is_pair = fractions == 0, fractions == 0.5
        dark_level = np.median(values[is_off]) if is_off.any() else 0.0
        brightness = np.median((values[~is_off] - dark_level) / fractions[~is_off]) if not is_off.all() else 0.0
        self._scale = max(abs(brightness), 10 * float(np.sqrt(noise.floor)))
        self._values = values / self._scale
        variances = noise.compute_variance(fractions * brightness) / controls.counts / self._scale**2
        self._variances = variances + _MIN_RELATIVE_ERROR**2
        self._dark_variance = 1.0 if is_off.any() else 1e-12
        self._lamp_products = np.outer(fractions, fractions)
        self._constant = self._dark_variance + 4 * self._lamp_products + np.diag(self._variances)
        self._constant += _PAIR_LEVEL_STD**2 * np.outer(self._is_pair, self._is_pair)
        drift = self._compute_kernel(controls.centres)
        flicker = np.exp(-np.abs(controls.centres[:, None] - controls.centres) / _FLICKER_LENGTH)
        self._kernels = np.stack([drift * self._lamp_products, drift, flicker * self._lamp_products, flicker], axis=2)
        self._is_after = np.triu(np.ones((len(values), len(values))))  # row k: the bins from k on
        self._costs: dict[_Hypothesis, float] = {}

    def is_consistent(self, hypothesis: _Hypothesis) -> bool:
        count = len(self._values)
        return bool(self._values @ self._solve_covariance(hypothesis)[0] < count + 4 * np.sqrt(2 * count) + 8)

    def compute_cost(self, hypothesis: _Hypothesis) -> float:
        """−2 log of the evidence, with penalties."""
        if hypothesis not in self._costs:
            duals, factor = self._solve_covariance(hypothesis)
            penalty = _AMPLITUDE_PENALTY * sum(hypothesis.levels)
            penalty += _EVENT_PENALTY * len(hypothesis.steps + hypothesis.outliers)
            self._costs[hypothesis] = self._values @ duals + 2 * np.log(factor.diagonal()).sum() + penalty
        return self._costs[hypothesis]

    def optimize_levels(self, hypothesis: _Hypothesis) -> _Hypothesis:
        """Descend from `hypothesis`, and from its events with the best single term."""
        single_terms = [
            replace(hypothesis, levels=tuple(level * (index == term) for index in range(len(_AMPLITUDES))))
            for term, amplitudes in enumerate(_AMPLITUDES)
            for level in range(len(amplitudes))
        ]
        results = []
        for current in dict.fromkeys([hypothesis, min(single_terms, key=self.compute_cost)]):
            while (best := min(self._list_neighbours(current), key=self.compute_cost)) != current:
                current = best
            results.append(current)
        return min(results, key=self.compute_cost)

    def propose_events(self, hypothesis: _Hypothesis) -> list[_Hypothesis]:
        """Return `hypothesis` with the step, and with the outlier, that explain most, unless they explain little."""
        step_scores, outlier_scores = self._score_events(hypothesis)
        proposals = [
            (step_scores.max(), replace(hypothesis, steps=(*hypothesis.steps, int(step_scores.argmax())))),
            (outlier_scores.max(), replace(hypothesis, outliers=(*hypothesis.outliers, int(outlier_scores.argmax())))),
        ]
        if any(hypothesis.levels):  # a drift that was fitted without the step can imitate it
            smoother = replace(hypothesis, levels=tuple(max(level - 2, 0) for level in hypothesis.levels))
            scores = self._score_events(smoother)[0]
            proposals.append((scores.max(), replace(hypothesis, steps=(*hypothesis.steps, int(scores.argmax())))))
        accepted = dict.fromkeys(proposal for score, proposal in proposals if score > _MIN_PROPOSAL_SCORE)
        return [self.optimize_levels(proposal) for proposal in accepted]

    def explain_by_events(self) -> list[_Hypothesis]:
        """Return a hypothesis without drift or flicker, if one fits. Several steps together can pass for a drift."""
        hypothesis = _Hypothesis()
        for _ in range(_MAX_EVENTS // 2):
            step_scores, outlier_scores = self._score_events(hypothesis)
            if step_scores.max() > outlier_scores.max():
                hypothesis = replace(hypothesis, steps=(*hypothesis.steps, int(step_scores.argmax())))
            else:
                hypothesis = replace(hypothesis, outliers=(*hypothesis.outliers, int(outlier_scores.argmax())))
            if self.is_consistent(hypothesis):
                break
        else:
            return []
        while (best := min([hypothesis, *self.remove_steps(hypothesis)], key=self.compute_cost)) != hypothesis:
            hypothesis = best
        return [hypothesis]

    def remove_steps(self, hypothesis: _Hypothesis) -> list[_Hypothesis]:
        return [self._remove_step(hypothesis, step) for step in hypothesis.steps]

    def build_light(self, hypothesis: _Hypothesis) -> Light:
        controls, scale = self._controls, self._scale
        duals = self._solve_covariance(hypothesis)[0]
        lamp_duals = duals * controls.fractions
        level = 4 * lamp_duals.sum() if controls.fractions.any() else np.nan
        pair_level = level / 2 + _PAIR_LEVEL_STD**2 * duals[self._is_pair].sum()
        light = Light(self._dark_variance * duals.sum() * scale, level * scale, pair_level * scale)
        gain_unit = 1 / level if level > 0.1 else 0.0
        lamp_variance, ambient_variance, lamp_flicker, ambient_flicker = self._get_variances(hypothesis)
        light = replace(light, flicker=(lamp_flicker, ambient_flicker * scale**2))
        if lamp_variance or ambient_variance:
            knots = np.linspace(0, 1.5 * self._exposure_count + 128, _KNOT_COUNT).astype(np.int64)
            kernel = self._compute_kernel(np.append(knots, controls.centres))[:_KNOT_COUNT, _KNOT_COUNT:]
            drift = knots, lamp_variance * gain_unit * kernel @ lamp_duals, ambient_variance * scale * kernel @ duals
            light = replace(light, drift=np.array(drift))
        steps = []
        for index in sorted(hypothesis.steps):
            scores = self._score_events(self._remove_step(hypothesis, index))[0]
            allowed = np.flatnonzero(scores >= scores[index] - _POSITION_TOLERANCE)
            earliest, latest = controls.starts[allowed[0] - 1] + 1, controls.stops[allowed[-1]]
            gain, offset = _EVENT_STD**2 * np.array([gain_unit * lamp_duals[index:].sum(), scale * duals[index:].sum()])
            steps.append(Step(int(controls.starts[index]), int(earliest), int(latest), gain, offset))
        return replace(light, steps=tuple(steps))

    def _score_events(self, hypothesis: _Hypothesis) -> tuple[Array, Array]:
        """Return the decrease in cost from a step before each bin, and from each bin as an outlier."""
        duals, factor = self._solve_covariance(hypothesis)
        whitening = lapack.dtrtri(factor, lower=True)[0]
        shapes = _EVENT_STD * np.stack([self._is_after, self._is_after * self._controls.fractions], axis=1)
        whitened = shapes @ whitening.T  # (bins, 2, bins)
        information, projections = np.eye(2) + whitened @ whitened.mT, shapes @ duals
        explained = np.vecdot(projections, np.linalg.solve(information, projections[..., None])[..., 0])
        step_scores = explained - np.linalg.slogdet(information)[1]
        step_scores[[0, *hypothesis.steps]] = -np.inf
        outlier_information = 1 + _EVENT_STD**2 * np.sum(whitening**2, axis=0)
        outlier_scores = (_EVENT_STD * duals) ** 2 / outlier_information - np.log(outlier_information)
        outlier_scores[list(hypothesis.outliers)] = -np.inf
        # If the only opening control of a kind differs from the rest, repeats must show when the light changed.
        centres, fractions = self._controls.centres, self._controls.fractions
        for indices in (np.flatnonzero(fractions == fraction) for fraction in (0, 1)):
            if len(indices) > 1 and centres[indices[1]] - centres[indices[0]] > _MAX_OPENING_LENGTH:
                outlier_scores[indices[0]] = -np.inf
        return step_scores, outlier_scores

    def _solve_covariance(self, hypothesis: _Hypothesis) -> tuple[Array, Array]:
        """Return K⁻¹ y, and the Cholesky factor of K."""
        is_after = self._is_after[list(hypothesis.steps)]
        step_covariance = _EVENT_STD**2 * is_after.T @ is_after
        covariance = self._constant + step_covariance * (1 + self._lamp_products)
        covariance += self._kernels @ self._get_variances(hypothesis)
        outliers = list(hypothesis.outliers)
        covariance[outliers, outliers] += np.maximum(np.abs(self._values[outliers]) * 30, 30) ** 2 * _EVENT_STD**2
        factor = np.linalg.cholesky(covariance)
        return lapack.dpotrs(factor, self._values, lower=True)[0], factor

    def _compute_kernel(self, indices: Indices) -> Array:
        """A smooth process and a linear trend. The process is slower in a long run, whose bins are far apart."""
        stretch = max(self._exposure_count / (4 * CORRELATION_LENGTH), 1)
        trend = indices / (stretch * CORRELATION_LENGTH)
        return compute_drift_covariance((indices / stretch).astype(np.int64)) + 9 * np.outer(trend, trend)

    @staticmethod
    def _get_variances(hypothesis: _Hypothesis) -> list[float]:
        return [amplitudes[level] ** 2 for amplitudes, level in zip(_AMPLITUDES, hypothesis.levels, strict=True)]

    @staticmethod
    def _list_neighbours(hypothesis: _Hypothesis) -> list[_Hypothesis]:
        """`hypothesis` itself, then with one level changed."""
        levels = hypothesis.levels
        return [hypothesis] + [
            _Hypothesis((*levels[:term], level, *levels[term + 1 :]), hypothesis.steps, hypothesis.outliers)
            for term, current in enumerate(levels)
            for level in ((0, current - 1, current + 1) if current else (1, 3))
            if level < len(_AMPLITUDES[term])
        ]

    @staticmethod
    def _remove_step(hypothesis: _Hypothesis, step: int) -> _Hypothesis:
        return replace(hypothesis, steps=tuple(index for index in hypothesis.steps if index != step))
