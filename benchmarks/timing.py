"""Time function calls in this process. All times are in seconds."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
from threadpoolctl import threadpool_limits


def time_call(function: Callable[[], Any]) -> float:
    """Return the time of one call, until JAX has finished computing its result."""
    start_time = time.perf_counter()
    result = jax.block_until_ready(function())
    elapsed = time.perf_counter() - start_time
    del result  # Freeing the result is not part of the time.
    return elapsed


def time_fastest(function: Callable[[], Any], repeat_count: int = 5) -> float:
    """Return the minimum time of `repeat_count` calls, after one warm-up call."""
    time_call(function)
    time.sleep(0.1)  # Lets a competitor's idle worker threads stop spinning.
    return min(time_call(function) for _ in range(repeat_count))


def time_interleaved(*functions: Callable[[], Any], round_count: int = 9) -> list[float]:
    """Return each function's median time over rounds that call all of them, after a warm-up."""
    rounds = [[time_call(function) for function in functions] for _ in range(round_count + 1)]
    return list(map(statistics.median, zip(*rounds[1:], strict=True)))


def time_per_seed(function: Callable[[int], Any], loop_seconds: float = 0.1) -> float:
    """Return the time of `function(seed)` in a warm loop that lasts about `loop_seconds`."""
    seed_count = max(3, int(loop_seconds / time_fastest(lambda: function(0), 1)))

    def run_loop() -> None:
        for seed in range(seed_count):
            function(seed)

    return min(time_call(run_loop) for _ in range(3)) / seed_count


def time_synthbench(function: Callable[[int], Any]) -> float:
    """Return the time of `function(seed)` with one BLAS thread or all, whichever is faster."""
    with threadpool_limits(1):
        single_thread_time = time_per_seed(function)
    return min(single_thread_time, time_per_seed(function))
