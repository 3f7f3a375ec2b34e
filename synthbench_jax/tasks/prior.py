"""`TaskPrior`: a DGP in which every dataset is a different task."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, final, override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.components.static_values import StaticZero
from synthbench_jax.corruptors import MissingDataCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.row_count import PaddingMode, RowCount
from synthbench_jax.dgps import (
    DGP,
    AdditiveDGP,
    LinearDGP,
    PolynomialDGP,
    RandomNeuralDGP,
    StructuralDGP,
    TreeDGP,
)
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.dispatch import can_rebatch
from synthbench_jax.dgps.row_block import RowBlock
from synthbench_jax.dgps.template import BlockDGP
from synthbench_jax.dgps.traced_options import skip_validation
from synthbench_jax.dist.base import Distribution
from synthbench_jax.features import AR1, Equicorrelated
from synthbench_jax.jax_utils.batching import batch_by_group
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import Seed, derive_stream_key
from synthbench_jax.sampling.selection import count_thresholds_reached
from synthbench_jax.tasks.dgp_adapters import check_task_dgp, make_adapter
from synthbench_jax.tasks.mixture import CALIBRATION_SIZE, Mixture
from synthbench_jax.tasks.task_config import TaskRanges
from synthbench_jax.validation import Scalar

_MAX_CLASSES = 32  # The rarest class then has five calibration rows.
_TRUTH_SAMPLE_SIZE = 2**15


class TaskPrior(BlockDGP, key="prior"):
    """Tasks of one shape, each with its own DGP, active columns, classes and noise.

    X is padded with zeros on the right. `data.feature_mask` and `data.class_mask` mark the active
    columns and classes. A range is an inclusive pair (low, high), or one number for both ends.

    Args:
        dgps: The DGPs from which tasks are drawn. None gives a mixture of the built-in ones.
        random_state: The seed of the task. With None, every dataset draws its own.
        weights: The relative frequency of each DGP. None gives equal weights if `dgps` is given.
        n_features: The range of the number of active columns.
        n_classes: The range of the number of active classes, up to 32, or None for regression.
        snr: The range of the ratio of the scores' variance to the noise's, drawn log-uniformly.
        categorical: The probability that an active column holds unordered codes.
        missing: The range of the proportion of NaN in each active column.
        dtype: "float32" or "float64", which requires JAX's x64 mode.
    """

    can_split_rows: ClassVar[bool] = False  # Its DGPs and its missing values may need all rows.
    needs_calibration_sample: ClassVar[bool] = False  # type: ignore[misc]

    dgps: Sequence[DGP] = declare_option(None)
    weights: Sequence[Scalar] = declare_option(None, position=KEYWORD_ONLY, store_as_lists=True)
    n_features: tuple[int, int] = declare_option((2, 20), static=True, position=KEYWORD_ONLY)
    n_classes: tuple[int, int] | None = declare_option((2, 10), static=True, position=KEYWORD_ONLY)  # type: ignore[assignment, misc]
    snr: tuple[Scalar, Scalar] = declare_option(
        (1.0, 100.0), position=KEYWORD_ONLY, store_as_lists=True
    )
    categorical: Scalar = declare_option(0.2, position=KEYWORD_ONLY, store_as_lists=True)
    missing: tuple[Scalar, Scalar] = declare_option(
        (0.0, 0.0), position=KEYWORD_ONLY, store_as_lists=True
    )

    @override
    def validate(self) -> None:
        super().validate()
        dgps, weights = _check_mixture(self.dgps, self.weights)
        missing = _check_range("missing", self.missing, validation.check_real, 0, 0.95)
        if isinstance(missing[1], float) and not missing[1]:
            missing = StaticZero(), StaticZero()
        n_features = _check_range("n_features", self.n_features, validation.check_integer)
        n_classes = self.n_classes
        if n_classes is not None:
            n_classes = _check_range(
                "n_classes", n_classes, validation.check_integer, 2, _MAX_CLASSES
            )
        self.set(
            dgps=dgps,
            weights=weights,
            n_features=n_features,
            n_classes=n_classes,
            snr=_check_range("snr", self.snr, validation.check_real, 1e-4, 1e4),
            categorical=validation.check_real("categorical", self.categorical, 0, 1),
            missing=missing,
        )
        low, high = n_classes or (0, 0)
        for index, adapter in enumerate(_build_mixture(self).adapters):
            if (class_count := adapter.fixed_class_count) and not low <= class_count <= high:
                raise ValueError(
                    f"dgps[{index}] makes {class_count} classes of its own, and n_classes is "
                    f"{n_classes}."
                )

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        def draw_task(family: Array, prior: TaskPrior, key: Array) -> Params:
            return _build_mixture(prior).draw_task(family, key, _build_ranges(prior))

        weights = jnp.stack(
            [validation.check_scalar("weights", x, "float32") for x in self.weights]
        )
        totals, quantile = jnp.cumsum(weights), samplers.uniform(key, (1,), name="family")
        family = count_thresholds_reached(quantile, (totals / totals[-1])[:-1])[0]
        params = _batch_by_family(self, draw_task)(family, self, key)
        return merge_arrays(params, {}, (weights >= 0).all() & (totals[-1] > 0))

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        if not calibration.is_new_function:
            raise ValueError("A TaskPrior calibrates each task as it is drawn. Call init instead.")
        return params

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        sample = _batch_by_family(self, _sample_task)
        data, ok = sample(params.family, self, block.key, params, block.dataset_rows)
        return replace_fields(data, params=merge_arrays(params, {}, ok))

    @final
    @override
    def compute_importances(self, params: Params) -> Array:
        def compute_for_family(family: Array, prior: TaskPrior, params: Params) -> Array:
            return _build_mixture(prior).compute_importances(family, params)

        return _batch_by_family(self, compute_for_family)(params.family, self, params)

    @override
    def conditional(self, params: Params, X: ArrayLike) -> Distribution:
        raise ValueError(
            "A task's conditional distribution is known only for the rows that it draws, in "
            "data.truth. For more rows, pass n_test or call sample."
        )

    @override
    def floors(self, params: Params, transition: Array | None = None) -> dict[str, Array]:
        if transition is not None:
            return {}
        truth = self.sample_padded(
            Seed.from_value(0).words, params, RowCount(_TRUTH_SAMPLE_SIZE)
        ).truth
        if self.n_classes is None:
            return {"noise_variance": jnp.where(truth["has_mean"], params.noise_std**2, jnp.nan)}
        error = 1 - truth["proba"].max(axis=1).mean()
        return {"bayes_error_analytic": jnp.where(truth["has_proba"], error, jnp.nan)}

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> list[str]:
        return ["weights"] if "dgps" in changes else []

    @property
    @override
    def task_type(self) -> str:  # type: ignore[override]
        return "classification" if self.n_classes else "regression"

    @property
    @override
    def label_mechanism(self) -> str | None:  # type: ignore[override]
        return "mixed" if self.n_classes else None

    @property
    @override
    def class_count(self) -> int:
        return self.n_classes[1] if self.n_classes else 2

    @property
    @override
    def padding_mode(self) -> PaddingMode:
        return "masked" if all(dgp.padding_mode for dgp in self.dgps) else None

    @property
    @override
    def has_missing_values(self) -> bool:
        return not isinstance(self.missing[1], StaticZero)

    @override
    def check_features(self, n_features: int | None) -> int:
        column_count = self.n_features[1]
        n_features = super().check_features(column_count if n_features is None else n_features)
        if n_features != column_count:
            raise ValueError(
                f"This prior's tasks have {column_count} columns, got n_features={n_features}. "
                "Leave that out, and give the prior its range: TaskPrior(n_features=(low, high))."
            )
        return n_features

    @override
    def estimate_element_count(self, n_samples: int, n_features: int) -> int:
        row_elements = _build_mixture(self).source_count + self.class_count
        return max(n_samples, CALIBRATION_SIZE) * row_elements

    @override
    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        description = validation.format_value(self.dgps[int(get_params().family)])
        return f"drew {description}, which gave NaN or infinity, or could not meet its targets."


@functools.cache
def _get_default_mixture() -> dict[DGP, float]:
    """Return the default DGPs, with their weights."""
    return {
        StructuralDGP(): 3,
        LinearDGP("high", features=Equicorrelated(0.4)): 1,
        RandomNeuralDGP(1, 16, activation="relu", bias_std=0.5, features=AR1(0.7)): 1,
        RandomNeuralDGP(2, 16, bias_std=0.3): 1,
        TreeDGP("high"): 1,
        AdditiveDGP("low"): 1,
        PolynomialDGP("medium"): 1,
    }


def _check_mixture(dgps: Any, weights: Any) -> tuple[tuple[DGP, ...], tuple[Scalar, ...]]:
    """Return the options `dgps` and `weights` as validated tuples, with their defaults."""
    if dgps is None:
        dgps, default_weights = tuple(_get_default_mixture()), [*_get_default_mixture().values()]
    else:
        dgps = tuple(validation.check_list("dgps", dgps))
        default_weights = [1] * len(dgps)
    for index, dgp in enumerate(dgps):
        if isinstance(dgp, TaskPrior):
            raise TypeError(f"dgps[{index}] is a prior itself. To join two, join their dgps.")
        check_task_dgp(dgp, f"dgps[{index}]")
    weights = validation.check_list("weights", default_weights if weights is None else weights)
    weights = tuple(validation.check_real("weights", weight, 0) for weight in weights)
    if not dgps:
        raise ValueError("dgps must not be empty.")
    if len(weights) != len(dgps) or not (validation.is_traced(weights) or np.sum(weights) > 0):
        raise ValueError(
            f"weights must have one number for each of the {len(dgps)} dgps, not all 0, "
            f"got {validation.format_value(weights)}."
        )
    return dgps, weights


def _check_range(name: str, value: Any, check: Callable[..., Any], *limits: float) -> Any:
    """Return a range as (low, high), with each end validated by `check(name, end, *limits)`."""
    is_sequence = isinstance(value, tuple | list) or np.ndim(value)
    ends = tuple(check(name, end, *limits) for end in (value if is_sequence else [value, value]))
    if len(ends) != 2 or (
        not validation.is_traced(ends) and np.any(np.diff(np.array(ends), axis=0) < 0)
    ):
        description = validation.format_value(value)
        raise ValueError(
            f"{name} must be one number, or [low, high] in that order, got {description}."
        )
    return ends


def _build_mixture(prior: TaskPrior) -> Mixture:
    """Adapt each of the prior's DGPs to its maximum numbers of columns and classes."""
    P, K = prior.n_features[1], prior.n_classes and prior.n_classes[1]
    return Mixture([make_adapter(dgp, P, K, prior.dtype) for dgp in prior.dgps], P, K, prior.dtype)


def _build_ranges(prior: TaskPrior) -> TaskRanges:
    """Convert the prior's continuous options to arrays."""

    def stack_ends(name: str, ends: Sequence[Scalar]) -> Array:
        return jnp.stack([validation.check_scalar(name, end, prior.dtype) for end in ends])

    snr, missing = stack_ends("snr", prior.snr), stack_ends("missing", prior.missing)
    categorical = validation.check_scalar("categorical", prior.categorical, prior.dtype)
    return TaskRanges(prior.n_features, prior.n_classes, snr, categorical, missing)


def _batch_by_family[T](prior: TaskPrior, compute: Callable[..., T]) -> Callable[..., T]:
    """Wrap `compute(family, ...)` so that a caller's `vmap` runs only each task's own branch."""
    return batch_by_group(compute, len(prior.dgps)) if can_rebatch(prior) else compute


def _sample_task(
    family: Array, prior: TaskPrior, key: Array, params: Params, rows: RowCount
) -> tuple[Dataset, Array]:
    """Return a task's rows with their missing values, and whether those rows are valid."""
    data, ok = _build_mixture(prior).sample(family, key, params, rows)
    if not prior.has_missing_values:
        return data, ok
    corruptor = replace_fields(MissingDataCorruptor(), proportion=params.missing_rate)
    padded = data.replace(params=params, rows=None if rows.count is None else rows)
    with skip_validation():
        return data.replace(X=corruptor(derive_stream_key(key, "task"), padded).X), ok
