"""Measure the cost of user-defined code, which every call traces again to detect changes."""

import jax
import jax.numpy as jnp
import numpy as np

import synthbench_jax as sb
from benchmarks.report import format_microseconds, format_milliseconds, print_header, print_row
from benchmarks.timing import time_call, time_fastest, time_per_seed
from benchmarks.workloads import REPLICATE_COUNT

N_SAMPLES, N_FEATURES = 500, 10
BETA = np.linspace(0, 1, N_FEATURES)


def compute_linear(X: jax.Array) -> jax.Array:
    return X @ BETA


def compute_interaction(X: jax.Array) -> jax.Array:
    return jnp.sin(X[:, 0]) * X[:, 1] + jnp.abs(X[:, 2])


def compute_friedman(X: jax.Array) -> jax.Array:
    interaction = 10 * jnp.sin(jnp.pi * X[:, 0] * X[:, 1])
    return interaction + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


class WaveDGP(sb.BaseDGP):
    def draw_function(self, key: jax.Array, n_features: int) -> dict[str, jax.Array]:
        weights = sb.normal(key, (n_features,), self.dtype)
        return {"direction": weights / jnp.linalg.norm(weights)}

    def evaluate(self, params: sb.Params, X: jax.Array) -> jax.Array:
        return jnp.sin(2 * X @ params.direction)

    def weigh_features(self, params: sb.Params) -> jax.Array:
        return params.direction**2


def measure_user_code() -> None:
    """Time warm `run` loops and `replicates` on user-defined functions and a subclass."""
    print_header("User-defined code", "DGP", "Warm `run`, ms", "`replicates`, µs", "First `run`, s")
    for name, dgp in {
        "`LinearDGP`, for comparison": sb.LinearDGP(coef=BETA),
        "`FunctionDGP`, `X @ beta`": sb.FunctionDGP(compute_linear),
        "`FunctionDGP`, sin x₀ · x₁ + abs x₂": sb.FunctionDGP(compute_interaction),
        "`FunctionDGP`, Friedman's first function": sb.FunctionDGP(compute_friedman),
        "A subclass of `BaseDGP` with three hooks": WaveDGP(),
    }.items():
        print_row(name, *measure_pipeline(sb.BenchPipeline(dgp)))


def measure_pipeline(pipeline: sb.BenchPipeline) -> tuple[str, str, str]:
    """Return the times of a warm `run`, of one replicate in a batch, and of the first `run`."""
    first_time = time_call(lambda: pipeline.run(N_SAMPLES, N_FEATURES).X)
    warm_time = time_per_seed(
        lambda seed: pipeline.run(N_SAMPLES, N_FEATURES, seed).X, loop_seconds=0.5
    )
    batch_time = time_fastest(
        lambda: pipeline.replicates(REPLICATE_COUNT, N_SAMPLES, N_FEATURES).data
    )
    replicate_time = batch_time / REPLICATE_COUNT
    return format_milliseconds(warm_time), format_microseconds(replicate_time), f"{first_time:.1f}"
