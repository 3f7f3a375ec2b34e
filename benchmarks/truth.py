"""Measure the speed and accuracy of Sobol indices, Shapley values and importances."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import stats

import synthbench_jax as sb
from benchmarks.report import format_milliseconds, format_ratio, print_header, print_row
from benchmarks.timing import time_call, time_fastest
from benchmarks.workloads import REGRESSION_WORKLOADS

_FEATURE_COUNT = 10


def _build_numpy_network(params: sb.Params) -> Callable[[np.ndarray], np.ndarray]:
    """Return the true function of a default `RandomNeuralDGP`, implemented in float32 NumPy."""
    W1, W2, W3 = map(np.asarray, params.weights)
    return lambda X: np.tanh(np.tanh(X.astype(np.float32, copy=False) @ W1) @ W2) @ W3[:, 0]


def _compute_rms_error(estimate: Callable[[int], Any], exact: np.ndarray, seed_count: int) -> float:
    """Return the root mean square error of `estimate(seed)` over `seed_count` seeds."""
    estimates = np.array([np.asarray(estimate(seed)) for seed in range(seed_count)])
    return np.sqrt(np.mean((estimates - exact) ** 2))


def compare_sobol_indices() -> None:
    """Compare one network's Sobol indices at p = 10 with SALib's, at equal accuracy."""
    from SALib.analyze.sobol import analyze
    from SALib.sample.sobol import sample

    dgp = sb.RandomNeuralDGP()
    params = dgp.init(jax.random.key(0), _FEATURE_COUNT)
    evaluate_network = _build_numpy_network(params)
    problem = {
        "num_vars": _FEATURE_COUNT,
        "names": list("abcdefghij"),
        "bounds": [[0, 1]] * _FEATURE_COUNT,
        "dists": ["norm"] * _FEATURE_COUNT,
    }

    def estimate_with_salib(n_samples: int, seed: int) -> np.ndarray:
        X = sample(dict(problem), n_samples, calc_second_order=False, seed=seed).astype(np.float32)
        blocks = np.array_split(X, max(1, len(X) // 4096))
        y = np.concatenate(list(map(evaluate_network, blocks)))
        indices = analyze(problem, y, calc_second_order=False, num_resamples=8, seed=seed + 1)
        return np.r_[indices["S1"], indices["ST"]]

    def estimate_with_jax(n_samples: int | None, seed: int) -> np.ndarray:
        indices = sb.sobol_indices(dgp, params, jax.random.key(seed), n_samples=n_samples)
        return np.r_[indices.first_order, indices.total]

    exact = estimate_with_jax(2**23, 99)
    print_header("Sobol indices", "Method", "RMS error", "ms", "÷ `sobol_indices`")
    jax_error = _compute_rms_error(partial(estimate_with_jax, None), exact, 12)
    jax_time = time_fastest(partial(estimate_with_jax, None, 0))
    print_row("`sobol_indices`", f"{jax_error:.4f}", format_milliseconds(jax_time), format_ratio(1))
    for n_samples in (2**power for power in range(14, 19)):
        salib_error = _compute_rms_error(partial(estimate_with_salib, n_samples), exact, 12)
        salib_time = time_fastest(partial(estimate_with_salib, n_samples, 0), 2)
        print_row(
            f"SALib, {n_samples:,} base rows",
            f"{salib_error:.4f}",
            format_milliseconds(salib_time),
            format_ratio(salib_time / jax_time),
        )
        if salib_error <= jax_error:
            break


def compare_shapley_values() -> None:
    """Compare a network's Shapley values for 200 rows with shap's permutation explainer."""
    import shap

    dgp = sb.RandomNeuralDGP()
    data = dgp(jax.random.key(0), 200, _FEATURE_COUNT)
    X, evaluate_network = np.asarray(data.X), _build_numpy_network(data.params)

    def estimate_with_shap(background_count: int, permutation_count: int, seed: int) -> np.ndarray:
        # shap is most accurate with quasi-random background rows.
        uniforms = stats.qmc.Sobol(_FEATURE_COUNT, rng=seed).random(background_count)
        background = stats.norm.ppf(uniforms).astype(np.float32)
        masker = shap.maskers.Independent(background, background_count)
        explainer = shap.PermutationExplainer(evaluate_network, masker, seed=seed)
        max_evals = (2 * _FEATURE_COUNT + 1) * permutation_count
        return explainer(X, max_evals=max_evals, silent=True).values

    def estimate_with_jax(n_samples: int | None, seed: int) -> jax.Array:
        key = jax.random.key(seed)
        return sb.shapley_values(dgp, data.params, X, key, n_samples=n_samples).values

    exact = np.asarray(estimate_with_jax(2**16, 99))

    def report_estimator(name: str, estimate: Callable[[int], Any], seed_count: int) -> None:
        error = _compute_rms_error(estimate, exact, seed_count)
        print_row(name, f"{error:.4f}", f"{time_call(partial(estimate, 0)):.3f}")

    print_header("Shapley values", "Method", "RMS error", "Seconds")
    estimate_with_shap(4, 1, 0)  # Excludes Numba's compilation from the times.
    report_estimator("`shapley_values`", partial(estimate_with_jax, None), 12)
    report_estimator("`shapley_values`, 256 samples", partial(estimate_with_jax, 256), 12)
    for background_count, permutation_count in [(128, 8), (512, 8), (128, 32), (512, 32)]:
        report_estimator(
            f"shap, {background_count} background rows × {permutation_count} permutations",
            partial(estimate_with_shap, background_count, permutation_count),
            3,
        )


def _compute_importance_pair(dgp: sb.BaseDGP, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Draw one function of `dgp`, and return its structural importances and total Sobol indices."""
    params = dgp.init(key, _FEATURE_COUNT)
    return dgp.importances(params), sb.sobol_indices(dgp, params, key).total


def compare_importances() -> None:
    """Measure how well structural importances agree with total Sobol indices on 100 functions."""
    print_header(
        "Structural and Sobol importances",
        "DGP",
        "Rank correlation",
        "Same top feature",
        "Total variation distance",
    )
    keys = jax.random.split(jax.random.key(0), 100)
    for workload in REGRESSION_WORKLOADS:
        compute_pairs = jax.vmap(partial(_compute_importance_pair, workload.build_pipeline().dgp))
        structural, sobol = map(np.asarray, compute_pairs(keys))
        informative_pairs = [(a[a > 0], b[a > 0]) for a, b in zip(structural, sobol, strict=True)]
        correlations = [
            stats.spearmanr(a, b).statistic for a, b in informative_pairs if np.ptp(a) > 0
        ]
        if correlations:
            correlation_text = f"{np.mean(correlations):.2f}"
            top_feature_text = f"{np.mean(structural.argmax(1) == sobol.argmax(1)):.0%}"
        else:
            correlation_text = top_feature_text = "all tied"
        distance = np.abs(structural - sobol / sobol.sum(1, keepdims=True)).sum(1).mean() / 2
        name = workload.name.removesuffix(", regression")
        print_row(name, correlation_text, top_feature_text, f"{distance:.0%}")
