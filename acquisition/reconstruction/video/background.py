"""What the scene looks like without its moving objects, so that an uncovered area is sharp at once."""

import numpy as np
from scipy.ndimage import uniform_filter

from ...numerics.haar_pyramid import Floats, HaarPyramid

_MAX_SCORE = 30  # frames for which an object must cover the background to replace it
_MATCH_TOLERANCE = 0.06  # mean absolute difference, relative to the scene's brightness


class Background:
    """A running majority vote: a pixel's score rises while frames match the background, and falls otherwise."""

    def __init__(self, pyramid: HaarPyramid, image: Floats, variances: Floats) -> None:
        self._pyramid = pyramid
        self._scores = np.zeros(pyramid.shape, np.float32)
        self.image = image
        self.variances = variances  # (3, cell_count) of its details
        self.visibility = np.zeros(pyramid.cell_count, np.float32)  # from -1 where it is covered to 1 where it shows

    def add_frame(self, image: Floats, variances: Floats) -> None:
        is_match = uniform_filter(np.abs(image - self.image), 5) < _MATCH_TOLERANCE
        votes = np.where(is_match, np.float32(1), np.float32(-1))
        self._scores = np.clip(self._scores + votes, 0, _MAX_SCORE)
        is_updated = is_match | (self._scores == 0)
        self.image = np.where(is_updated, image, self.image)
        is_cell_updated = self._pyramid.analyse_image(is_updated.astype(np.float32))[0] > 0.9
        self.variances = np.where(is_cell_updated, variances, self.variances)
        self.visibility = self._pyramid.analyse_image(votes * self._scores / _MAX_SCORE)[0]
