"""Distribute a host method's calls among joblib's workers, and recover when a worker dies."""

import collections
import contextlib
import itertools
import math
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import jax
import numpy as np
lazy import joblib

from synthbench_jax._lazy_imports import disable_lazy_imports_in_children
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.studies.execution.dask_tasks import map_on_cluster
from synthbench_jax.studies.methods.host_runner import MAX_TASK_SECONDS, HostMethodRunner
from synthbench_jax.studies.results.result_block import ResultBlock

WORKER_DIED = "WorkerDied"
"""The exception name that is recorded for a replicate that kills its worker."""

_WORKER_DIED_MESSAGE = (
    f"{WORKER_DIED}: the process crashed or was killed, also when it ran this replicate alone"
)
_DEAD_WORKER_EXCEPTION_NAMES = ("TerminatedWorkerError", "KilledWorker")  # From loky and Dask.
_MAX_RETRY_SUBRANGES = 64

type Task = tuple[range, np.ndarray, Dataset]
"""The replicates, seeds and data for one call of `HostMethodRunner.run_replicates`."""

type TaskResult = tuple[ResultBlock, float]
"""A block of results, and the seconds that it took."""


class WorkerPool:
    """The `n_jobs` workers of joblib's active backend.

    Attributes:
        worker_count: The number of workers. A Dask cluster may change it while a study runs.
        is_in_process: Whether calls run in this process, as with one worker outside a cluster.
    """

    def __init__(self, n_jobs: int | None) -> None:
        backend = joblib.parallel.get_active_backend()[0]
        self.worker_count = max(1, joblib.effective_n_jobs(n_jobs))
        uses_dask = type(backend).__name__ == "DaskDistributedBackend" and n_jobs != 1
        self._dask_backend = backend if uses_dask else None
        if getattr(backend, "uses_threads", False):
            self.worker_count = 1  # A lock lets only one thread at a time run a host method.
        self.is_in_process = self.worker_count == 1 and not uses_dask
        self._parallel_options = {"n_jobs": n_jobs, "batch_size": 1, "max_nbytes": None}
        self._exit_stack = contextlib.ExitStack()
        self._parallel: Any = None

    def close(self) -> None:
        """Release the workers. A later task acquires them again."""
        self._parallel = None
        self._exit_stack.close()

    def run_method(
        self,
        method: HostMethodRunner,
        replicates: range,
        seeds: np.ndarray,
        batch: Dataset,
        on_replicate_start: Callable[[int], None] | None,
    ) -> Iterator[TaskResult]:
        """Yield the method's results on `replicates`, in blocks, in order of completion.

        Args:
            method: The host method.
            replicates: The indices of the replicates.
            seeds: The method's seed for each replicate.
            batch: The replicates' data, along the first axis of each array.
            on_replicate_start: Called with the index of each replicate that runs in this process.
        """

        def build_task(subrange: range) -> Task:
            rows = slice(subrange.start - replicates.start, subrange.stop - replicates.start)
            return subrange, seeds[rows], jax.tree.map(lambda leaf: leaf[rows], batch)

        if not self.is_in_process:
            yield from self._distribute_tasks(method, replicates, build_task)
            return
        remaining = replicates
        while remaining:
            task = build_task(remaining)
            result_block, seconds = method.run_replicates(*task, on_replicate_start)
            yield result_block, seconds
            remaining = remaining[len(result_block.replicate_range) :]

    def _distribute_tasks(
        self, method: HostMethodRunner, replicates: range, build_task: Callable[[range], Task]
    ) -> Iterator[TaskResult]:
        """Run `replicates` on the workers, in tasks that take about half of `MAX_TASK_SECONDS`."""
        queued_ranges = collections.deque([replicates])
        running_ranges: dict[int, range] = {}  # By first replicate.
        remaining_count, max_task_length = len(replicates), 1

        def generate_tasks() -> Iterator[Task]:
            """Yield the next task from the queue whenever the backend asks for one."""
            while queued_ranges:
                subrange = queued_ranges.popleft()
                # The deque is copied because joblib calls this generator from another thread.
                queued_count = len(subrange) + sum(map(len, list(queued_ranges)))
                # Tasks shrink towards the end, so that the workers finish together.
                length = min(max_task_length, math.ceil(queued_count / (2 * self.worker_count)))
                if subrange[length:]:
                    queued_ranges.appendleft(subrange[length:])
                running_ranges[subrange.start] = subrange[:length]
                yield build_task(subrange[:length])

        while remaining_count:
            try:
                for result_block, seconds in self._map_tasks(method, generate_tasks()):
                    finished = result_block.replicate_range
                    if unfinished := running_ranges.pop(finished.start)[len(finished) :]:
                        queued_ranges.append(unfinished)
                    remaining_count -= len(finished)
                    ideal_length = len(finished) * MAX_TASK_SECONDS / 2 / max(seconds, 1e-4)
                    max_task_length = max(1, int(ideal_length))
                    yield result_block, seconds
            except Exception as error:
                self._handle_task_error(error, method)
                while running_ranges:  # Any of these may have killed the worker.
                    subrange = running_ranges.pop(min(running_ranges))
                    remaining_count -= len(subrange)
                    yield from self._retry_in_isolation(method, subrange, build_task)

    def _retry_in_isolation(
        self, method: HostMethodRunner, replicates: range, build_task: Callable[[range], Task]
    ) -> Iterator[TaskResult]:
        """Run `replicates` with no concurrent task, and subdivide them whenever the worker dies.

        A single replicate that kills its worker is recorded as a `WORKER_DIED` failure.
        """
        while replicates:
            try:
                ((result_block, seconds),) = self._map_tasks(method, [build_task(replicates)])
            except Exception as error:
                self._handle_task_error(error, method)
                if len(replicates) > 1:
                    length = math.ceil(len(replicates) / _MAX_RETRY_SUBRANGES)
                    for offset in range(0, len(replicates), length):
                        subrange = replicates[offset : offset + length]
                        yield from self._retry_in_isolation(method, subrange, build_task)
                    return
                errors = {replicates.start: (_WORKER_DIED_MESSAGE, "")}
                # An infinite duration makes a checkpoint store the failure immediately.
                result_block, seconds = ResultBlock(replicates, errors=errors), math.inf
            yield result_block, seconds
            replicates = replicates[len(result_block.replicate_range) :]

    def _handle_task_error(self, error: Exception, method: HostMethodRunner) -> None:
        """Reset the pool if `error` reports a dead worker, and otherwise raise."""
        if type(error).__name__ in _DEAD_WORKER_EXCEPTION_NAMES:
            self.close()
        elif isinstance(error, BrokenExecutor | pickle.PicklingError):
            raise TypeError(
                f"Method {method.name!r} cannot be sent to a worker. Open files and create locks "
                "inside the function, or pass n_jobs=1."
            ) from error
        else:
            raise error

    def _map_tasks(self, method: HostMethodRunner, tasks: Iterable[Task]) -> Iterator[TaskResult]:
        """Run `tasks` on the Dask cluster if there is one, and otherwise through joblib."""
        backend = self._dask_backend
        if backend is None:
            return self._map_with_joblib(method, tasks)
        return map_on_cluster(
            backend.client,
            method.run_replicates,
            tasks,
            self._refresh_worker_count,
            backend.submit_kwargs,
        )

    def _refresh_worker_count(self) -> int:
        """Set `worker_count` to the Dask cluster's current number of threads, and return it."""
        assert self._dask_backend is not None
        self.worker_count = max(1, sum(self._dask_backend.client.nthreads().values()))
        return self.worker_count

    def _map_with_joblib(
        self, method: HostMethodRunner, tasks: Iterable[Task]
    ) -> Iterator[TaskResult]:
        """Yield the results of `tasks` from joblib, starting its workers if necessary.

        If the backend cannot stream results, only the first few tasks for each worker are run.
        """
        if self._parallel is None:
            options = self._parallel_options
            try:
                parallel = joblib.Parallel(return_as="generator_unordered", **options)
            except ValueError:  # Some backends return results only as a complete list.
                parallel = joblib.Parallel(**options)
            self._exit_stack.enter_context(disable_lazy_imports_in_children())
            self._parallel = self._exit_stack.enter_context(parallel)
        if not self._parallel.return_generator:
            tasks = itertools.islice(tasks, 4 * self.worker_count)
        calls = (joblib.delayed(method.run_replicates)(*task) for task in tasks)
        results = iter(self._parallel(calls))
        try:
            # `yield from` would close `results` outside the warning filter below.
            while (result := next(results, None)) is not None:
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib warns of unfinished tasks.
                del results
