"""Parallel execution on threads, processes or a Dask cluster, and the limit on BLAS threads."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from devices.extras import import_optional
from devices.typing import Array

CONNECT_TIMEOUT = 10  # seconds, for the scheduler and again for its first worker
_MIN_THREADED_SIZE = 2**17  # array elements, below which a second thread costs more than it saves
_MIN_SPLIT_IMAGES = 8  # in each half of a split batch

_get_threadpool_controller = cache(ThreadpoolController)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Restrict BLAS to one thread. Cheap enough to enter on every batch."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def limit_native_threads() -> AbstractContextManager[object]:
    """Restrict BLAS and OpenMP to one thread, which fixes the order of summation. It rescans the loaded libraries."""
    return ThreadpoolController().limit(limits=1)


def map_in_threads[T](function: Callable[..., T], *iterables: Iterable[Any], thread_count: int) -> Iterator[T]:
    """Like `map`. Arguments are drawn in the calling thread, about `thread_count` ahead of the results."""
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, *iterables, buffersize=thread_count)


def map_in_processes[T](
    function: Callable[..., T], *iterables: Iterable[Any], process_count: int | None = None, ordered: bool = True
) -> Iterator[T]:
    """Like `map`, on at most `process_count` processes (default: one per core). A count of 1 runs in this process.

    With `ordered=False`, results are yielded as they complete.
    """
    from joblib import Parallel, cpu_count, delayed  # slow to import, and acquisition itself never needs it

    jobs = [delayed(function)(*arguments) for arguments in zip(*iterables, strict=False)]
    worker_count = max(min(process_count or cpu_count(), len(jobs)), 1)
    try:
        yield from Parallel(worker_count, return_as="generator" if ordered else "generator_unordered", batch_size=1)(
            jobs
        )
    except BrokenExecutor as error:
        raise OSError("a worker process was killed, possibly out of memory: retry with fewer processes") from error


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second], size: int = _MIN_THREADED_SIZE
) -> tuple[First, Second]:
    """Call both functions: on two threads if `size`, the number of array elements they process, justifies it."""
    if size < _MIN_THREADED_SIZE:
        return first(), second()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(second)
        return first(), future.result()


def map_split_batch(function: Callable[[Array], Array], images: Array) -> Array:
    """`function(images)` on two threads, for a function that treats each of (..., count) images independently."""
    half = images.shape[-1] // 2
    if images.size < _MIN_THREADED_SIZE or half < _MIN_SPLIT_IMAGES:
        return function(images)
    halves = run_concurrently(lambda: function(images[..., :half]), lambda: function(images[..., half:]))
    return np.concatenate(halves, axis=-1)


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, once it has a worker. None yields None, for local execution."""
    if address is None:
        yield None
        return
    distributed = import_optional("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        _wait_for_worker(client)
        yield client


def upload_jobs(client: Any, jobs: list[Any]) -> list[Any]:
    """Send jobs to the cluster once, for repeated calls of `map_ordered`.

    Each is the result of a task, which the scheduler runs again if its worker dies. Scattered data would be lost.
    """
    if client is None:
        return jobs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return [client.submit(partial(_return_value, job), pure=False) for job in jobs]


def map_ordered[T](client: Any, function: Callable[..., T], jobs: Iterable[Any], *shared: Any) -> Iterator[T]:
    """`function(job, *shared)` for each job, in order: on the cluster, or in this thread if `client` is None.

    At most two jobs per worker thread are pending, which bounds memory.
    """
    if client is None:
        yield from (function(job, *shared) for job in jobs)
        return
    future_type = import_optional("distributed", "cluster").Future
    shared_futures = upload_jobs(client, list(shared))
    max_pending = 2 * sum(client.nthreads().values())
    pending: deque[Any] = deque()
    for job in jobs:
        job_future = job if isinstance(job, future_type) else upload_jobs(client, [job])[0]
        pending.append(client.submit(function, job_future, *shared_futures, pure=False))
        if len(pending) > max_pending:
            yield _wait_for_result(client, pending.popleft())
    while pending:
        yield _wait_for_result(client, pending.popleft())


def _return_value[T](value: T) -> T:
    return value


def _wait_for_result(client: Any, future: Any) -> Any:
    """Wait for as long as the cluster has a worker."""
    distributed = import_optional("distributed", "cluster")
    while True:
        try:
            return future.result(timeout=CONNECT_TIMEOUT)
        except TimeoutError:
            if future.status == "error":  # the job itself raised it
                raise
            _wait_for_worker(client)
        except distributed.KilledWorker as error:
            raise OSError("each Dask worker that ran one of the jobs was killed, possibly out of memory") from error


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
    except TimeoutError as error:
        raise OSError(f"the Dask scheduler at {client.scheduler.address} has no workers") from error
