"""Run keyed jobs reproducibly, on local processes or a Dask cluster, with a progress bar."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from acquisition.parallel import connect_cluster, limit_native_threads, map_in_processes, map_ordered

Job = Callable[[], Any]


class _KeyedJob:
    """A plain class, because Dask unpacks tuples and dataclasses."""

    def __init__(self, key: str, job: Job) -> None:
        self.key = key
        self.job = job


def _run_job(keyed_job: _KeyedJob) -> tuple[str, Any]:
    with limit_native_threads():  # fixes the summation order, so results don't depend on the worker layout
        return keyed_job.key, keyed_job.job()


@dataclass(frozen=True)
class JobRunner:
    client: Any  # of a Dask cluster, or None for local processes
    process_count: int | None
    progress: bool

    def run(self, title: str, jobs: Mapping[str, Job], completed_count: int = 0) -> Iterator[tuple[str, Any]]:
        """Yield each job's key and result, in any order. The progress bar starts at `completed_count`."""
        keyed_jobs = [_KeyedJob(key, job) for key, job in jobs.items()]
        if self.client is None:
            results = map_in_processes(_run_job, keyed_jobs, process_count=self.process_count, ordered=False)
        else:
            results = map_ordered(self.client, _run_job, keyed_jobs)
        disable = None if self.progress and jobs else True  # None: shown only on a terminal, to keep CI logs short
        total = completed_count + len(jobs)
        yield from tqdm(results, title, total, initial=completed_count, disable=disable, leave=False, unit=" jobs")


@contextmanager
def create_runner(cluster: str | None, process_count: int | None, progress: bool) -> Iterator[JobRunner]:
    with connect_cluster(cluster) as client:
        yield JobRunner(client, process_count, progress)
