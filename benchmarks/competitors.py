"""Optimized NumPy and PyTorch implementations that the benchmarks compare with.

The NumPy ones use float32, cache-sized blocks of replicates, one thread for each core, and
preallocated outputs.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

BLOCK_SIZES = (8, 32, 128)
"""Replicates in a block. A NumPy implementation is reported at the fastest of these."""

_THREADPOOL_CONTROLLER = ThreadpoolController()


def _fill_in_parallel(
    fill_block: Callable[[np.random.Generator, slice], None], replicate_count: int, block_size: int
) -> None:
    """Call `fill_block(rng, block)` for each block of replicates, on one thread for each core."""
    thread_count = os.cpu_count() or 1

    def run_worker(thread_index: int) -> None:
        rng = np.random.Generator(np.random.SFC64(thread_index))
        for start in range(thread_index * block_size, replicate_count, thread_count * block_size):
            fill_block(rng, slice(start, start + block_size))

    with _THREADPOOL_CONTROLLER.limit(limits=1), ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_worker, range(thread_count)))


def fill_neural(X: np.ndarray, y: np.ndarray, block_size: int) -> None:
    """Fill the (replicates, n, p) `X` and (replicates, n) `y` like `RandomNeuralDGP`."""
    replicate_count, _, p = X.shape

    def fill_block(rng: np.random.Generator, block: slice) -> None:
        activations = rng.standard_normal(dtype=np.float32, out=X[block])
        for fan_in, fan_out in [(p, 32), (32, 32), (32, 1)]:
            weights = rng.random((len(activations), fan_in, fan_out), np.float32)
            activations = activations @ ((weights - 0.5) * (2 * (6 / fan_in) ** 0.5))
            if fan_out > 1:
                np.tanh(activations, out=activations)
        y[block] = activations[..., 0]

    _fill_in_parallel(fill_block, replicate_count, block_size)


def fill_polynomial(X: np.ndarray, y: np.ndarray, block_size: int) -> None:
    """Fill the (replicates, n, p) `X` and (replicates, n) `y` like `PolynomialDGP("high")`."""
    replicate_count, _, p = X.shape

    def fill_block(rng: np.random.Generator, block: slice) -> None:
        x = rng.standard_normal(dtype=np.float32, out=X[block])
        quadratic_coef = np.triu(rng.standard_normal((len(x), p, p), np.float32))
        cubic_coef, quartic_coef = rng.standard_normal((2, len(x), p, 1), np.float32)
        squares = x * x
        f = np.einsum("rnp,rnp->rn", x @ quadratic_coef, x)
        f += ((squares * x) @ cubic_coef + (squares * squares) @ quartic_coef)[..., 0]
        y[block] = f + 0.5 * rng.standard_normal(f.shape, np.float32)

    _fill_in_parallel(fill_block, replicate_count, block_size)


def fill_outcomes(
    sample_outcome: Any, coef: np.ndarray, X: np.ndarray, columns: np.ndarray, block_size: int
) -> None:
    """Fill `X` with normal features, and `columns` with `sample_outcome(rng, features, X @ coef)`.

    Unlike synthbench_jax, this calibrates nothing: intercepts and rates are constants.
    """

    def fill_block(rng: np.random.Generator, block: slice) -> None:
        x = rng.standard_normal(dtype=np.float32, out=X[block])
        outcomes = sample_outcome(rng, np.moveaxis(x, 2, 0), x @ coef)
        for column, values in zip(columns, outcomes, strict=False):
            column[block] = values

    _fill_in_parallel(fill_block, len(X), block_size)


def fill_columns(
    fill_block: Callable[[np.random.Generator, np.ndarray], None], columns: np.ndarray, size: int
) -> None:
    """Fill the (columns, replicates, n) array `columns`, in blocks of `size` replicates."""
    _fill_in_parallel(lambda rng, block: fill_block(rng, columns[:, block]), columns.shape[1], size)


def _fill_normal(rng: np.random.Generator, out: np.ndarray, loc: Any, scale: float = 1) -> None:
    """Fill `out` with N(loc, scale²) values, without a temporary array."""
    rng.standard_normal(dtype=np.float32, out=out)
    if scale != 1:
        out *= scale
    out += loc


def fill_ten_nodes(rng: np.random.Generator, columns: np.ndarray) -> None:
    """Fill a block of replicates like `graphs.TEN_NODES`."""
    age, male, u, z, bmi, crp, a, m, y, c, signal = columns
    _fill_normal(rng, age, 60, 10)
    np.less(rng.random(age.shape, np.float32), 0.5, out=male)
    rng.standard_normal(dtype=np.float32, out=u)
    rng.standard_normal(dtype=np.float32, out=z)
    _fill_normal(rng, bmi, 22 + 0.05 * age + male + u, 3)
    _fill_normal(rng, crp, 0.03 * bmi, 0.5)
    np.exp(crp, out=crp)
    np.less(rng.random(age.shape, np.float32), 1 / (1 + np.exp(1.2 - z - u - 0.02 * age)), out=a)
    _fill_normal(rng, m, 0.5 * a + np.log(crp))
    np.add(0.3 * a + 0.8 * m + 0.4 * a * m, u, out=signal)
    _fill_normal(rng, y, signal)
    _fill_normal(rng, c, a + y)


def fill_cluster_trial(size_cv: float, rng: np.random.Generator, columns: np.ndarray) -> None:
    """Fill a block of replicates like `graphs.make_cluster_trial(size_cv)`."""
    arm, age, u, site, y, signal = columns
    replicate_count, n = arm.shape
    shape = replicate_count, n // 20
    sizes: Any = 20
    if size_cv:
        weights = rng.lognormal(0, np.log1p(size_cv**2) ** 0.5, shape).cumsum(axis=1)
        ends = (weights / weights[:, -1:] * (n - shape[1])).round().astype(int)
        sizes = np.diff(ends, prepend=0).ravel() + 1
    numbers = np.broadcast_to(np.arange(shape[1], dtype=np.float32), shape)
    for column, values in [
        (site, numbers),
        (arm, rng.permuted(numbers % 2, axis=1)),
        (u, 0.25 * rng.standard_normal(shape, np.float32)),
    ]:
        column[:] = np.repeat(values.ravel(), sizes).reshape(column.shape)
    _fill_normal(rng, age, 60, 10)
    np.add(0.3 * arm + u, 0.01 * age, out=signal)
    _fill_normal(rng, y, signal)


def fit_ols(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return least-squares estimates and standard errors, for one dataset or a batch."""
    n, p = X.shape[-2:]
    inverse = np.linalg.inv(X.mT @ X)
    beta = inverse @ (X.mT @ y[..., None])
    residual = y - (X @ beta)[..., 0]
    variance = np.einsum("...n,...n->...", residual, residual) / (n - p)
    return beta[..., 0], np.sqrt(variance[..., None] * np.diagonal(inverse, axis1=-2, axis2=-1))


def run_ols_study(
    replicate_count: int,
    n_samples: int,
    n_features: int,
    block_size: int,
    complexity: str = "medium",
    noise_level: float = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bias, standard deviation and coverage of each OLS coefficient on linear data.

    The data is like `LinearDGP(complexity)`, with measurement noise of `noise_level` in X.
    """
    errors, standard_errors = np.empty((2, replicate_count, n_features), np.float32)
    informative_count, noise_std = {
        "low": (n_features // 5, 0.1),
        "medium": (n_features // 2, 0.5),
        "high": (n_features, 1.0),
    }[complexity]

    def fill_block(rng: np.random.Generator, block: slice) -> None:
        X = rng.standard_normal((len(errors[block]), n_samples, n_features), np.float32)
        coef = rng.standard_normal((len(X), n_features), np.float32)
        coef[:, informative_count:] = 0
        noise = noise_std * rng.standard_normal((len(X), n_samples), np.float32)
        y = (X @ coef[..., None])[..., 0] + noise
        if noise_level:
            X += noise_level * rng.standard_normal(X.shape, np.float32)
        estimates, standard_errors[block] = fit_ols(X, y)
        errors[block] = estimates - coef

    _fill_in_parallel(fill_block, replicate_count, block_size)
    coverage = (np.abs(errors) <= 1.96 * standard_errors).mean(axis=0)
    return errors.mean(axis=0), errors.std(axis=0), coverage


def generate_neural_with_torch(
    replicate_count: int, n_samples: int, n_features: int, block_size: int, device: str
) -> float:
    """Generate replicates like `RandomNeuralDGP` in PyTorch, and return the sum of y."""
    import torch

    X = torch.empty(replicate_count, n_samples, n_features, device=device)
    y = torch.empty(replicate_count, n_samples, device=device)
    for start in range(0, replicate_count, block_size):
        activations = X[start : start + block_size].normal_()
        for fan_in, fan_out in [(n_features, 32), (32, 32), (32, 1)]:
            bound = (6 / fan_in) ** 0.5
            weights = torch.empty(len(activations), fan_in, fan_out, device=device)
            activations = activations.bmm(weights.uniform_(-bound, bound))
            if fan_out > 1:
                activations.tanh_()
        y[start : start + block_size] = activations[..., 0]
    return y.sum().item()  # Waits for the device.
