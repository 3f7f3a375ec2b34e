"""The design of a study of measurement error. synthbench's process uses it, so it has no JAX."""

import itertools
from typing import Any

REPLICATE_COUNT = 1000
SAMPLE_SIZES = [100, 200, 500, 1000]
FACTOR_LEVELS = list(itertools.product(["low", "medium", "high"], [i / 10 for i in range(1, 9)]))
"""The `complexity` and `noise_level` of each condition."""


def build_conditions(package: Any) -> dict[str, Any]:
    """Return each condition's pipeline, from the classes of synthbench_jax or synthbench."""
    return {
        f"{complexity} {noise_level}": package.BenchPipeline(
            package.LinearDGP(complexity=complexity),
            [package.MeasurementNoiseCorruptor(noise_level=noise_level)],
        )
        for complexity, noise_level in FACTOR_LEVELS
    }
