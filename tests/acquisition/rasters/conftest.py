import warnings
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine
from scipy import ndimage

from acquisition import samples

GRID = {"crs": "EPSG:32651", "transform": Affine(30, 0, 200_000, 0, -30, 3_600_000)}


class Scenes(NamedTuple):
    earlier: np.ndarray
    later: np.ndarray
    noisy: np.ndarray


class RasterFiles:
    """Writes and reads (bands, rows, columns) in a test's directory."""

    def __init__(self, directory):
        self.directory = directory

    def write(self, name, values, **profile):
        count, height, width = values.shape
        profile = {"driver": "GTiff", "dtype": values.dtype} | GRID | profile
        (self.directory / name).parent.mkdir(exist_ok=True)
        profile |= {"count": count, "height": height, "width": width}
        with warnings.catch_warnings(action="ignore"), rasterio.open(self.directory / name, "w", **profile) as target:
            target.write(values)
        return self.directory / name

    def read(self, name):
        with warnings.catch_warnings(action="ignore"), rasterio.open(self.directory / name) as source:
            return source.read()


@pytest.fixture
def files(tmp_path):
    return RasterFiles(tmp_path)


@pytest.fixture(scope="session")
def scenes():
    """An area (3, 96, 112) at two dates, and the later date with Gaussian noise of standard deviation 10."""
    rng = np.random.default_rng(0)
    abundances = ndimage.gaussian_filter(samples.generated("leaves", 2, (96, 112), 0), (0, 0.8, 0.8))
    earlier, later = (np.float32(40 + np.tensordot(rng.uniform(20, 90, (3, 2)), abundances, 1)) for _ in range(2))
    later[:, 20:40, 30:50] += 40
    return Scenes(earlier, later, later + 10 * rng.standard_normal(later.shape, np.float32))
