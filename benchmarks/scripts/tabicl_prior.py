"""Measure TabICL's `mlp_scm` prior, in a process without JAX.

Usage:
    python -m benchmarks.scripts.tabicl_prior time TASKS ROWS MIN_FEATURES MAX_FEATURES SEED
    python -m benchmarks.scripts.tabicl_prior gains TASKS ROWS MIN_FEATURES MAX_FEATURES IS_CAUSAL

`time` prints the seconds for one task. `gains` prints each task's accuracy gain as a JSON list.
"""

import inspect
import json
import multiprocessing
import os
import random
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from tabicl.prior import PriorDataset


def seed_all_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def measure_throughput(prior_options: dict[str, Any], seed: int) -> float:
    """Return the tasks per second of one warm batch in this process."""
    prior = PriorDataset(**prior_options)
    seed_all_generators(seed)
    prior.get_batch(4)
    start_time = time.perf_counter()
    prior.get_batch()
    return prior_options["batch_size"] / (time.perf_counter() - start_time)


def time_task(prior_options: dict[str, Any], first_seed: int) -> float:
    """Return the seconds for one task with a process on each core, like a DataLoader's workers."""
    core_count = os.cpu_count() or 1
    seeds = range(first_seed, first_seed + core_count)
    with multiprocessing.get_context("fork").Pool(core_count) as pool:
        return 1 / sum(pool.map(partial(measure_throughput, prior_options), seeds, 1))


def compute_gains(prior_options: dict[str, Any], is_causal: bool) -> list[float]:
    """Return the accuracy gain of each task in one batch."""
    from benchmarks.learnability import compute_accuracy_gain

    defaults = inspect.signature(PriorDataset).parameters["scm_fixed_hp"].default
    prior = PriorDataset(**prior_options, scm_fixed_hp={**defaults, "is_causal": is_causal})
    tasks = zip(*(tensor.numpy() for tensor in prior.get_batch()[:3]), strict=True)
    return [
        compute_accuracy_gain(X[:, :feature_count], y.astype(int)) for X, y, feature_count in tasks
    ]


def main() -> None:
    mode = sys.argv[1]
    task_count, n_samples, min_features, max_features = map(int, sys.argv[2:6])
    prior_options = {
        "batch_size": task_count,
        "min_features": min_features,
        "max_features": max_features,
        "max_seq_len": n_samples,
        "prior_type": "mlp_scm",
        "n_jobs": 1,
    }
    seed_all_generators(0)
    torch.set_num_threads(1)
    if mode == "time":
        print(time_task(prior_options, first_seed=int(sys.argv[6])))
    else:
        print(json.dumps(compute_gains(prior_options, is_causal=sys.argv[6] == "True")))


if __name__ == "__main__":
    main()
