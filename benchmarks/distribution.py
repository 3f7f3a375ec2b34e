"""Test whether regression and geometric data have the same distribution as synthbench's."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import synthbench_jax as sb
from benchmarks.report import print_header, print_row

_SEED_COUNT, _ROW_COUNT, _FEATURE_COUNT = 400, 300, 7


def _generate_cases() -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the class name and options of each DGP to test."""
    for layer_count in (1, 2, 3):
        yield "RandomNeuralDGP", {"n_hidden_layers": layer_count}
    for complexity in ("low", "medium", "high"):
        for family in ("Linear", "Sparse", "Polynomial", "Tree", "Additive", "Friedman"):
            yield f"{family}DGP", {"complexity": complexity}
        for shape, class_count in [("moons", 2), ("circles", 3), ("spirals", 3)]:
            options = {"complexity": complexity, "shape": shape, "n_classes": class_count}
            yield "GeometricDGP", {**options, "class_weight": "balanced"}
    # With noise, these two functions deliberately differ from synthbench's.
    for function_number in (2, 3):
        yield "FriedmanDGP", {"function": function_number, "complexity": "low"}


def _compute_statistics(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return 37 statistics of one dataset: moments, cross-moments and regression residuals."""
    X, y = X.astype(float), y.astype(float)
    n = len(y)
    z = (y - y.mean()) / (y.std() or 1)
    terms = [np.ones((n, 1)), X, X**2, np.sin(np.pi * X), np.cos(np.pi * X), X * np.roll(X, 1, 1)]
    designs = (np.hstack(terms[:term_count]) for term_count in range(2, len(terms) + 1))
    residual_stds = [np.std(z - design @ np.linalg.lstsq(design, z)[0]) for design in designs]
    y_moments = [y.mean(), y.std(), np.mean(z**3), np.mean(z**4)]
    cross_moments = [*(z @ X / n), *(z @ X**2 / n)]
    return np.round([*y_moments, *residual_stds, *X.mean(0), *X.std(0), *cross_moments], 9)


def _stack_statistics(results: Iterable[Any]) -> np.ndarray:
    """Return one row of statistics for each of `results`, from its first `_ROW_COUNT` rows."""
    rows = slice(_ROW_COUNT)
    return np.array([_compute_statistics(result.X[rows], result.y[rows]) for result in results])


def compare_distributions() -> None:
    """Compare 37 statistics with synthbench's over 400 seeds, and fail if any differs."""
    import synthbench
    from scipy.stats import ks_2samp

    print_header("Distribution compared with synthbench", "DGP", "Options", "Minimum p-value × 37")
    adjusted_p_values = []
    for class_name, options in _generate_cases():
        # synthbench spaces a spiral's points evenly, so only a small subset is a random sample.
        n_samples = 100 * _ROW_COUNT if options.get("shape") == "spirals" else _ROW_COUNT
        synthbench_class = getattr(synthbench, class_name)
        expected = _stack_statistics(
            synthbench_class(random_state=seed, **options).generate(n_samples, _FEATURE_COUNT)
            for seed in range(_SEED_COUNT)
        )
        pipeline = sb.BenchPipeline(getattr(sb, class_name)(**options))
        actual = _stack_statistics(pipeline.replicates(_SEED_COUNT, n_samples, _FEATURE_COUNT))
        p_values = ks_2samp(expected, actual, method="asymp").pvalue
        adjusted_p_values.append(min(1.0, p_values.min() * len(p_values)))  # Bonferroni.
        print_row(class_name, ", ".join(map(str, options.values())), f"{adjusted_p_values[-1]:.3g}")
    case_count = len(adjusted_p_values)
    if min(adjusted_p_values) * case_count < 0.01:
        raise SystemExit("A distribution differs from synthbench's.")
    print(f"\nNone of the {case_count} configurations differs, at a family-wise level of 1%.")
