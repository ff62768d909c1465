"""Runs of format 1 split a large field into independent tiles. This strategy reconstructs and resumes them.

A mask's tag has the grid's fields, the counts of tile rows and columns in bits 24-31 and 16-23, and the tile's index.
"""

from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from devices.typing import Array

from ...measurement import ALL_OFF, ALL_ON, Batch, Bench, Picture, get_max_batch_size
from ...model import Model
from ...parallel import limit_blas_threads
from ...reconstruction.gaussian.grid import CellGrid
from ...reconstruction.gaussian.reconstructor import GaussianReconstructor
from ..composed import ComposedStrategy
from ..options import StrategyOptions
from ..validation import count_missing_exposures
from .mask_design import design_masks
from .mask_optimization import ScalarNoiseModel

_TILE_INDEX_MASK = 0xFFFF
_DISTINCT_MASK_COUNT = 1300  # per tile; each multiple of it makes masks repeat more often


def is_tile_tag(tag: int) -> bool:
    return CellGrid.is_own_tag(tag) and tag >> 16 & 0xFFFF != 0x0101


def build_tiled_strategy(bench: Bench, model: Model | None, options: StrategyOptions, tag: int) -> ComposedStrategy:
    reconstructor = TiledReconstructor(bench, model, options, tag)
    return ComposedStrategy(TiledSelector(bench, reconstructor, options, tag), reconstructor)


class TiledReconstructor:
    def __init__(self, bench: Bench, model: Model | None, options: StrategyOptions, tag: int) -> None:
        field = CellGrid.from_tag(bench.camera.shape, tag)
        row_slices, column_slices = (
            [slice(*bounds) for bounds in pairwise(np.linspace(0, length, count + 1).round().astype(int))]
            for length, count in zip(field.shape, (tag >> 24 & 0xFF, tag >> 16 & 0xFF), strict=True)
        )
        grids = [
            CellGrid(field.field_shape, field.binning_level, cells) for cells in product(row_slices, column_slices)
        ]
        self.tiles = [GaussianReconstructor(bench, model, reference=options.reference, grid=grid) for grid in grids]
        self.mask_counts = np.zeros(len(grids), np.int64)
        self._exposure_count = 0
        self._first_all_on: Array | None = None  # (channels,)

    def tell(self, batch: Batch, intensity: Array) -> None:
        times = self._exposure_count + np.arange(len(intensity))
        self._exposure_count += len(intensity)
        is_reference = np.isin(batch.tags, (ALL_OFF, ALL_ON))
        for index, tile in enumerate(self.tiles):
            is_own = (batch.tags >= 0) & (batch.tags & _TILE_INDEX_MASK == index)
            self.mask_counts[index] += is_own.sum()
            if (rows := (is_own | is_reference) & np.isfinite(intensity).all(axis=1)).any():
                self._tell_tile(tile, Batch(batch.masks[rows], batch.tags[rows]), intensity[rows], times[rows])

    def picture(self) -> Picture:
        pictures = [tile.picture() for tile, count in zip(self.tiles, self.mask_counts, strict=True) if count]
        pictures = pictures or [self.tiles[0].picture()]
        image = np.sum([picture.image for picture in pictures], axis=0)
        error_map = np.sum([picture.error_map for picture in pictures if picture.error_map is not None], axis=0)
        notes = dict.fromkeys(note for picture in pictures for note in picture.notes)
        return Picture(image, np.where(error_map > 0, error_map, 0.5), notes=tuple(notes))

    def _tell_tile(self, tile: GaussianReconstructor, batch: Batch, intensity: Array, times: NDArray[np.int64]) -> None:
        """An all-on reading measures only the lamp's change since the first one."""
        observations = tile.make_observations(batch, intensity, times)
        if (is_all_on := batch.tags == ALL_ON).any():
            if self._first_all_on is None:
                self._first_all_on = intensity[is_all_on][0]
            observations.intensity[is_all_on] -= self._first_all_on
            observations.noise_variances[is_all_on] *= 4
            observations.masks[:, :, is_all_on] = 0
        tile.add_observations(observations)


class TiledSelector:
    """Gives the next masks to the tile that has had the fewest."""

    def __init__(self, bench: Bench, reconstructor: TiledReconstructor, options: StrategyOptions, tag: int) -> None:
        self._bench = bench
        self._reconstructor = reconstructor
        self._target_psnr = options.quality
        self._first_tag = tag & ~_TILE_INDEX_MASK
        self._exposure_count = 0

    def ask(self, max_exposures: int | None) -> Batch | None:
        camera, mask_counts = self._bench.camera, self._reconstructor.mask_counts
        remaining = camera.pixel_count // 2 - self._exposure_count if max_exposures is None else max_exposures
        index = int(mask_counts.argmin())
        if self._target_psnr is not None and mask_counts[index]:
            picture = self._reconstructor.picture()
            remaining = min(remaining, count_missing_exposures(picture, self._target_psnr, self._exposure_count))
        if remaining <= 0:
            return None
        tile = self._reconstructor.tiles[index]
        grid = tile.ensure_grid()
        masks = np.ones((*grid.shape, 1), np.float32)
        if mask_counts[index] and (posterior := tile.update_posterior()):
            count = min(max(int(mask_counts[index]) // 2, 4), remaining, get_max_batch_size(camera.pixel_count))
            repeat_count = min(count, 4 ** (posterior.observations.reading_count // _DISTINCT_MASK_COUNT))
            noise = ScalarNoiseModel.from_posterior(posterior, self._bench.noise, repeat_count)
            rng = np.random.default_rng(self._exposure_count)
            with limit_blas_threads():
                masks = design_masks(
                    posterior, count // repeat_count, grid.shape, noise=noise, levels=camera.levels, horizon=1, rng=rng
                ).repeat(repeat_count, axis=2)
        return Batch(grid.expand_masks(masks), np.full(masks.shape[2], self._first_tag | index))

    def tell(self, batch: Batch, intensity: Array) -> None:
        self._exposure_count += len(intensity)
