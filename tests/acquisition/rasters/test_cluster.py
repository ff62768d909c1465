import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster

from acquisition import learn, parallel, samples
from acquisition.learning import tree
from acquisition.rasters import denoise, denoise_file, dictionary, learn_dictionary


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def address(cluster):
    """The scheduler's address. Teardown asserts that both workers executed tasks."""

    def get_task_counts():
        return np.array(list(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()))

    initial_counts = get_task_counts()
    yield cluster.scheduler.address
    assert np.all(get_task_counts() > initial_counts)


def test_cluster_tree_matches_local_tree(address, monkeypatch):
    monkeypatch.setattr(tree, "_BLOCK_SIZE", 16)
    images = samples.generated("leaves", 64, (8, 8), 0)
    local, remote = (
        learn(images, method="laser", depth=4, rounds=4, cluster=scheduler) for scheduler in (None, address)
    )
    np.testing.assert_allclose(remote.atoms, local.atoms, atol=1e-5)


def test_cluster_dictionary_matches_local_dictionary(address, files, scenes, monkeypatch):
    monkeypatch.setattr(dictionary, "MIN_BATCH_COUNT", 4)
    local, remote = (
        learn_dictionary(files.write("a.tif", scenes.earlier), cluster=scheduler) for scheduler in (None, address)
    )
    np.testing.assert_allclose(remote.atoms, local.atoms, atol=1e-6)


def test_cluster_denoising_matches_local_denoising(address, files, scenes, monkeypatch):
    monkeypatch.setattr(denoise_file, "TILE_SIZE", 32)
    raster, reference = files.write("in.tif", scenes.noisy), files.write("ref.tif", scenes.earlier[:, :70])
    for name, scheduler in (("local.tif", None), ("remote.tif", address)):
        denoise(raster, files.directory / name, reference=reference, cluster=scheduler)
    np.testing.assert_allclose(files.read("remote.tif"), files.read("local.tif"), atol=1e-3)


def test_job_survives_the_death_of_a_worker(cluster):
    def add_to_sum(block, offset):
        return block.sum() + offset

    with parallel.connect_cluster(cluster.scheduler.address) as client:
        blocks = parallel.upload_jobs(client, [np.full(4, index) for index in range(12)])
        assert list(parallel.map_ordered(client, add_to_sum, blocks, 0)) == list(range(0, 48, 4))
        results = parallel.map_ordered(client, add_to_sum, blocks, 1)
        assert next(results) == 1
        worker = client.who_has(blocks[-1:])[blocks[-1].key][0]
        os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
        assert list(results) == list(range(5, 48, 4))
        client.wait_for_workers(2)  # its nanny starts another
