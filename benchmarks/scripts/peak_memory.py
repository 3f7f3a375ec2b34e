"""Run one workload, then print its seconds and the process's peak bytes.

Usage: python -m benchmarks.scripts.peak_memory WORKLOAD_NAME
"""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import synthbench_jax as sb
from benchmarks.ols import fit_ols
from benchmarks.processes import get_peak_memory_bytes
from synthbench_jax import cli

_NEURAL_PIPELINE = sb.BenchPipeline(sb.RandomNeuralDGP())
# The float32 rows, weights and remaining parameters of one neural replicate of 500 × 10.
_REPLICATE_MEGABYTES = 4 * (500 * 12 + 10 * 32 + 32 * 32 + 32 + 66) / 1e6


def _run_command_line(replicate_count: int, n_samples: int, file_format: str) -> None:
    """Write neural replicates to a file in the working directory, through the command line."""
    options = f"--replicates {replicate_count} --samples {n_samples} -o x.{file_format}"
    cli.main(["generate", "neural", *options.split()])


WORKLOADS: dict[str, tuple[Callable[[], object], float | None]] = {
    "1 neural replicate": (partial(_NEURAL_PIPELINE.replicates, 1, 500), None),
    "10,000 neural replicates": (
        partial(_NEURAL_PIPELINE.replicates, 10_000, 500),
        10_000 * _REPLICATE_MEGABYTES,
    ),
    "100,000 neural replicates": (
        partial(_NEURAL_PIPELINE.replicates, 100_000, 500),
        100_000 * _REPLICATE_MEGABYTES,
    ),
    "`batches`, 1,000,000 replicates": (
        lambda: sum(map(len, _NEURAL_PIPELINE.batches(10**6, 500))),
        None,
    ),
    "Command line, 10,000 replicates to npz": (
        partial(_run_command_line, 10_000, 500, "npz"),
        None,
    ),
    "Command line, 1,000,000 of 100 × 10 to npz": (
        partial(_run_command_line, 10**6, 100, "npz"),
        None,
    ),
    "Command line, 1,000,000 of 100 × 10 to Parquet": (
        partial(_run_command_line, 10**6, 100, "parquet"),
        None,
    ),
    "Polynomial high, 10,000 × 1,000": (
        lambda: sb.PolynomialDGP("high").generate(10_000, 1000).X,
        40,
    ),
    "OLS study of 1,000,000 replicates": (
        lambda: sb.simulate(sb.LinearDGP(), {"ols": fit_ols}, 10**6, 500).summary(),
        120,
    ),
}
"""Each workload's function, and the megabytes of its result if that stays in memory."""


def main(workload_name: str) -> None:
    run_workload, _ = WORKLOADS[workload_name]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        start_time = time.perf_counter()
        run_workload()
        print(time.perf_counter() - start_time, get_peak_memory_bytes())


if __name__ == "__main__":
    main(sys.argv[1])
