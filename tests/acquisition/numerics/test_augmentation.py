from itertools import product

import numpy as np
import pytest

from acquisition.numerics.augmentation import Augmentation, augment_images

IMAGES = np.random.default_rng(0).random((2, 8, 10))


@pytest.mark.parametrize(("max_shift", "margin"), [(0.01, 1), (0.25, 2)])
@pytest.mark.parametrize("mirror", [False, True])
def test_copies_are_exactly_the_allowed_shifts_and_mirrors(max_shift, margin, mirror):
    result = augment_images(IMAGES, Augmentation(max_shift, mirror), 2000, np.random.default_rng(0))
    assert len(result) == 2000
    np.testing.assert_array_equal(result[:2], IMAGES)
    padded = np.pad(IMAGES[1], margin, "edge")
    expected = {
        padded[top : top + 8, left : left + 10][:, ::step].tobytes()
        for top, left, step in product(range(2 * margin + 1), range(2 * margin + 1), (1, -1) if mirror else (1,))
    }
    assert {image.tobytes() for image in result[1::2]} == expected


def test_small_total_count_keeps_all_images():
    np.testing.assert_array_equal(augment_images(IMAGES, Augmentation(0.1, True), 1, np.random.default_rng(0)), IMAGES)
