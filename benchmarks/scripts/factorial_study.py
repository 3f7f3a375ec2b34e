"""Run an OLS study of 4 correlations × 6 signal-to-noise ratios × 4 sizes, like simdesign.R."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

import synthbench_jax as sb


def fit_ols(key: jax.Array, data: sb.Dataset) -> dict[str, Any]:
    """Return each coefficient's estimate, standard error and true value, for a t interval."""
    X, y = data
    inverse, df = jnp.linalg.inv(X.T @ X), len(y) - 10
    beta = inverse @ (X.T @ y)
    se = jnp.sqrt(jnp.diag(inverse) * jnp.sum((y - X @ beta) ** 2) / df)
    return {"estimate": beta, "se": se, "df": df, "truth": data.params.coef}


def build_dgp(rho: float, snr: float) -> sb.LinearDGP:
    return sb.LinearDGP(coef=[1] * 5 + [0] * 5, features=sb.AR1(rho), snr=snr)


def run_study(correlations: Sequence[float], snrs: Sequence[float]) -> None:
    """Run and summarize 1,000 replicates of each correlation, SNR and sample size."""
    conditions = sb.grid(build_dgp, rho=correlations, snr=snrs)
    sb.simulate(conditions, {"ols": fit_ols}, 1000, [100, 200, 500, 1000]).summary()


if __name__ == "__main__":
    run_study([0, 0.2, 0.4, 0.6], [0.25, 0.5, 1, 2, 4, 8])
