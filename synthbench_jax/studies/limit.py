"""`estimate_limit`: the value that a method's estimate converges to as the sample size grows."""

import logging
from collections.abc import Mapping

import numpy as np

from synthbench_jax import validation
from synthbench_jax.dgps.dataset_size import round_up_to_valid_size
from synthbench_jax.studies.design.grid import Condition
from synthbench_jax.studies.design.plan import SingleCondition
from synthbench_jax.studies.methods.base import Method
from synthbench_jax.studies.results import monte_carlo
from synthbench_jax.studies.results.result_block import ResultBlock
from synthbench_jax.studies.simulation import simulate
from synthbench_jax.studies.study import get_results
from synthbench_jax.truth.estimate import Estimate

_DEFAULT_ROW_COUNT = 2**16


def estimate_limit(
    pipeline: SingleCondition,
    method: Method,
    *,
    n_samples: int | None = None,
    n_replicates: int = 32,
    n_features: int | None = None,
    n_test: int | None = None,
    random_state: int = 1_618_033_988,
    n_jobs: int | None = None,
) -> Estimate:
    """Estimate the value that a method's `estimate` converges to as the sample size grows.

    That limit is the truth under misspecification. It is estimated by the mean over a few large
    datasets, which are generated in chunks, so memory does not grow with `n_replicates`. The
    method's finite-sample bias at `n_samples` remains, and is not part of `se`. To detect it,
    compare the results at two sample sizes.

    If the DGP draws a new function for each replicate, each function has its own limit. The result
    is then their mean, which is not the truth of any one replicate, and `se` includes their
    variation. To fix the function, give the DGP its coefficients or its own `random_state`.

    Args:
        pipeline: The `BenchPipeline` or `DGP` that generates the data, or one value of a `grid`,
            whose `n_samples` factor is not used.
        method: A JAX function `(key, data) -> dict`, or a function wrapped in `host`, as in
            `simulate`. It must return `estimate`.
        n_samples: The number of rows in each dataset. By default it is 65,536, rounded up to a size
            that the DGP accepts.
        n_replicates: The number of datasets, at least 2.
        n_features: The number of features. By default it is the grid's factor of that name, or the
            number that the DGP determines, or else 10.
        n_test: The number of independent test rows that the method receives as `data.test`. By
            default there are none, unless it is a factor of the grid.
        random_state: The seed of all datasets, and of the method's keys or seeds. The default
            differs from that of `simulate`, so that the result is independent of a study.
        n_jobs: The number of joblib workers for a host method. None follows
            `joblib.parallel_config`, which is serial by default.

    Returns:
        The limit as `value`, and its Monte Carlo standard error as `se`. Each is a dict by label if
        the estimate has labels, or else a float if it is one number, or else a flat array of shape
        (q,). `Study.summary` accepts the result as `truth`.

    Raises:
        TypeError: If `pipeline` or `method` is a dict.
        ValueError: If the method does not return `estimate`.
        RuntimeError: If the method raises an exception or returns an invalid value on any
            replicate. The message gives the reason.

    Examples:
        >>> def fit_slope(key, data):
        ...     x = data.X[:, 0]
        ...     return {"estimate": x @ data.y / (x @ x)}
        >>> noise = sb.MeasurementNoiseCorruptor(noise_level=1)
        >>> pipeline = sb.BenchPipeline(sb.LinearDGP(coef=[1], noise_std=1), [noise])
        >>> round(sb.estimate_limit(pipeline, fit_slope).value, 2)  # The slope is attenuated.
        0.5
    """
    if isinstance(pipeline, Mapping) or isinstance(method, Mapping):
        raise TypeError(
            "estimate_limit takes one pipeline and one method, not a dict. "
            "Call it once for each value."
        )
    condition = Condition.from_value(pipeline, "pipeline")
    if n_samples is None:
        dgp = condition.pipeline.dgp
        n_samples = min(round_up_to_valid_size(dgp, _DEFAULT_ROW_COUNT), dgp.valid_sample_sizes[-1])
    factors = {name: level for name, level in condition.factors.items() if name != "n_samples"}
    study = simulate(
        Condition(condition.pipeline, factors),
        {"method": method},
        validation.check_integer("n_replicates", n_replicates, 2),
        validation.check_integer("n_samples", n_samples),
        n_features,
        random_state,
        n_test=n_test,
        n_jobs=n_jobs,
        progress=False,
    )
    _, block = get_results(study).select_block({})
    _check_results(block, n_samples)
    value, se, _ = monte_carlo.estimate_mean(np.array(block.results["estimate"].T, float))
    if labels := block.labels.get("estimate"):
        return Estimate(*(dict(zip(labels, x.tolist(), strict=True)) for x in (value, se)))
    return Estimate(value.item(), se.item()) if value.size == 1 else Estimate(value, se)


def _check_results(block: ResultBlock, n_samples: int) -> None:
    """Raise unless every replicate succeeded and has an estimate, and log the method's warnings."""
    replicate_count = len(block.replicate_range)
    if failures := block.describe_failures():
        replicate, (reason, traceback_text) = next(iter(failures.items()))
        raise RuntimeError(
            f"The method failed on {len(failures)} of {replicate_count} replicates with "
            f"n_samples={n_samples}, and the mean of the others could be biased. "
            f"On replicate {replicate}: {reason}\n{traceback_text}".rstrip()
        )
    if "estimate" not in block.results:
        raise ValueError(
            "estimate_limit needs a method that returns 'estimate', but it returned "
            f"{validation.format_value(list(block.results))}."
        )
    if block.warnings:
        category, message = next(iter(block.warnings.values()))[0]
        logging.getLogger("synthbench_jax").warning(
            f"In estimate_limit, the method issued a warning on {len(block.warnings)} of "
            f"{replicate_count} replicates. The first was {category}: {message}"
        )
