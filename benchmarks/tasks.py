"""Compare `TaskPrior` with TabICL's `mlp_scm` prior, and with its individual families."""

import importlib.util
import json
import statistics
from functools import partial

import numpy as np

import synthbench_jax as sb
from benchmarks.processes import run_script
from benchmarks.report import format_microseconds, format_ratio, print_header, print_row
from benchmarks.timing import time_call, time_interleaved

_TASK_SHAPES = {"500 × 10": (500, (10, 10)), "1,024 × 2 to 100": (1024, (2, 100))}
"""The number of rows, and the minimum and maximum number of features."""


def _compare_speed() -> None:
    """Print the time for one task of each shape, from TabICL and from `TaskPrior`."""
    print_header("Tasks", "Shape", "TabICL, µs", "synthbench_jax, µs", "Speedup", "First call, s")
    task_count = 1000
    for name, (n_samples, feature_range) in _TASK_SHAPES.items():
        pipeline = sb.BenchPipeline(sb.TaskPrior(n_features=feature_range))
        generate_tasks = partial(pipeline.replicates, task_count, n_samples)
        first_call_time = time_call(generate_tasks)
        tabicl_times, jax_times = [], []
        for seed in (0, 10, 20):
            output = run_script("tabicl_prior", "time", 96, n_samples, *feature_range, seed)
            tabicl_times.append(float(output))
            jax_times.append(time_interleaved(generate_tasks, round_count=3)[0] / task_count)
        tabicl_time, jax_time = statistics.median(tabicl_times), statistics.median(jax_times)
        print_row(
            name,
            format_microseconds(tabicl_time),
            format_microseconds(jax_time),
            format_ratio(tabicl_time / jax_time),
            f"{first_call_time:.0f}",
        )


def _compare_learnability() -> None:
    """Print percentiles of the accuracy that extra trees gain on the tasks of each prior."""
    from benchmarks.learnability import compute_accuracy_gain

    task_count, n_samples = 300, 500
    batch = sb.BenchPipeline(sb.TaskPrior()).replicates(task_count, n_samples)
    gains_by_prior = {
        "TaskPrior": [compute_accuracy_gain(task.X[:, task.feature_mask], task.y) for task in batch]
    }
    for name, is_causal in [("TabICL", False), ("TabICL, `is_causal=True`", True)]:
        output = run_script("tabicl_prior", "gains", task_count, n_samples, 2, 20, is_causal)
        gains_by_prior[name] = json.loads(output)
    percentiles = [10, 25, 50, 75, 90]
    column_names = (f"{percentile}th percentile" for percentile in percentiles)
    print_header("Extra trees' gain in accuracy", "Prior", "Above 0", *column_names)
    for name, gains in gains_by_prior.items():
        positive_fraction = np.mean(np.array(gains) > 0)
        values = (f"{gain:.2f}" for gain in np.percentile(gains, percentiles))
        print_row(name, f"{positive_fraction:.0%}", *values)


def compare_with_tabicl() -> None:
    """Compare the speed and learnability of `TaskPrior` with TabICL's prior."""
    if not importlib.util.find_spec("tabicl"):
        print("\nThere is no tabicl, so that section was skipped.")
        return
    _compare_speed()
    _compare_learnability()


def measure_mixture_overhead() -> None:
    """Compare the time of a mixture of families with the times of the individual families."""
    mixture, task_count = sb.TaskPrior(), 2000
    priors = [mixture, *(sb.TaskPrior([dgp]) for dgp in mixture.dgps)]
    calls = [partial(sb.BenchPipeline(prior).replicates, task_count, 500) for prior in priors]
    mixture_time, *family_times = (
        seconds / task_count for seconds in time_interleaved(*calls, round_count=3)
    )
    mean_time = np.average(family_times, weights=mixture.weights)
    print_header(
        "A mixture", "Families", "Mixture, µs", "Weighted mean, µs", "Sum, µs", "Mixture ÷ mean"
    )
    times = map(format_microseconds, (mixture_time, mean_time, sum(family_times)))
    print_row(len(family_times), *times, f"{mixture_time / mean_time:.2f}×")
