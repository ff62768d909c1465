"""Converts between a strategy's masks and a device's commands, without rendering the masks of a bank."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import IndexedMasks, Masks

from ..banks.pairs import PairBank
from ..banks.remapped import TABLE_SIZE, RemappedBank
from ..calibration import Calibration


def encode_commands(calibration: Calibration, masks: Masks) -> Masks:
    """Invert the mask response. The camera quantises the masks of a bank when it renders them."""
    if isinstance(masks, IndexedMasks) and (calibration.response is None or masks.bank.is_binary):
        return masks
    if not isinstance(masks, IndexedMasks) or isinstance(masks.bank, PairBank):  # a walk needs the masks as shown
        return calibration.encode_masks(np.asarray(masks, float))
    return IndexedMasks(RemappedBank(masks.bank, _make_command_table(calibration)), masks.indices)


def decode_commands(calibration: Calibration, commands: Masks) -> Masks:
    """Return the transmission of dense commands, or the indexed masks that the strategy asked for."""
    if not isinstance(commands, IndexedMasks):
        return calibration.compute_transmission(commands)
    bank = commands.bank
    return IndexedMasks(bank.source, commands.indices) if isinstance(bank, RemappedBank) else commands


@lru_cache(maxsize=1)
def _make_command_table(calibration: Calibration) -> NDArray[np.uint16]:
    return np.rint(calibration.encode_masks(np.linspace(0, 1, TABLE_SIZE)) * (TABLE_SIZE - 1)).astype("<u2")
