"""A Kalman filter over the pyramid's coefficients, for one channel. Two networks supply its means and variances.

Each frame takes two steps. `add_readings` is short, and forecasts the variances from which the next masks are
selected. `estimate_image` is long, and may run while those masks play. The state is relative to the scene's
brightness, which makes the filter independent of the unit and lets it follow the lamp.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from devices.mask_bank import Indices

from ...numerics.haar_pyramid import Floats
from .background import Background
from .features import Update, compute_power, make_candidate_features, make_constant_features, make_forecast_features
from .margin import Margin
from .motion import MotionEstimator, warp_image
from .network import MIN_VARIANCE, Weights, blend_candidates, forecast_variances
from .screening import Screening, screen_observations
from .sensing import Forecast, NoiseFunction, Observations, Sensing

_TOP_VARIANCE = 0.1  # nearly flat, since every frame measures the top cells' means
_TIMING_ERROR = 0.15  # the fraction of the change within a frame, in variance, that the flow does not predict
_WARP_RETENTION = 0.8  # the fraction of what was measured that still holds after a warp


class InitialState(NamedTuple):
    """What is expected before the first frame, relative to the scene's brightness."""

    image: Floats  # of the pyramid's shape
    variances: Floats  # (3, cell_count)


class VideoEstimator:
    def __init__(
        self, sensing: Sensing, networks: dict[str, Weights], noise: NoiseFunction, initial: InitialState | None = None
    ) -> None:
        self._sensing = sensing
        self._networks = networks
        self._noise = noise
        self._pyramid = pyramid = sensing.bank.pyramid
        self._margin = Margin(sensing.bank)
        self.is_valid_cell = self._margin.is_valid_cell
        self._constant_features = make_constant_features(pyramid, sensing.is_multiplexed)
        generic_variances = np.tile(2e-3 * np.sqrt(pyramid.sides, dtype=np.float32), (3, 1))
        self._initial = initial or InitialState(np.ones(pyramid.shape, np.float32), generic_variances)
        self.brightness = 0.5  # the rms of the top cells' means
        self._reset_state()

    def _reset_state(self) -> None:
        top_means = self._pyramid.analyse_image(self._initial.image * self._margin.is_valid_pixel)[0, self._pyramid.top]
        self._image = self._margin.fill_image(self._initial.image) / np.sqrt(np.mean(top_means**2))
        self._filling = self._margin.analyse_filling(self._image)
        self._variances = self._mask_variances(self._initial.variances)
        self._novelty = np.ones_like(self._variances)  # the fraction of each detail that no reading has shown
        self._background = Background(self._pyramid, self._image, self._variances)
        self._motion = MotionEstimator(self._pyramid)
        self._prediction = self._pyramid.analyse_image(self._image)
        self._rate = np.zeros_like(self._prediction)  # of the coefficients' change, per frame
        self.forecast = Forecast(self._variances, self._variances / 100)

    def compute_relative_noise(self, areas: Floats) -> Floats:
        """The noise variance of a mask that opens `areas` pixels of average brightness, in the state's unit."""
        return self._noise(areas * self.brightness) / self.brightness**2

    def add_readings(self, indices: Indices, light: Floats) -> Screening:
        """Add one frame's (exposures,) `light`, NaN where invalid, and update `forecast`."""
        sensing = self._sensing
        observations = sensing.subtract_references(indices, light, self._noise(np.nan_to_num(light)))
        times = (np.flatnonzero(indices < sensing.bank.dark_index) + 0.5) / len(indices) - 0.5
        variances = add_mean_variances(self.forecast.errors)
        screening = screen_observations(
            sensing, observations, self._prediction - self._filling, variances, self.brightness
        )
        self._follow_brightness(screening)

        # Move each value from its own exposure to the middle of the frame.
        indices, values, noise_variances = observations.select_rows(screening.is_accepted)
        times = times[screening.is_accepted]
        change_variances = sensing.predict_variances(indices, add_mean_variances(self.forecast.changes))
        offsets = sensing.predict_values(indices, self._filling) - times * sensing.predict_values(indices, self._rate)
        self._observations = Observations(
            indices,
            values / self.brightness + offsets,
            noise_variances / self.brightness**2 + _TIMING_ERROR * times**2 * change_variances + MIN_VARIANCE / 100,
        )
        correction, variances = self._condition_prior(self._prediction, self.forecast.errors)
        gains = np.maximum(1 - variances / self.forecast.errors, 0)
        self.update = Update(self._prediction, self.forecast, correction, variances, gains)
        noise_variance = float(self.compute_relative_noise(np.array(4.0)))
        features = make_forecast_features(
            self._pyramid, self.update, self._novelty, self._rate, self._background, noise_variance
        )
        self.forecast_inputs = {"features": np.vstack([self._constant_features, features]), "variances": variances}
        forecast = forecast_variances(self._networks["forecast"], self.forecast_inputs, self._pyramid)
        self.forecast = Forecast(*map(self._mask_variances, forecast))
        return screening

    def estimate_image(self) -> tuple[Floats, float]:
        """Return the frame's image, of the pyramid's shape, and the sum of its pixels' variances. Call it once."""
        pyramid = self._pyramid
        prediction, forecast, correction, variances, gains = self.update
        relevance = (gains > 0.02) * gains * pyramid.areas * (forecast.errors + correction[1:] ** 2)
        inverse_gains = 1 / np.maximum(gains, 1e-4)
        measured_details = prediction[1:] + correction[1:] * inverse_gains
        flow = self._motion.estimate_flow(self._image, measured_details, variances * inverse_gains, relevance)
        images = self._image, self._warp_image(flow, order=3), self._background.image
        candidates = np.stack([pyramid.analyse_image(image) for image in images])
        features = make_candidate_features(pyramid, self.update, candidates, flow, self._variances, self._background)
        means = prediction[0] + correction[0]
        self.blend_inputs = {
            "features": np.vstack([self.forecast_inputs["features"], features]),
            "last_variances": self._variances,
            "forecast_variances": forecast.errors,
            "candidate_details": candidates[:, 1:],
            "candidate_slopes": pyramid.compute_slopes(candidates[:, 0]),
            "top_means": means[pyramid.top],
            "precisions": gains / variances,
            "information": (correction[1:] + gains * prediction[1:]) / variances,
        }
        details, variances, shares, _ = blend_candidates(self._networks["blend"], self.blend_inputs, pyramid)
        prior = np.vstack([means, details])
        pyramid.synthesise_image(prior)
        correction, self._variances = self._condition_prior(prior, self._mask_variances(variances))
        self._image = self._margin.fill_image(pyramid.synthesise_image(prior + correction))
        self._filling = self._margin.analyse_filling(self._image)
        self._novelty = (1 - (1 - self._novelty) * (shares[0] + _WARP_RETENTION * shares[1] + shares[2])) * (1 - gains)
        self._background.add_frame(self._image, self._variances)
        self._predict_next_frame(flow * self._compute_moving_fraction(candidates, shares))
        return self._image * self.brightness, float(np.sum(self._variances * pyramid.areas)) * self.brightness**2

    def _follow_brightness(self, screening: Screening) -> None:
        """Rescale the state to this frame's brightness and lamp gain, or reset it at a cut."""
        factor = screening.lamp_gain * self.brightness / screening.brightness
        self.brightness = screening.brightness
        if screening.is_cut:
            self._reset_state()
            return
        self._image = self._image * factor
        self._background.image = self._background.image * factor
        self._prediction = self._prediction * factor
        self._rate = self._rate * factor
        self._filling = self._filling * factor

    def _condition_prior(self, coefficients: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The correction of `coefficients` by this frame's readings, and the (3, cell_count) posterior variances."""
        indices, values, noise_variances = self._observations
        residuals = Observations(indices, values - self._sensing.predict_values(indices, coefficients), noise_variances)
        prior_variances = np.vstack([np.full(len(self.is_valid_cell), _TOP_VARIANCE), variances])
        correction, posterior_variances = self._sensing.condition_prior(residuals, prior_variances)
        return correction.astype(np.float32), posterior_variances[1:].astype(np.float32)

    def _compute_moving_fraction(self, candidates: Floats, shares: Floats) -> Floats:
        """For each pixel, the warped candidate's share, weighted over the levels by the difference that it makes."""
        differences = compute_power(candidates[1] - candidates[0]) + MIN_VARIANCE / self._pyramid.areas
        sums = []
        for share in (shares[1], shares.sum(axis=0)):
            weights = np.zeros_like(candidates[0])
            weights[1] = differences * share
            sums.append(uniform_filter(self._pyramid.synthesise_variance(weights), 3))
        return np.clip(sums[0] / np.maximum(sums[1], MIN_VARIANCE / 10), 0, 1)

    def _predict_next_frame(self, flow: Floats) -> None:
        self._prediction = self._pyramid.analyse_image(self._warp_image(flow))
        self._rate = self._prediction - self._pyramid.analyse_image(self._image)

    def _warp_image(self, flow: Floats, order: int = 1) -> Floats:
        return np.where(self._margin.is_valid_pixel, warp_image(self._image, flow, order), self._image)

    def _mask_variances(self, variances: Floats) -> Floats:
        return np.where(self.is_valid_cell, variances, np.float32(MIN_VARIANCE))


def add_mean_variances(variances: Floats) -> NDArray[np.float32]:
    """(3, cell_count) to (4, cell_count). A cell's mean varies about as much as its three details together."""
    return np.vstack([variances.sum(axis=0), variances])
