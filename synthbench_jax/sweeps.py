"""Sweeps: one dataset for each level of a factor, with common random numbers across levels."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax.corruptors import BaseCorruptor, BaseLabelCorruptor
from synthbench_jax.dgps import DGP
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.pipeline import BenchPipeline, BenchResult
from synthbench_jax.pipeline.pipeline import generate_results


def _check_class(name: str, value: Any) -> Any:
    """Return `value`, the argument called `name`. Raise TypeError if it is not a class."""
    if not isinstance(value, type):
        raise TypeError(f"{name} must be a class, not an instance of one, got {value!r}.")
    return value


def _has_same_clean_data(first: BenchResult, second: BenchResult) -> bool:
    """Return whether two results have equal `y_clean`, `X_clean` and `params`."""
    for name in ("y_clean", "X_clean", "params"):
        left, right = (jax.tree.leaves(getattr(result, name)) for result in (first, second))
        if len(left) != len(right) or not all(map(np.array_equal, left, right, strict=True)):
            return False
    return True


def _check_complexity_has_effect(results: Sequence[BenchResult], option_names: list[str]) -> None:
    """Raise ValueError if the DGP options make `results`, one for each complexity, all the same."""
    if (
        option_names
        and len(results) > 1
        and all(_has_same_clean_data(results[0], other) for other in results[1:])
    ):
        raise ValueError(
            f"The options {option_names} override everything that complexity sets, so all "
            "complexities give the same data."
        )


def severity_sweep(
    dgp: DGP,
    corruptor_cls: type[BaseCorruptor],
    severities: Sequence[str],
    n_samples: int = 500,
    n_features: int | None = None,
    random_state: int = 0,
    **corruptor_kwargs: Any,
) -> dict[str, BenchResult]:
    """Corrupt the same clean dataset at each severity of one corruptor.

    All severities use common random numbers, so their order does not affect the results.

    Args:
        dgp: The DGP that generates the clean data.
        corruptor_cls: The class of a feature corruptor, such as `MissingDataCorruptor`.
        severities: Distinct values for the corruptor's `severity`: "low", "medium" or "high".
        n_samples: The number of rows.
        n_features: The number of features. None means the number that the DGP fixes, or else 10.
        random_state: The seed of every dataset.
        **corruptor_kwargs: Further options for `corruptor_cls`.

    Returns:
        One `BenchResult` for each severity, keyed by severity. All have the same `X_clean` of
        shape (n_samples, n_features).

    Raises:
        ValueError: If `severities` is empty or has duplicates, or if `corruptor_kwargs` overrides
            every option that `severity` sets.
    """
    corruptor_class = _check_class("corruptor_cls", corruptor_cls)
    pipelines = {
        severity: BenchPipeline(dgp, [corruptor_class(severity=severity, **corruptor_kwargs)])
        for severity in validation.check_distinct_list("severities", severities)
    }
    distinct_corruptors = {pipeline.corruptors[0].canonicalize() for pipeline in pipelines.values()}
    if len(pipelines) > 1 and len(distinct_corruptors) == 1:
        raise ValueError(
            f"{corruptor_class.__name__} with the options {sorted(corruptor_kwargs)} has no option "
            "left for severity to set, so all severities would give the same data."
        )
    requests = {
        severity: DatasetRequest(pipeline, n_samples, n_features, random_state)
        for severity, pipeline in pipelines.items()
    }
    return generate_results(requests)


def difficulty_sweep(
    dgp_cls: type[DGP],
    complexities: Sequence[str],
    corruptors: Sequence[BaseCorruptor] | None = None,
    label_corruptors: Sequence[BaseLabelCorruptor] | None = None,
    n_samples: int = 500,
    n_features: int | None = None,
    random_state: int = 0,
    **dgp_kwargs: Any,
) -> dict[str, BenchResult]:
    """Generate one dataset at each complexity of one DGP.

    All complexities use common random numbers, so their order does not affect the results.

    Args:
        dgp_cls: The class of a DGP, such as `LinearDGP`.
        complexities: Distinct values for the DGP's `complexity`: "low", "medium" or "high".
        corruptors: Feature corruptors to apply to every dataset. None means no corruptor.
        label_corruptors: Label corruptors to apply to every dataset. None means no corruptor.
        n_samples: The number of rows.
        n_features: The number of features. None means the number that the DGP fixes, or else 10.
        random_state: The seed of every dataset.
        **dgp_kwargs: Further options for `dgp_cls`.

    Returns:
        One `BenchResult` for each complexity, keyed by complexity. Each has an `X_clean` of shape
        (n_samples, n_features).

    Raises:
        ValueError: If `complexities` is empty or has duplicates, or if `dgp_kwargs` overrides
            every option that `complexity` sets.
    """
    dgp_class = _check_class("dgp_cls", dgp_cls)
    pipelines = {
        complexity: BenchPipeline(
            dgp_class(complexity=complexity, **dgp_kwargs), corruptors, label_corruptors
        )
        for complexity in validation.check_distinct_list("complexities", complexities)
    }
    requests = {
        complexity: DatasetRequest(pipeline, n_samples, n_features, random_state)
        for complexity, pipeline in pipelines.items()
    }
    results = generate_results(requests)
    _check_complexity_has_effect(list(results.values()), sorted(dgp_kwargs))
    return results


def experiment_grid(
    dgp_cls: type[DGP],
    corruptor_cls: type[BaseCorruptor],
    n_samples_list: Sequence[int],
    complexities: Sequence[str],
    severities: Sequence[str],
    n_features: int | None = None,
    random_state: int = 0,
    **dgp_kwargs: Any,
) -> dict[tuple[int, str, str], BenchResult]:
    """Generate one dataset for each combination of sample size, complexity and severity.

    All combinations use common random numbers. For many replicates of each, use `simulate`.

    Args:
        dgp_cls: The class of a DGP, such as `LinearDGP`.
        corruptor_cls: The class of a feature corruptor, such as `MissingDataCorruptor`.
        n_samples_list: Distinct numbers of rows.
        complexities: Distinct values for the DGP's `complexity`: "low", "medium" or "high".
        severities: Distinct values for the corruptor's `severity`: "low", "medium" or "high".
        n_features: The number of features. None means the number that the DGP fixes, or else 10.
        random_state: The seed of every dataset.
        **dgp_kwargs: Further options for `dgp_cls`.

    Returns:
        One `BenchResult` for each key `(n_samples, complexity, severity)`. Each has an `X_clean`
        of shape (n_samples, n_features).

    Raises:
        ValueError: If a list of levels is empty or has duplicates, or if `dgp_kwargs` overrides
            every option that `complexity` sets.
    """
    dgp_class = _check_class("dgp_cls", dgp_cls)
    corruptor_class = _check_class("corruptor_cls", corruptor_cls)
    sample_sizes = [
        validation.check_integer("n_samples", n_samples)
        for n_samples in validation.check_distinct_list("n_samples_list", n_samples_list)
    ]
    level_pairs = itertools.product(
        validation.check_distinct_list("complexities", complexities),
        validation.check_distinct_list("severities", severities),
    )
    pipelines = {
        (complexity, severity): BenchPipeline(
            dgp_class(complexity=complexity, **dgp_kwargs), [corruptor_class(severity=severity)]
        )
        for complexity, severity in level_pairs
    }
    requests = {
        (n_samples, complexity, severity): DatasetRequest(
            pipeline, n_samples, n_features, random_state
        )
        for n_samples in sample_sizes
        for (complexity, severity), pipeline in pipelines.items()
    }
    results = generate_results(requests)
    results_by_complexity = {
        complexity: result
        for (n_samples, complexity, _), result in results.items()
        if n_samples == sample_sizes[0]
    }
    _check_complexity_has_effect(list(results_by_complexity.values()), sorted(dgp_kwargs))
    return results
