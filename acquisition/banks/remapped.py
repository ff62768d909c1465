"""A bank of device commands, for a mask whose transmission is not linear in its grey level."""

from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devices.mask_bank import Indices, MaskBank
from devices.typing import Array

TABLE_SIZE = 2**16


class RemappedBank(MaskBank):
    """The masks of `source` through a (TABLE_SIZE,) lookup `table`, whose input and output are scaled to uint16."""

    kind = "remapped"

    def __init__(self, source: MaskBank, table: NDArray[np.uint16]) -> None:
        self.source = source
        self.table = table
        self.shape = source.shape
        self.is_reusable = source.is_reusable

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return {"source": self.source.key, "table": sha256(self.table.data).hexdigest()}

    def __len__(self) -> int:
        return len(self.source)

    def render(self, indices: Indices) -> Array:
        codes = (self.source.render(indices) * (TABLE_SIZE - 1.0) + 0.5).astype(np.intp)
        return self.table.take(codes, mode="clip") / (TABLE_SIZE - 1)
