"""A small study that tests and their child processes share.

The stored studies in `data/` hold the results of `METHODS` on `PIPELINE`. So the methods' values
must not change, nor their keys in `METHODS`, which name their random streams.
"""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from paths import SCRIPT_DIRECTORY, SUPPORT_DIRECTORY

import synthbench_jax as sb

PIPELINE = sb.BenchPipeline(sb.LinearDGP(coef=[1, 0, -2], noise_std=2))


def fit_ols(key, data):
    n, p = data.X.shape
    inverse_gram = jnp.linalg.inv(jnp.matmul(data.X.T, data.X, precision="highest"))
    beta = (inverse_gram * (data.X * data.y[:, None]).sum(0)[None]).sum(1)
    variance = ((data.y - (data.X * beta[None]).sum(1)) ** 2).sum() / (n - p)
    return {
        "estimate": beta,
        "se": jnp.sqrt(variance * jnp.diag(inverse_gram)),
        "truth": data.params.coef,
        "df": n - p,
        "test_mse": 4 + ((beta - data.params.coef) ** 2).sum(),
    }


def report_first_element(key, data):
    """Return `X[0, 0]` and a draw from the method's key."""
    return {"x": data.X[0, 0], "draw": jax.random.poisson(key, 1000.0)}


def report_or_raise(seed, data):
    """Return `X[0, 0]` and a draw from the method's seed, or raise if `X[0, 0]` exceeds 1."""
    if data.X[0, 0] > 1:
        raise ArithmeticError("too large")
    return {"x": data.X[0, 0], "draw": np.random.default_rng(seed).normal()}


METHODS = {"ols": fit_ols, "fragile": sb.host(report_or_raise)}


def simulate_study(replicate_count, checkpoint=None, **overrides):
    """Run `METHODS` on 12 × 3 datasets from `PIPELINE`, with any other `sb.simulate` arguments."""
    defaults = {"pipeline": PIPELINE, "methods": METHODS, "n_samples": 12, "n_features": 3}
    return sb.simulate(n_replicates=replicate_count, checkpoint=checkpoint, **defaults | overrides)


def simulate_host_method(function, replicate_count=200, checkpoint=None, **overrides):
    """Run the shared study with `function` as its only method, a host method named "m"."""
    return simulate_study(
        replicate_count, checkpoint, methods={"m": sb.host(function)}, **overrides
    )


def generate_first_elements(replicate_count=200):
    """Return `X[0, 0]` of each replicate of the shared study, in float64."""
    return np.asarray(PIPELINE.replicates(replicate_count, 12, 3).X[:, 0, 0], np.float64)


def assert_same_study(actual, expected):
    """Assert that two studies have bitwise equal results, summaries, failures and warnings."""
    for get_table in (
        sb.Study.to_pandas,
        sb.Study.summary,
        lambda study: study.failures,
        lambda study: study.warnings,
    ):
        pd.testing.assert_frame_equal(get_table(actual), get_table(expected), check_exact=True)


def build_script_options(name, *arguments, **variables):
    """Return the `subprocess` arguments that run a test script on the CPU, with these variables."""
    import_path = [str(SUPPORT_DIRECTORY), os.environ.get("PYTHONPATH")]
    return {
        "args": [sys.executable, str(SCRIPT_DIRECTORY / name), *map(str, arguments)],
        "env": {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, import_path)),
            "JAX_PLATFORMS": "cpu",
            **variables,
        },
    }


def run_study_script(name, *arguments, expected_status=0, **variables):
    """Run a test script, assert its exit status, and return the completed process."""
    options = build_script_options(name, *arguments, **variables)
    process = subprocess.run(**options, capture_output=True, text=True, timeout=300)
    assert process.returncode == expected_status, process.stderr
    return process
