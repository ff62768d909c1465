import inspect
import json
import random
import tracemalloc
from pkgutil import resolve_name

import numpy as np
import pytest

from acquisition.banks import BANK_KINDS, decode_bank

SHAPE = (16, 12)
VALUES = [None, True, 0, 1, 2, -1, 40, 10**9, 1.5, float("nan"), "", "raised", [], [0, 90], [10**9], [[1, 2]], {}]


@pytest.mark.parametrize("kind", BANK_KINDS)
def test_any_stored_parameters_are_rejected_or_give_a_usable_bank(kind):
    names = list(inspect.signature(resolve_name(BANK_KINDS[kind])).parameters)[1:]
    rng = random.Random(0)
    texts = {json.dumps({name: rng.choice(VALUES) for name in names}) for _ in range(600)}
    tracemalloc.start()
    try:
        for text in sorted(texts):
            try:
                bank = decode_bank(kind, SHAPE, text)
            except ValueError:
                continue
            indices = np.array([0, len(bank) - 1])[: len(bank)]
            masks = bank.render(indices)
            assert masks.shape == (len(indices), *SHAPE), text
            assert np.all(np.abs(masks) <= 1), text
            assert decode_bank(kind, SHAPE, json.dumps(bank.parameters)).key == bank.key, text
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
