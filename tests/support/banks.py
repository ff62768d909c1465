"""A small mask bank, a strategy that plays it, and a device that stores masks."""

import numpy as np

from acquisition.measurement import Batch, Picture
from devices import CallbackCamera, IndexedMasks, MaskBank


class SpotBank(MaskBank):
    """One mask per pixel, open to `level`, then an all-off mask."""

    kind = "test spots"

    def __init__(self, shape, level=1.0, is_reusable=True):
        self.shape = shape
        self.level = float(level)
        self.is_binary = level == 1
        self.is_reusable = is_reusable
        self.render_count = 0

    @property
    def parameters(self):
        return {"level": self.level, "is_reusable": self.is_reusable}

    def __len__(self):
        return self.shape[0] * self.shape[1] + 1

    def render(self, indices):
        self.render_count += len(indices)
        return self.level * (indices[:, None] == np.arange(len(self) - 1)).reshape(-1, *self.shape)


class SpotStrategy:
    """Plays a `SpotBank` in order, in batches of 20."""

    def __init__(self, bench, bank):
        self.bank = bank
        self.received_masks = []
        self.intensity = np.zeros(len(bank))
        self.count = 0

    def ask(self, max_exposures):
        indices = np.arange(self.count, min(self.count + 20, len(self.bank)))[:max_exposures]
        return Batch(IndexedMasks(self.bank, indices), indices) if len(indices) else None

    def tell(self, batch, intensity):
        if batch.tags[0] >= 0:
            self.received_masks.append(batch.masks)
            self.intensity[batch.tags] = intensity[:, 0]
            self.count += len(batch.tags)

    def picture(self):
        return Picture((self.intensity[:-1] - self.intensity[-1]).reshape(*self.bank.shape, 1) / self.bank.level)


class FakeDmd:
    """Measures stored masks with `measure`, and logs each call. `fail_after` interrupts an upload part-way."""

    def __init__(self, measure, shape, stored_masks, **options):
        self.memory = np.full((stored_masks, *shape), np.nan)
        self.uploads = []  # (first_index, count)
        self.plays = []
        self.fail_after = None  # (count of masks to store first, exception)
        self._measure = measure
        functions = {"load_masks": self.load_masks, "measure_indices": self.measure_indices}
        self.camera = CallbackCamera(shape=shape, stored_masks=stored_masks, **functions, **options)

    @property
    def upload_count(self):
        return sum(count for _, count in self.uploads)

    def load_masks(self, first_index, masks):
        if self.fail_after is not None:
            (count, error), self.fail_after = self.fail_after, None
            self.memory[first_index : first_index + len(masks[:count])] = masks[:count]
            raise error
        self.memory[first_index + np.arange(len(masks))] = masks
        self.uploads.append((first_index, len(masks)))
        masks[:] = -1  # a callback may modify its argument

    def measure_indices(self, indices):
        self.plays.append(indices.tolist())
        return [self._measure(mask) for mask in self.memory[indices]]
