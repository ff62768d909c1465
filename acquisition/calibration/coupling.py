"""Estimation of AC coupling from dark readings, which depend on earlier light but not on the lamp's noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.camera import MIN_HOLD_SECONDS, Readings
from devices.typing import Array

from .corrections import Coupling
from .errors import BenchFaultError
from .noise import estimate_scale
from .steps import StepRecording

_MIN_RATE = 5e-5  # a slower coupling acts as drift, which every run tracks
_MAX_RATE = 0.5
_BLOCK_SCALES = 1.0, 0.7, 1.3  # unequal, so that periodic ambient light does not follow the blocks


class _CouplingFit(NamedTuple):
    coupling: Coupling
    standard_error: float  # of the rate
    residual_std: float

    def is_significant(self, z_score: float) -> bool:
        return self.coupling.rate > max(z_score * self.standard_error, _MIN_RATE)


def measure_coupling(recording: StepRecording, channel: int) -> Coupling | None:
    """Fit the coupling on `channel`, or return None if it is not significant. A candidate is confirmed with pauses."""
    fit = _fit_coupling(recording, channel, 0.0, 0.0)
    if not fit.is_significant(4):
        return None
    rate = fit.coupling.rate
    period = float(np.median(np.diff(recording.raw.times)))
    for scale in _BLOCK_SCALES:
        length = int(scale * np.clip(0.5 / rate, 32, 256))
        recording.extend_levels([1] * length)
        recording.sampler.camera.wait(min(0.3 * period / rate, MIN_HOLD_SECONDS / 4))
        recording.extend_levels([0] * (length + recording.delay))
    fit = _fit_coupling(recording, channel, 0.0, 0.0)
    if period:
        timed_fit = _fit_coupling(recording, channel, rate, period)
        for _ in range(3):  # the rate of a pause is not linear in that of an exposure
            timed_fit = _fit_coupling(recording, channel, timed_fit.coupling.rate, period)
        fit = timed_fit if timed_fit.residual_std < 1.1 * fit.residual_std else fit
    if not fit.is_significant(6):
        return None
    if fit.coupling.rate > _MAX_RATE:
        raise BenchFaultError(
            "settling",
            f"the detector's AC coupling removes {fit.coupling.rate:.0%} of a step in one exposure, and the limit is "
            f"{_MAX_RATE:.0%}. Switch the amplifier to DC coupling, or shorten the exposures",
        )
    return fit.coupling


def _fit_coupling(recording: StepRecording, channel: int, initial_rate: float, period: float) -> _CouplingFit:
    """Regress dark readings on time, on the integral of all readings, and on the tail of a first-order lag."""
    from scipy.optimize import minimize_scalar  # scipy is slow to import

    levels = recording.levels
    values = recording.get_scene_values()
    times, valid = recording.get_readings()[1:]
    center = np.nanmedian(values[levels == 0], axis=0)
    initial = Coupling(float(np.clip(initial_rate, 1e-9, _MAX_RATE)), period, center)
    integrals = initial.integrate_state(Readings(values, times, valid)) / initial.rate
    elapsed = np.append(0, np.cumsum(initial.compute_rates(times))) / initial.rate
    indices = np.arange(len(levels))
    last_on = np.maximum.accumulate(np.where(levels == 1, indices, -1))
    is_dark = valid & (last_on >= 0) & (indices - last_on > 2)
    dark_time = elapsed - elapsed[last_on + (last_on < len(levels) - 1)]
    signal = values - center
    if np.count_nonzero(is_dark) < 16:
        return _CouplingFit(Coupling(0.0, 0.0, center), np.inf, np.inf)

    def fit_rate(decay: float, rows: NDArray[np.bool_]) -> tuple[float, float, Array]:
        """The rate, its standard error per unit of white noise, and the residual of every exposure."""
        nuisance = np.column_stack([np.ones(len(levels)), elapsed, decay ** np.maximum(dark_time - 2, 0)])
        columns = np.column_stack([signal[:, channel], integrals[:, channel]])
        target, regressor = (columns - nuisance @ np.linalg.lstsq(nuisance[rows], columns[rows])[0]).T
        power = regressor[rows] @ regressor[rows] + 1e-300
        rate = -(target[rows] @ regressor[rows]) / power
        return rate, power**-0.5, target + rate * regressor

    rows = is_dark
    for _ in range(3):
        decay = minimize_scalar(
            lambda decay, rows: np.sum(fit_rate(decay, rows)[2][rows] ** 2), bounds=(0, 0.92), args=(rows,)
        ).x
        rate, unit_error, residual = fit_rate(decay, rows)
        deviations = residual - np.median(residual[is_dark])
        rows = is_dark & (np.abs(deviations) <= 4 * estimate_scale(deviations[is_dark]))
    residual = residual[rows]
    variance = np.mean(residual**2) + 1e-300
    autocorrelation = np.clip(1 - np.mean(np.diff(residual) ** 2) / (2 * variance), 0, 0.995)
    standard_error = unit_error * np.sqrt(variance * (1 + autocorrelation) / (1 - autocorrelation))
    design = np.column_stack([np.ones(len(levels)), elapsed, decay ** np.maximum(dark_time - 2, 0)])
    slope = np.linalg.lstsq(design[rows], (signal + rate * integrals)[rows])[0][1]
    baseline = center + slope / max(rate, _MIN_RATE)
    return _CouplingFit(Coupling(float(rate), period, baseline), float(standard_error), float(np.sqrt(variance)))
