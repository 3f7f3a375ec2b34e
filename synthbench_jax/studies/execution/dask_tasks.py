"""Run tasks on a Dask cluster through its client.

joblib's Dask back end never reports a task whose worker died, and it runs tasks in the client
process while the cluster has one thread. So it supplies only the client and its options.
"""

import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

lazy import cloudpickle
lazy import distributed

# A task takes 0.25 s or more, and an adaptive cluster grows once a thread has 5 s of queued work.
_TASKS_PER_THREAD = 32
_THREAD_COUNT_REFRESH_SECONDS = 1.0


def map_on_cluster[T](
    client: Any,
    function: Callable[..., T],
    tasks: Iterable[tuple[Any, ...]],
    count_threads: Callable[[], int],
    submit_options: Mapping[str, Any],
) -> Iterator[T]:
    """Yield `function(*task)` for each task, in order of completion.

    Args:
        client: A `distributed.Client`.
        function: The function to call on the workers.
        tasks: Its argument tuples, which are consumed as the cluster makes progress.
        count_threads: Returns the cluster's current number of threads.
        submit_options: Keyword arguments for `client.submit`.

    Raises:
        distributed.KilledWorker: If a task kills its workers. The results of the other submitted
            tasks are yielded first.
        pickle.PicklingError: If `function` cannot be pickled or unpickled.
    """
    try:
        pickled_function = cloudpickle.dumps(function)
    except Exception as error:
        raise pickle.PicklingError(str(error)) from error
    tasks = iter(tasks)
    completed_futures = distributed.as_completed(loop=client.loop)
    pending_futures: set[Any] = set()
    killed_worker_error = None
    max_pending_count, next_refresh_time = 0, 0.0
    try:
        while True:
            if time.monotonic() >= next_refresh_time:
                max_pending_count = _TASKS_PER_THREAD * count_threads()
                next_refresh_time = time.monotonic() + _THREAD_COUNT_REFRESH_SECONDS
            free_slot_count = max(0, max_pending_count - len(pending_futures))
            for task in itertools.islice(tasks, 0 if killed_worker_error else free_slot_count):
                # Dask neither searches bytes for futures nor unpickles them in the scheduler.
                arguments = pickled_function, cloudpickle.dumps(task)
                future = client.submit(_run_task, *arguments, **{**submit_options, "pure": False})
                pending_futures.add(future)
                completed_futures.add(future)
            if not pending_futures:
                break
            future = next(completed_futures)
            pending_futures.remove(future)
            try:
                result = future.result()
            except distributed.KilledWorker as error:
                killed_worker_error = error
                continue
            finally:
                future.release()
            yield result
    finally:
        for future in pending_futures:
            future.release()
    if killed_worker_error:
        raise killed_worker_error


def _run_task(pickled_function: bytes, pickled_arguments: bytes) -> Any:
    """Unpickle a function and its argument tuple on a worker, and return the result of the call."""
    try:
        function, arguments = pickle.loads(pickled_function), pickle.loads(pickled_arguments)
    except Exception as error:
        raise pickle.PicklingError(str(error)) from error
    return function(*arguments)
