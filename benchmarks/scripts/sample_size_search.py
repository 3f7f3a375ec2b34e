"""Print the sample size at which a two-sample t test has 80% power, like simdesign.R.

Usage: python -m benchmarks.scripts.sample_size_search SEED TOLERANCE
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp

import synthbench_jax as sb


def run_t_test(key: jax.Array, data: sb.Dataset) -> dict[str, Any]:
    """Compare the two halves of y, after adding an effect of 0.5 to the first."""
    n = len(data.y)
    treated, control = data.y[: n // 2] + 0.5, data.y[n // 2 :]
    variance = (treated.var() * len(treated) + control.var() * len(control)) / (n - 2)
    se = jnp.sqrt(variance * (1 / len(treated) + 1 / len(control)))
    return {"estimate": treated.mean() - control.mean(), "se": se, "df": n - 2}


def main(seed: int, tolerance: float) -> None:
    dgp = sb.LinearDGP(coef=[0], noise_std=1)
    print(sb.solve_sample_size(dgp, run_t_test, random_state=seed, tolerance=tolerance).n_samples)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
