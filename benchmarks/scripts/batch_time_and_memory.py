"""Print the seconds of one warm `replicates` call, and the process's peak bytes.

Usage: python -m benchmarks.scripts.batch_time_and_memory DGP_NAME REPLICATES ROWS FEATURES
"""

import sys

import synthbench_jax as sb
from benchmarks.extremes import DGP_FACTORIES
from benchmarks.processes import get_peak_memory_bytes
from benchmarks.timing import time_fastest


def main(dgp_name: str, replicate_count: int, n_samples: int, n_features: int) -> None:
    pipeline = sb.BenchPipeline(DGP_FACTORIES[dgp_name](n_features))
    elapsed = time_fastest(lambda: pipeline.replicates(replicate_count, n_samples, n_features).X, 2)
    print(elapsed, get_peak_memory_bytes())


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
