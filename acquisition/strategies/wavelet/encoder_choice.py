"""Chooses the wavelets and the multiplexing that suit a bench's noise and mask depth."""

from functools import lru_cache

import numpy as np

from devices.mask_bank import MaskBank
from devices.typing import Shape

from ...banks.wavelet_groups import MAX_GROUP_SIZES, WaveletGroupBank, WaveletTileBank
from ...banks.wavelet_spots import WaveletSpotBank
from ...measurement import Bench
from ...numerics.spline_wavelets import HAAR, QUADRATIC
from .encoders import SPLINE_NOISE_FACTOR, Encoder, HaarGroupEncoder, SplineGroupEncoder, SpotEncoder, TileEncoder

TYPICAL_BRIGHTNESS = 0.45
_GROUP_SIZE = 64  # one exposure of each group goes to its pedestal; larger groups cost more host time
_MIN_GROUP_SIZE = 4
_FLICKER_FACTOR = 16.0  # most cells are larger than the last ones, and flicker grows with the lag
_SPLINE_LIGHT_FACTOR = 4.0  # a spline's pedestal covers several cells
_MIN_SPLINE_LEVELS = 64  # grey levels
_MAX_SPLINE_NOISE = 1.0  # relative to the variance of the last coefficients that the budget reaches
_MAX_FLOOR_NOISE = 0.1  # likewise
_MAX_SPOT_FLOOR_NOISE = 0.5


def choose_adaptive_encoder(bench: Bench, budget: int, brightness: float, order: int | None = None) -> Encoder:
    """Return an encoder that makes new masks in each round. `order` is that of a run that has begun."""
    shot, floor, flicker = _estimate_relative_noise(bench, budget, brightness)
    group_size = _choose_group_size(floor, _GROUP_SIZE)
    if flicker:  # it grows with a group's light, while the pedestal's exposure and the detector's noise are shared
        group_size = min(group_size, _floor_to_power_of_two(max(np.sqrt((1 + floor) / flicker), _MIN_GROUP_SIZE)))
    spline_size = min(group_size, MAX_GROUP_SIZES[QUADRATIC])
    spline_noise = SPLINE_NOISE_FACTOR * (shot + floor / spline_size + _SPLINE_LIGHT_FACTOR * flicker * spline_size)
    has_greys = (bench.camera.levels or _MIN_SPLINE_LEVELS) >= _MIN_SPLINE_LEVELS
    if order is None and has_greys and spline_noise < _MAX_SPLINE_NOISE:
        order = QUADRATIC
    shape = bench.camera.shape
    return SplineGroupEncoder(shape, spline_size) if order == QUADRATIC else HaarGroupEncoder(shape, group_size)


def choose_bank_encoder(bench: Bench, budget: int, max_count: int) -> Encoder:
    """Return an encoder with a fixed bank: spots under shot noise, and groups where the detector's noise dominates."""
    _, floor, _ = _estimate_relative_noise(bench, budget, TYPICAL_BRIGHTNESS)
    group_size = (
        1
        if floor < _MAX_SPOT_FLOOR_NOISE
        else min(_choose_group_size(floor, 16), _floor_to_power_of_two(budget / 8 + 4))
    )
    return _make_bank_encoder(bench.camera.shape, group_size, max_count)


def restore_encoder(bench: Bench, budget: int, brightness: float, bank: MaskBank) -> Encoder | None:
    """Return the encoder with which a run that has shown `bank` continues."""
    if isinstance(bank, WaveletSpotBank):
        return SpotEncoder(bank)
    if isinstance(bank, WaveletTileBank):
        return TileEncoder(bank)
    if isinstance(bank, WaveletGroupBank):
        return choose_adaptive_encoder(bench, budget, brightness, bank.order)
    return None


@lru_cache(4)
def _make_bank_encoder(shape: Shape, group_size: int, max_count: int) -> Encoder:
    if group_size == 1:
        return SpotEncoder(WaveletSpotBank(shape, max_count))
    return TileEncoder(WaveletTileBank(shape, group_size, max_count))


def _estimate_relative_noise(bench: Bench, budget: int, brightness: float) -> tuple[float, float, float]:
    """Return the shot, detector and flicker noise of a Haar spot, over the variance of the last coefficients measured.

    That variance follows the power law of photographs.
    """
    area = max(bench.camera.pixel_count / budget, 4)  # pixels for each exposure
    signal = 2.5e-3 * brightness**2 * area**1.6 * bench.camera.channels + 1e-30
    shot, floor = float(np.median(bench.noise.shot)), float(np.median(bench.noise.floor))
    flicker = _FLICKER_FACTOR * bench.noise.flicker * area * brightness**2
    return 2 * shot * brightness / signal, 4 * floor / area / signal, flicker / signal


def _choose_group_size(floor_noise: float, min_size: int) -> int:
    return _floor_to_power_of_two(np.clip(2 * floor_noise / _MAX_FLOOR_NOISE, min_size, MAX_GROUP_SIZES[HAAR]))


def _floor_to_power_of_two(size: float) -> int:
    return 1 << int(size).bit_length() - 1
