"""Estimation of the first-order lag of a detector or mask."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from devices.camera import MIN_HOLD_SECONDS
from devices.typing import Array

from .calibration import Calibration
from .corrections import Lag
from .errors import MAX_UNCORRECTED_LAG, SETTLING_ADVICE, BenchFaultError
from .noise import estimate_moments, estimate_scale
from .steps import ON_PLATEAU, SETTLING_LENGTH, StepRecording, compute_median, get_step_windows

_MAX_FIT_RESIDUAL = 0.01
_MIN_TRANSIENT = 2e-4
_MAX_CARRYOVER = 0.9
_MAX_ERROR_GAIN = 0.8  # the inverse filter is unstable at 1


def measure_lag(recording: StepRecording, calibration: Calibration) -> Lag | None:
    """Fit the step response, or return None if it has no significant transient.

    `calibration` is that of the recording's plateaus, without lag correction.
    """
    camera = calibration.camera
    noise_std = calibration.relative_noise

    def get_response() -> Array:
        intensity = calibration.compute_intensity(recording.get_readings())
        return intensity @ calibration.channel_weights / camera.pixel_count

    response = get_response()
    plateau = response[ON_PLATEAU][-48:]
    plateau_std = float(np.sqrt(estimate_moments(plateau[np.isfinite(plateau)], 1)[1]))
    if not _has_settling_transient(recording.levels, response, plateau):
        tolerance = MAX_UNCORRECTED_LAG + 8 * noise_std + 8 * plateau_std
        _validate_residual(recording.levels, response - recording.levels, tolerance)
        return None

    period = float(np.median(np.diff(recording.raw.times)))
    for level in (0, 1) * 3:  # steps followed by a pause, as between batches, identify the period
        recording.extend_levels([1 - level] * 5 + [level])
        recording.sampler.camera.wait(4 * period)
        recording.extend_levels([1 - level] * 2)
    recording.extend_levels([0] * (SETTLING_LENGTH + recording.delay))
    autocorrelation = float(np.clip(1 - (noise_std / plateau_std) ** 2, 0, 0.95)) if plateau_std else 0.0
    span = slice(4, None)  # the first readings depend on the mask before this sequence
    levels = recording.levels[span]
    lag, residual = _fit_lag(levels, get_response()[span], recording.get_readings().times[span], autocorrelation)
    if lag.carryover > _MAX_CARRYOVER or lag.error_gain > _MAX_ERROR_GAIN:
        raise BenchFaultError(
            "settling", f"{lag.carryover:.0%} of each reading comes from earlier masks. {SETTLING_ADVICE}"
        )
    _validate_residual(levels, residual, _MAX_FIT_RESIDUAL + 8 * noise_std)
    batch_overhead = camera.costs.batch + camera.costs.upload + camera.costs.byte * camera.pixel_count
    return lag._replace(
        tolerance=float(np.clip(noise_std, 1e-4, 1e-2)), blanking_timeout=max(MIN_HOLD_SECONDS, 1.2 * batch_overhead)
    )


def _validate_residual(levels: Array, residual: Array, tolerance: float) -> None:
    """Limit the residual that is too frequent after the steps to come from outliers."""
    windows, signs = get_step_windows(levels, np.nan_to_num(np.abs(residual)), 0, SETTLING_LENGTH)
    shared = [np.quantile(windows[signs == sign], 0.2, axis=0, method="lower") for sign in (-1, 1)]
    max_residual = max(np.max([*shared, np.quantile(windows, 0.5, axis=0, method="lower")]), np.quantile(windows, 0.8))
    if max_residual > tolerance:
        raise BenchFaultError(
            "settling",
            f"the settling error of {max_residual:.1%} exceeds the tolerance of {tolerance:.1%}, and does not fit "
            f"a first-order lag. {SETTLING_ADVICE}",
        )


def _has_settling_transient(levels: Array, response: Array, plateau: Array) -> bool:
    """Whether `response` changes after the steps in `levels` by significantly more than it does on the `plateau`."""
    step_windows, signs = get_step_windows(levels, response, 0, SETTLING_LENGTH)
    plateau_windows = sliding_window_view(plateau, SETTLING_LENGTH)
    # Each contrast is the change early in a window minus the change late in it, which cancels linear drift.
    for contrast in np.array([[-1, 1, 0, 0, 0, 0, 1, -1], [-1, 0, 0, 1, 1, 0, 0, -1]]):
        taps = np.flatnonzero(contrast)
        transients = step_windows[:, taps] @ contrast[taps] * signs
        null_std = 1.48 * compute_median(np.abs(plateau_windows[:, taps] @ contrast[taps]))
        if compute_median(transients) > max(5 * null_std / np.sqrt(len(transients)), _MIN_TRANSIENT):
            return True
    return False


def _fit_lag(levels: Array, response: Array, times: Array, autocorrelation: float) -> tuple[Lag, Array]:
    """The least-squares lag from (exposures,) `levels` to `response` without outliers, and its residual.

    Quadratic drift of offset and gain, and the initial state, are linear nuisance parameters. The errors are
    prewhitened as an AR(1) process with this `autocorrelation`.
    """
    from scipy.optimize import least_squares  # scipy is slow to import

    drift_basis = np.vander(np.linspace(-1, 1, len(response)), 3)

    def compute_residual(lag: Lag, rows: NDArray[np.bool_]) -> Array:
        predicted = lag.apply_filter(levels, times)
        initial_transient = lag.decay ** np.arange(len(response))
        columns = np.column_stack([response, drift_basis, drift_basis * predicted[:, None], initial_transient])
        whitened = columns - autocorrelation * np.pad(columns[:-1], ((1, 0), (0, 0)), constant_values=np.nan)
        target, design = whitened[:, 0], whitened[:, 1:]
        return target - design @ np.linalg.lstsq(design[rows], target[rows])[0]

    def fit_period(period: float, rows: NDArray[np.bool_]) -> tuple[float, Lag]:
        fit = least_squares(
            lambda x: compute_residual(Lag(x[0], x[1], period), rows)[rows], [0.3, 0.3], bounds=(1e-6, 0.999)
        )
        return fit.cost, Lag(float(fit.x[0]), float(fit.x[1]), period)

    rows = is_finite = np.isfinite(np.diff(response, prepend=np.nan))
    for _ in range(4):
        _, lag = min(fit_period(period, rows) for period in {0.0, float(np.median(np.diff(times)))})
        residual = compute_residual(lag, rows)
        threshold = max(5 * estimate_scale(residual[is_finite]), _MAX_FIT_RESIDUAL / 5)
        previous_rows, rows = rows, is_finite & (np.abs(residual) < threshold)
        if np.array_equal(rows, previous_rows):
            break
    return lag, residual
