"""The pixels of a pyramid that no mask opens: its padding, and all outside the region of interest."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from ...banks.pyramid import PyramidBank
from ...numerics.haar_pyramid import Floats


class Margin:
    """To the detector the margin is black, and its edge would take many details to describe. So the estimator fills
    it from the nearest valid pixels, and adds the light of that known filling to the readings.
    """

    def __init__(self, bank: PyramidBank) -> None:
        self._pyramid = bank.pyramid
        self.is_valid_pixel = bank.pyramid.pad_image(bank.valid_pixels[bank.box])
        self.is_valid_cell = bank.pyramid.analyse_image(self.is_valid_pixel.astype(np.float32))[0] > 0
        nearest = distance_transform_edt(~self.is_valid_pixel, return_distances=False, return_indices=True)
        self._sources = np.ravel_multi_index(tuple(nearest), bank.pyramid.shape)

    def fill_image(self, image: Floats) -> Floats:
        return image.take(self._sources)

    def analyse_filling(self, image: Floats) -> Floats:
        """The (4, cell_count) coefficients of the margin of `image` alone."""
        return self._pyramid.analyse_image(image * ~self.is_valid_pixel)
