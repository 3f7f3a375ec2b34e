"""Run a fraction of the study of measurement error with synthbench.

The output is the number of seconds that the skipped replicates would have taken.
"""

import time

import numpy as np
import synthbench
from threadpoolctl import threadpool_limits

from benchmarks.measurement_error_design import REPLICATE_COUNT, SAMPLE_SIZES, build_conditions

SUBSAMPLING_FACTOR = 25
FEATURE_COUNT = 10


def fit_ols(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return least-squares estimates and standard errors."""
    inverse = np.linalg.inv(X.T @ X)
    beta = inverse @ (X.T @ y)
    variance = np.sum((y - X @ beta) ** 2) / (len(y) - FEATURE_COUNT)
    return beta, np.sqrt(variance * np.diag(inverse))


def main() -> None:
    threadpool_limits(1)
    conditions = build_conditions(synthbench)
    start_time = time.perf_counter()
    for pipeline in conditions.values():
        for n_samples in SAMPLE_SIZES:
            for seed in range(REPLICATE_COUNT // SUBSAMPLING_FACTOR):
                result = pipeline.run(n_samples, FEATURE_COUNT, seed)
                fit_ols(result.X, result.y)
    print((time.perf_counter() - start_time) * (SUBSAMPLING_FACTOR - 1))


if __name__ == "__main__":
    main()
