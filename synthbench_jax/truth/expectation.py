"""`compute_expectation`: the population mean of any function of a DGP's rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.components.static_function import Function
from synthbench_jax.data.dataset import Dataset, attach_dgps
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.base import DGP, require_dgp
from synthbench_jax.dgps.dataset_size import (
    DatasetSize,
    PaddedShape,
    check_size,
    estimate_dataset_elements,
    round_up_to_valid_size,
)
from synthbench_jax.dgps.dispatch import limit_vmap_batch, sample_clean_dataset
from synthbench_jax.dgps.params_checks import check_options, check_solved_params
from synthbench_jax.jax_utils.batching import compute_block_size
from synthbench_jax.sampling.keys import derive_fixed_key, fold_in, get_key_words
from synthbench_jax.truth.estimate import Estimate

_DEFAULT_DATASET_ROWS = 1024
_MIN_DATASET_COUNT = 64  # The standard error comes from the variation between datasets.
_MAX_TOTAL_ROWS = 2**32


class _SamplePlan(NamedTuple):
    """The size of each dataset, how many are drawn at once, and how many such blocks there are."""

    size: DatasetSize
    block_size: int
    block_count: int


def compute_expectation(
    dgp: DGP | Sequence[DGP],
    function: Callable[..., Any],
    params: Params | None = None,
    *,
    total_rows: int = 2**22,
    n_samples: int | None = None,
    n_features: int | None = None,
    key: Array | None = None,
) -> Estimate:
    """Estimate the population mean of a function of each row, such as a risk or a treatment effect.

    It averages over many datasets, a few at a time, so memory does not grow with `total_rows`. The
    standard error comes from the variation between datasets, so it allows for clustering. This is a
    pure function, which `jax.jit` and `jax.vmap` accept. `jax.grad` differentiates each row, so it
    gives the derivative of the mean only if no discrete draw or threshold depends on the input.

    Args:
        dgp: A DGP, or a list of them, such as two results of `GraphDGP.intervene`. All of a list
            are drawn with the same keys, so their rows are paired.
        function: A function in `jax.numpy` that takes one `Dataset` for each DGP, and returns one
            value for each row: (n,), or (n, k) for k quantities.
        params: The true function, from `init` or `data.params`. With None, any random function or
            parameter is drawn for each dataset, and the result is the mean over those too.
        total_rows: The approximate number of rows in all datasets together.
        n_samples: The number of rows in each dataset. The default is about 1,024. It is required if
            the distribution of a row depends on it, as an `index` does with `Groups(count=...)`.
        n_features: p. None gives that of `params`, or the DGP's default.
        key: The PRNG key of the datasets. The default is fixed, and independent of every seed.

    Returns:
        The mean `value` and its Monte Carlo standard error `se`, each a scalar array or (k,).

    Raises:
        ValueError: If `function` does not return one finite value for each row, or a dataset is
            invalid. Under a JAX transformation, values that are not finite give NaN instead.

    Examples:
        >>> dgp = sb.GraphDGP({"a": sb.Assignment(), "y": lambda a: sb.dist.Normal(2 * a)})
        >>> arms = [dgp.intervene(a=1), dgp.intervene(a=0)]
        >>> round(float(sb.compute_expectation(arms, lambda d1, d0: d1.y - d0.y).value), 3)
        2.0
    """
    dgps = tuple(dgp) if isinstance(dgp, list | tuple) and dgp else (dgp,)
    for each_dgp in dgps:
        require_dgp(each_dgp)
    if not callable(function):
        raise TypeError(f"function must be callable, got {validation.format_value(function)}.")
    params_by_dgp = [None if params is None else check_solved_params(x, params) for x in dgps]  # type: ignore[arg-type]
    if params is not None and n_features is None:
        n_features = params.n_features
    plan = _plan_sample(dgps, total_rows, n_samples, n_features)  # type: ignore[arg-type]
    if params is not None and params.n_features != plan.size.p:
        raise ValueError(f"params has {params.n_features} features, but n_features={n_features}.")
    key = get_key_words(derive_fixed_key("expectation") if key is None else key)
    value, se, first_failures = _average_datasets(
        dgps, params_by_dgp, Function.from_callable(function), key, plan
    )
    for each_dgp in dgps:
        if (is_valid := check_options(each_dgp, plan.size.p)) is not None:  # type: ignore[arg-type]
            value = jnp.where(is_valid, value, jnp.nan)
    if not validation.is_traced(value) and not np.isfinite(np.asarray(value)).all():
        for each_dgp, index in zip(dgps, np.asarray(first_failures), strict=True):
            if index >= 0:
                _raise_invalid_dataset(each_dgp, params, fold_in(key, np.uint32(index)), plan.size)  # type: ignore[arg-type]
        raise ValueError(
            "function returned NaN or infinity for some rows, so its mean is undefined. Replace "
            "those values with jnp.where."
        )
    return Estimate(value, se)


def _plan_sample(
    dgps: Sequence[DGP], total_rows: int, n_samples: int | None, n_features: int | None
) -> _SamplePlan:
    """Validate the size arguments of `compute_expectation`, and divide its rows into blocks."""
    total_rows = validation.check_integer("total_rows", total_rows, 1, _MAX_TOTAL_ROWS)
    if n_samples is None:
        for dgp in dgps:
            if cause := dgp.describe_size_dependence():
                raise ValueError(f"compute_expectation needs n_samples=, because {cause}.")
        n_samples = round_up_to_valid_size(dgps[0], _DEFAULT_DATASET_ROWS)
    size, *other_sizes = (check_size(dgp, n_samples, n_features, None) for dgp in dgps)
    if any(other != size for other in other_sizes):
        raise ValueError("The DGPs in a list must have the same number of features.")
    dataset_count = max(_MIN_DATASET_COUNT, -(-total_rows // size.n))
    element_count = sum(estimate_dataset_elements(dgp, size) for dgp in dgps)
    block_size = min(compute_block_size(element_count), _MIN_DATASET_COUNT)
    return _SamplePlan(size, block_size, -(-dataset_count // block_size))


def _raise_invalid_dataset(dgp: DGP, params: Params | None, key: Array, size: DatasetSize) -> None:
    """Raise `ValueError` with the reason why the dataset of `key` is invalid."""

    def compute_params() -> Params:
        data = dgp(key, size.n, size.p) if params is None else dgp.sample(key, params, size.n)
        return data.params

    raise ValueError(f"A dataset {dgp.describe_calibration_failure(compute_params)}")


@component_jit(4)
def _average_datasets(
    dgps: Sequence[DGP],
    params_by_dgp: Sequence[Params | None],
    function: Function,
    key: Array,
    plan: _SamplePlan,
) -> tuple[Array, Array, Array]:
    """Return the mean, its standard error, and each DGP's first invalid dataset or -1."""

    def compute_average(
        dgps: Sequence[DGP], params_by_dgp: Sequence[Params | None], key: Array
    ) -> tuple[Array, Array, Array]:
        shape = PaddedShape.from_size(plan.size)
        shared_by_dgp = [
            dgp.init_shared_params(shape.p) if params is None else None
            for dgp, params in zip(dgps, params_by_dgp, strict=True)
        ]

        def average_dataset(index: Array) -> tuple[Array, Array]:
            dataset_key, datasets = fold_in(key, index), []
            for dgp, params, shared in zip(dgps, params_by_dgp, shared_by_dgp, strict=True):
                if params is None:
                    data = sample_clean_dataset(dgp, dataset_key, shared, shape)
                else:
                    data = dgp.sample_padded(dataset_key, params, shape.rows)
                datasets.append(attach_dgps(data, dgp, None))
            is_valid = jnp.stack([data.params.ok for data in datasets])
            mean = _evaluate_function(function, datasets).mean(axis=0)
            return jnp.where(is_valid.all(), mean, jnp.nan), is_valid

        indices = jnp.arange(plan.block_size * plan.block_count, dtype=jnp.uint32)
        means, is_valid = lax.map(average_dataset, indices, batch_size=plan.block_size)
        # Deviations from one dataset's mean keep their precision when they are summed.
        deviations = means - means[:1]
        se = lax.stop_gradient(deviations).std(axis=0, ddof=1) / len(means) ** 0.5
        first_failures = jnp.where(is_valid.all(axis=0), -1, is_valid.argmin(axis=0))
        return means[0] + deviations.mean(axis=0), se, first_failures

    element_count = plan.block_size * estimate_dataset_elements(dgps[0], plan.size)
    compute = limit_vmap_batch(compute_average, (dgps, function), element_count)
    return compute(dgps, params_by_dgp, key)


def _evaluate_function(function: Function, datasets: Sequence[Dataset]) -> Array:
    """Return `function(*datasets)` as floats, or raise unless it has one value for each row."""
    try:
        result = function(*datasets)
    except jax.errors.NonConcreteBooleanIndexError as error:
        error.add_note(
            "For a subgroup, divide the mean of jnp.where(mask, values, 0) by that of mask."
        )
        raise
    except jax.errors.JAXTypeError as error:
        error.add_note("The function of compute_expectation must be written in jax.numpy.")
        raise
    row_count = len(datasets[0].y)
    shape = getattr(result, "shape", None)
    if shape is None or shape[:1] != (row_count,):
        actual = type(result).__name__ if shape is None else f"shape {shape}"
        raise ValueError(
            f"function must return an array with one value for each of {row_count} rows, such as "
            f"data.y > 0, got {actual}. For a statistic of a whole dataset, use estimate_limit."
        )
    return jnp.asarray(result).astype(datasets[0].X.dtype)
