"""Masks that measure a group of wavelet coefficients at once.

A group of n coefficients takes at least n + 1 masks. Each is a common pedestal plus the profiles, weighted by one row
of an orthogonal matrix. The matrix's constant column takes up the pedestal and the detector's offset, so that neither
needs a reference. Coefficients are flat indices in Mallat layout.
"""

import math
from functools import cache, cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from devices.mask_bank import MaskBank
from devices.typing import Array, Shape

from ..numerics.spline_wavelets import HAAR, QUADRATIC
from ..numerics.wavelet_pyramid import get_axis_levels, make_pyramid

Indices = NDArray[np.int64]

MAX_GROUP_SIZES = {HAAR: 4096, QUADRATIC: 128}  # masks
_STRIP_PIXELS = 1024  # rendered at once, to stay in the cache


class WaveletGroupBank(MaskBank):
    """The masks of each of `groups` in turn. Haar groups lie within one band, which makes their masks binary."""

    kind = "wavelet-groups"
    is_reusable = False

    def __init__(self, shape: Shape, order: int, groups: list[Any]) -> None:
        self.shape, self.order, self.is_binary = shape, order, order == HAAR
        self.groups = [np.asarray(group, np.int64).ravel() for group in groups]
        for group in self.groups:
            if not (0 < len(group) < MAX_GROUP_SIZES[order] and 0 <= group.min() <= group.max() < math.prod(shape)):
                raise ValueError(f"a group has under {MAX_GROUP_SIZES[order]} coefficients, all inside {shape}")
        self.starts = np.cumsum([0, *(count_masks(order, len(group)) for group in self.groups)])
        self._scales: dict[int, float] = {}
        self._rendered: tuple[int, tuple[slice, slice], Array] | None = None  # a group that is partly shown

    @property
    def parameters(self) -> dict[str, Any]:
        return {"order": self.order, "groups": [group.tolist() for group in self.groups]}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def render(self, indices: Indices) -> Array:
        masks = np.zeros((len(indices), *self.shape), bool if self.order == HAAR else float)
        group_indices = self.find_groups(indices)
        boundaries = [0, *(np.flatnonzero(np.diff(group_indices)) + 1).tolist(), len(indices)]
        render_group = self._render_haar_group if self.order == HAAR else self._render_spline_group
        for start, stop in pairwise(boundaries if len(indices) else ()):
            group_index = int(group_indices[start])
            render_group(group_index, indices[start:stop] - self.starts[group_index], masks[start:stop])
        return masks

    def find_groups(self, indices: Indices) -> Indices:
        return np.searchsorted(self.starts, indices, "right") - 1

    def get_weights(self, group_index: int, rows: Indices | slice = slice(None)) -> Array:
        """Return the (masks, coefficients) weights. Pseudo-random signs keep a regular texture from adding up."""
        group = self.groups[group_index]
        signs = 1 - 2 * (group * 2654435761 >> 15 & 1)
        matrix = _make_mixing_matrix(self.order, count_masks(self.order, len(group)))
        return matrix[rows, 1 : len(group) + 1] * signs.astype(np.float32)

    def get_scale(self, group_index: int) -> float:
        """Return the divisor that brings a group's masks into the range from 0 to 1."""
        if self.order == HAAR:
            return 2.0
        if group_index not in self._scales:
            self._compute_spline_patches(group_index)
        return self._scales[group_index]

    def _render_haar_group(self, group_index: int, rows: Indices, output: Array) -> None:
        window, (row_profiles, column_profiles) = self._get_profiles(group_index)
        # The profiles are disjoint, so one product labels each pixel with its coefficient and its sign.
        numbers = np.arange(1, len(row_profiles) + 1, dtype=np.float32)
        labels = ((row_profiles.T * numbers) @ column_profiles).astype(np.int64)
        weights = self.get_weights(group_index, rows)
        table = np.hstack([np.zeros((len(rows), 1), bool), weights > 0, weights[:, ::-1] < 0])
        output[:, *window] = table.take(labels, axis=1)

    def _render_spline_group(self, group_index: int, rows: Indices, output: Array) -> None:
        if self._rendered is None or self._rendered[0] != group_index:
            self._rendered = group_index, *self._compute_spline_patches(group_index)
        _, window, patches = self._rendered
        for mask, row in zip(output, rows, strict=True):
            mask[window] = patches[row] / np.float32(self._scales[group_index])
        if rows[-1] == len(patches) - 1:
            self._rendered = None

    def _compute_spline_patches(self, group_index: int) -> tuple[tuple[slice, slice], Array]:
        """Return a group's bounding box and its unscaled masks there, each on the lowest pedestal that serves all."""
        window, (row_profiles, column_profiles) = self._get_profiles(group_index)
        weights = self.get_weights(group_index)
        patches = np.empty((len(weights), row_profiles.shape[1], column_profiles.shape[1]), np.float32)
        step, peak = _STRIP_PIXELS // patches.shape[2] + 1, 0.0
        for top in range(0, patches.shape[1], step):
            strip_profiles = row_profiles[:, top : top + step]
            is_active = strip_profiles.any(axis=1)
            profiles = strip_profiles[is_active, :, None] * column_profiles[is_active, None]
            strip = np.tensordot(weights[:, is_active], profiles, 1)
            strip -= strip.min(axis=0)
            peak = max(peak, float(strip.max()))
            patches[:, top : top + step] = strip
        self._scales[group_index] = peak
        return window, patches

    def _get_profiles(self, group_index: int) -> tuple[tuple[slice, slice], list[Array]]:
        """Return a group's bounding box, and its (coefficients, length) profiles along each axis of that box."""
        coordinates = np.divmod(self.groups[group_index], self.shape[1])
        level_numbers = make_pyramid(self.shape, self.order).level_numbers[coordinates].astype(int)
        levels = get_axis_levels(self.shape, self.order)
        window, profiles = [], []
        for axis, positions in enumerate(coordinates):
            whole = np.ones((len(positions), self.shape[axis]), np.float32)  # as the root's profile is
            for number in np.unique(level_numbers[level_numbers <= len(levels)]):
                is_in_level = level_numbers == number
                whole[is_in_level] = levels[number - 1][axis].profiles[positions[is_in_level]]
            support = np.flatnonzero(whole.any(axis=0))
            window.append(slice(support[0], support[-1] + 1))
            profiles.append(whole[:, window[-1]])
        return (window[0], window[1]), profiles


class WaveletTileBank(WaveletGroupBank):
    """Fixed Haar groups of neighbouring coefficients, from coarse to fine, up to `max_count` masks."""

    kind = "wavelet-tiles"
    is_reusable = True

    def __init__(self, shape: Shape, group_size: int, max_count: int) -> None:
        if not 4 <= group_size <= MAX_GROUP_SIZES[HAAR]:
            raise ValueError(f"group_size is from 4 to {MAX_GROUP_SIZES[HAAR]}, not {group_size}")
        self._parameters = {"group_size": int(group_size), "max_count": int(max_count)}
        groups = [group for band in list_bands(shape) for group in _split_band(band, int(group_size))]
        stops = np.cumsum([count_masks(HAAR, len(group)) for group in groups])
        super().__init__(shape, HAAR, groups[: np.searchsorted(stops, max_count, "right")])

    @property
    def parameters(self) -> dict[str, Any]:
        return self._parameters

    @cached_property
    def coefficients(self) -> Indices:
        return np.concatenate(self.groups)


def count_masks(order: int, coefficient_count: int) -> int:
    return 1 << coefficient_count.bit_length() if order == HAAR else coefficient_count + 1


def list_bands(shape: Shape) -> list[Indices]:
    """Return each band's (rows, columns) coefficient indices, from the root to the finest diagonal band."""
    indices = np.arange(math.prod(shape)).reshape(shape)
    bands = [indices[band] for level in reversed(make_pyramid(shape, HAAR).levels) for band in level.bands]
    return [indices[:1, :1], *(band for band in bands if band.size)]


def sort_spatially(coefficients: Indices, shape: Shape) -> Indices:
    """Return the coefficients from coarse to fine, and in Z order within each level."""
    pyramid = make_pyramid(shape, HAAR)
    rows, columns = np.divmod(coefficients, shape[1])
    numbers = pyramid.level_numbers[rows, columns].astype(int)
    low_counts = np.array([(1, 1), *(level.white.shape for level in pyramid.levels), (1, 1)])[numbers].T
    positions = rows % low_counts[0], columns % low_counts[1]
    codes = sum((positions[axis] >> bit & 1) << 2 * bit + axis for axis, bit in product((0, 1), range(12)))
    return coefficients[np.lexsort((codes, -numbers))]


def _split_band(band: Indices, group_size: int) -> list[Indices]:
    """Cut a band into strips, and a path that winds through them into groups. The last ones halve in size."""
    strips = np.array_split(band, max(round(len(band) / group_size**0.5), 1))
    path = np.concatenate([strip[:, :: (-1) ** index].T.ravel() for index, strip in enumerate(strips)])
    groups = []
    while len(path):
        size = min(group_size, 1 << (len(path) + 1).bit_length() - 1) - 1
        groups.append(path[:size])
        path = path[size:]
    return groups


@cache
def _make_mixing_matrix(order: int, size: int) -> Array:
    """Return a Hadamard or Hartley matrix: its columns are orthogonal, of squared norm `size`, and the first is 1."""
    if order == HAAR:
        return hadamard(size, np.int8)
    phases = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size))
    return (np.cos(phases) + np.sin(phases)).astype(np.float32)
