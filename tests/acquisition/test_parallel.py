import itertools
import os

import numpy as np
import pytest

from acquisition.parallel import map_in_processes, map_in_threads, map_split_batch


def test_thread_map_is_ordered_and_draws_few_arguments_ahead():
    indices = itertools.count()
    results = map_in_threads(pow, indices, itertools.repeat(2), thread_count=2)
    assert list(itertools.islice(results, 5)) == [0, 1, 4, 9, 16]
    assert next(indices) <= 8
    results.close()


def test_process_map_is_ordered():
    assert list(map_in_processes(pow, range(4), itertools.repeat(2), process_count=2)) == [0, 1, 4, 9]


def test_dead_worker_process_raises_os_error():
    with pytest.raises(OSError, match="worker process was killed"):
        list(map_in_processes(os._exit, [1, 1], process_count=2))


def test_split_batch_matches_one_call():
    images = np.random.default_rng(0).random((128, 64, 17))
    np.testing.assert_array_equal(map_split_batch(np.sqrt, images), np.sqrt(images))
