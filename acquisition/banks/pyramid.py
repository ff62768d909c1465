"""The two binary mask banks of a video, which measure the coefficients of a Haar pyramid."""

import zlib
from base64 import b64decode, b64encode
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices, MaskBank
from devices.typing import Array, Shape

from ..numerics.haar_pyramid import QUADRANT_SIGNS, HaarPyramid

MAX_PIXELS = 2**20
MAX_LEVEL_COUNT = 10


def encode_region(valid_pixels: NDArray[np.bool_]) -> str | None:
    """A bank's `region` parameter for the (rows, columns) `valid_pixels`."""
    return None if valid_pixels.all() else b64encode(zlib.compress(np.packbits(valid_pixels).tobytes())).decode()


def shuffle_range(count: int) -> Indices:
    """A fixed pseudo-random permutation. Stored runs depend on it, so it uses no library's generator."""
    keys = np.arange(1, count + 1, dtype=np.uint64)
    for _ in range(3):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return np.argsort(keys)


class PyramidBank(MaskBank):
    """The pyramid covers the bounding box of `region`, and every mask is closed outside the region.

    The first `top_count` masks measure the top cells' means, and the reference masks begin at `dark_index`.
    """

    is_binary = True
    top_count: int
    dark_index: int

    def __init__(self, shape: Shape, level_count: int, region: str | None = None) -> None:
        pixel_count = shape[0] * shape[1]
        if pixel_count > MAX_PIXELS or not 1 <= level_count <= MAX_LEVEL_COUNT:
            raise ValueError(
                f"a video has at most {MAX_PIXELS:,} pixels and {MAX_LEVEL_COUNT} levels, "
                f"not {pixel_count:,} and {level_count}"
            )
        self.shape = shape
        self._parameters = {"level_count": level_count, "region": region}
        self.valid_pixels = np.ones(shape, bool) if region is None else _decode_region(region, shape)
        self.box = find_bounding_box(self.valid_pixels)
        self.pyramid = HaarPyramid(self.valid_pixels[self.box].shape, level_count)

    @property
    def parameters(self) -> dict[str, Any]:
        return self._parameters

    def render(self, indices: Indices) -> Array:
        masks = np.zeros((len(indices), *self.shape), bool)
        for mask, index in zip(masks, indices.tolist(), strict=True):
            if index != self.dark_index:
                self._draw_mask(mask[self.box], index)
        return masks & self.valid_pixels

    def _draw_mask(self, mask: NDArray[np.bool_], index: int) -> None:
        raise NotImplementedError


class SpotBank(PyramidBank):
    """In order: the top cells; the left halves, top halves and diagonals of all cells; the other cells; all off."""

    kind = "pyramid spots"

    def __init__(self, shape: Shape, level_count: int, region: str | None = None) -> None:
        super().__init__(shape, level_count, region)
        self.top_count = self.pyramid.top_count
        self.dark_index = 4 * self.pyramid.cell_count
        # Each mask's position in a flattened (4, cell_count) array of coefficients, and that row and column.
        self.positions = np.roll(np.arange(self.dark_index), -self.pyramid.top.start)
        self.channels, self.cells = np.divmod(self.positions, self.pyramid.cell_count)

    def __len__(self) -> int:
        return self.dark_index + 1

    def _draw_mask(self, mask: NDArray[np.bool_], index: int) -> None:
        cell = self.cells[index]
        half_side = self.pyramid.sides[cell] // 2
        for quadrant in np.flatnonzero(QUADRANT_SIGNS[:, self.channels[index]] > 0):
            top, left = self.pyramid.corners[:, cell] + half_side * np.array(divmod(quadrant, 2))
            mask[top : top + half_side, left : left + half_side] = True


class Band(NamedTuple):
    """One coefficient of every cell of one level, and the `size` masks from index `start` on that combine them."""

    channel: int
    level: int
    cells: slice
    start: int
    size: int  # a power of two


class MultiplexedBank(PyramidBank):
    """In order: the band of the top cells' means; each level's three bands of details; all off; all on.

    A mask is (1 + pattern) / 2, where the pattern adds the wavelets of one band with the signs of one Hadamard row.
    """

    kind = "pyramid multiplexed"

    def __init__(self, shape: Shape, level_count: int, region: str | None = None) -> None:
        super().__init__(shape, level_count, region)
        self.bands: list[Band] = []
        self.dark_index = 0
        for level, channel in [(level_count - 1, 0), *((level, c + 1) for level, c in np.ndindex(level_count, 3))]:
            cells = self.pyramid.levels[level]
            size = 1 << (cells.stop - cells.start - 1).bit_length()
            self.bands.append(Band(channel, level, cells, self.dark_index, size))
            self.dark_index += size
        self.top_count = self.bands[0].size
        self.band_indices = np.repeat(np.arange(len(self.bands)), [band.size for band in self.bands])
        self.rows = np.concatenate([shuffle_range(band.size) for band in self.bands])

    def __len__(self) -> int:
        return self.dark_index + 2

    @cached_property
    def polarities(self) -> Indices:
        """Half of the patterns are negated, so that an error in the references does not accumulate in one cell."""
        return np.where((shuffle_range(self.dark_index) % 2 == 0) | (self.rows == 0), 1, -1)

    def _draw_mask(self, mask: NDArray[np.bool_], index: int) -> None:
        if index > self.dark_index:
            mask[:] = True
            return
        band = self.bands[self.band_indices[index]]
        rows, columns = self.pyramid.grid_shapes[band.level]
        is_negative = np.bitwise_count(self.rows[index] & np.arange(rows * columns)) % 2 == 1
        is_open = QUADRANT_SIGNS[:, band.channel] * self.polarities[index] > 0
        cells = is_negative.reshape(rows, columns).repeat(2, axis=0).repeat(2, axis=1)
        quadrants = cells ^ np.tile(is_open.reshape(2, 2), (rows, columns))
        pixels = quadrants.repeat(2**band.level, axis=1).repeat(2**band.level, axis=0)
        mask[:] = pixels[: mask.shape[0], : mask.shape[1]]


def find_bounding_box(valid_pixels: NDArray[np.bool_]) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(valid_pixels.any(axis=axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _decode_region(region: str, shape: Shape) -> NDArray[np.bool_]:
    try:
        packed = zlib.decompressobj().decompress(b64decode(region), MAX_PIXELS // 8)
    except zlib.error as error:
        raise ValueError(f"region is not compressed with zlib: {error}") from error
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=shape[0] * shape[1]).reshape(shape).astype(bool)
