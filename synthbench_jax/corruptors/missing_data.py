"""The corruptor that removes values: completely at random, at random, or not at random."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar, Self, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_derived, declare_option
from synthbench_jax.corruptors.columns import normalize_column_index
from synthbench_jax.corruptors.feature_base import BaseCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.numerics.functions import compute_mean_and_std
from synthbench_jax.numerics.integer_allocation import round_to_count
from synthbench_jax.numerics.root_finding import find_root
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.selection import draw_exact_mask
from synthbench_jax.validation import Scalar

_LOGIT_SLOPE = 3.0
_NON_FEATURE_PIVOTS = ("y", "treatment", "event")


class MissingDataCorruptor(BaseCorruptor, key="missing_data"):
    """Set a proportion of the values in each selected column to NaN.

    Under "mcar", exactly round(`proportion` × n) uniformly chosen values of each column go missing.
    Under "mar" and "mnar", a value goes missing with probability sigmoid(3z + b), where z is a
    standardised predictor and b is solved so that the mean probability is `proportion`. The
    predictor is the pivot under "mar", and the value itself under "mnar". A row whose predictor is
    missing gets the probability `proportion`.

    The dummy columns of a categorical variable go missing together.

    Args:
        severity: "low", "medium" (the default) or "high", which selects a `proportion` of 0.05,
            0.15 or 0.3.
        proportion: The proportion of values to remove, from 0 to 1. The default, None, uses the
            preset.
        columns: The columns to corrupt, by index or by name. The default, None, selects all
            columns except the pivot.
        mechanism: "mcar", "mar" or "mnar". The default, None, means "mar" if `pivot_col` is set,
            and "mcar" otherwise.
        pivot_col: The predictor under "mar": a column's index or name, or "y", "treatment" or
            "event". The default, None, means column 0. The pivot itself stays complete.
    """

    presets: ClassVar[dict[str, Any]] = {"proportion": (0.05, 0.15, 0.3)}
    any_dtype: ClassVar[bool] = True

    proportion: Scalar = declare_option(None, store_as_lists=True)
    mechanism: str = declare_option(None, static=True, position=2)
    pivot_col: int | str | None = declare_option(None, static=True, position=2)

    dummies: tuple[tuple[int, ...], ...] = declare_derived(())
    """The groups of columns that go missing together, from the data's column schema."""

    @override
    def validate(self) -> None:
        super().validate()
        default_mechanism = "mcar" if self.pivot_col is None else "mar"
        mechanism = default_mechanism if self.mechanism is None else self.mechanism
        self.set(
            proportion=validation.check_real("proportion", self.proportion, 0, 1),
            mechanism=validation.check_choice("mechanism", mechanism, ["mar", "mcar", "mnar"]),
        )
        if self.pivot_col is not None and self.mechanism != "mar":
            raise ValueError(
                f"mechanism={self.mechanism!r} does not use "
                f"pivot_col={validation.format_value(self.pivot_col)}. "
                "Remove pivot_col, or pass mechanism='mar'."
            )
        if not isinstance(self.pivot_col, str | None):
            self.set(pivot_col=validation.check_integer("pivot_col", self.pivot_col, None))
        if self.mechanism == "mar" and self.columns is not None and not self.reads_target:
            self._require_unselected_pivot(self.pivot_col or 0, self.columns)

    def _require_unselected_pivot(self, pivot: int | str, columns: Collection[int | str]) -> None:
        """Raise `ValueError` if `pivot` is one of the `columns` that are to be corrupted."""
        if pivot in columns:
            raise ValueError(
                f"pivot_col={self.pivot_col or 0!r} is among columns={list(columns)}, "
                "but a 'mar' pivot stays complete, and is column 0 by default. "
                "Choose another pivot_col, or mechanism='mnar'."
            )

    @override
    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        yield from super()._get_dependent_options(changes)
        if "pivot_col" in changes and self.mechanism == "mcar":
            yield "mechanism"

    @override
    def replace(self, **changes: Any) -> Self:
        if changes.get("mechanism") in ("mcar", "mnar"):
            changes = {"pivot_col": None, **changes}
        return super().replace(**changes)

    @override
    def with_dummies(self, groups: tuple[tuple[int, ...], ...]) -> Self:
        return replace_fields(self, dummies=groups)

    @override
    def adapt_to_schema(self, find_column: Callable[[int | str], int], has_target: bool) -> Self:
        adapted = super().adapt_to_schema(find_column, has_target)
        if self.pivot_col is None:
            return adapted
        try:
            pivot_index = find_column(self.pivot_col)
        except validation.UnknownKeyError:
            if not self.reads_target:
                raise
            return adapted
        if self.pivot_col == "y" and has_target:
            raise ValueError(
                "pivot_col='y' could be the target or X's column 'y'. "
                f"Pass pivot_col={pivot_index} for the column, or rename it."
            )
        return adapted.replace(pivot_col=pivot_index)

    @property
    def reads_target(self) -> bool:  # type: ignore[override]
        """Whether the pivot is the target, the treatment or the event indicator."""
        return self.pivot_col in _NON_FEATURE_PIVOTS

    @override
    def select_columns(self, column_count: int) -> list[int]:
        groups = dict.fromkeys(map(self._get_column_group, super().select_columns(column_count)))
        indices = [index for group in groups for index in group]
        if self.mechanism != "mar" or self.reads_target:
            return indices
        pivot_index = normalize_column_index("pivot_col", self.pivot_col or 0, column_count)
        pivot_group = self._get_column_group(pivot_index)
        if self.columns is not None:
            self._require_unselected_pivot(pivot_index, indices)
        elif column_count == len(pivot_group):
            raise ValueError("mechanism='mar' needs a column besides its pivot, but X has only 1.")
        return [index for index in indices if index not in pivot_group]

    def _get_column_group(self, index: int) -> tuple[int, ...]:
        """Return the indices of all the columns that encode the same variable as column `index`."""
        return next((group for group in self.dummies if index in group), (index,))

    def _get_dummy_offsets(self, column_count: int) -> np.ndarray:
        """Return each selected column's index among its variable's dummies, or 0 if not a dummy."""
        indices = self.select_columns(column_count)
        return np.array([self._get_column_group(j).index(j) for j in indices], np.int32)

    def _get_predictors(self, X: Array, data: Dataset) -> Array:
        """Return the values on which missingness depends, given the selected columns X (n, c).

        The shape is (c, n) under "mnar", and (1, n) under "mar".
        """
        column_count = data.X.shape[1]
        if self.mechanism == "mnar":
            return _encode_categories(X.T, self._get_dummy_offsets(column_count))
        if not self.reads_target:
            pivot_group = self._get_column_group(int(self.pivot_col or 0) % column_count)
            pivot_columns = jnp.stack([data.X.T[index] for index in pivot_group]).astype(X.dtype)
            return _encode_categories(pivot_columns, np.arange(len(pivot_group)))[:1]
        if self.pivot_col != "y":
            if self.pivot_col not in data.extras:
                raise ValueError(
                    f"pivot_col={self.pivot_col!r} needs data with that variable, "
                    f"but data.extras has only {sorted(data.extras)}."
                )
            return data.extras[str(self.pivot_col)][None].astype(X.dtype)
        if data.y is None:
            raise ValueError("pivot_col='y' needs the target: pass corrupt(..., y=y).")
        y = data.y[None].astype(X.dtype)
        return y if data.n_classes is None else jnp.where(y < 0, jnp.nan, y)

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        proportion = validation.check_scalar("proportion", self.proportion, jnp.float32)
        proportion = lax.stop_gradient(proportion)
        if self.mechanism == "mcar":
            is_missing = draw_exact_mask(
                key, round_to_count(proportion, data.rows.n), X.shape[1], data.rows
            )
        else:
            training_columns = self.get_training_columns(X, data)
            training_predictors = self._get_predictors(training_columns, data.training)
            predictors = self._get_predictors(X, data)
            probabilities = _compute_missing_probabilities(
                lax.stop_gradient(training_predictors),
                lax.stop_gradient(predictors),
                proportion,
                data.training.rows,
            )
            is_missing = samplers.uniform(key, X.T.shape) < probabilities
        if self.dummies:  # Every dummy takes the mask of its variable's first dummy.
            first_dummies = np.arange(len(is_missing)) - self._get_dummy_offsets(data.X.shape[1])
            is_missing = is_missing[first_dummies]
        return jnp.where(is_missing, jnp.nan, X.T).T

    @override
    def retained(self, before: Array, after: Array) -> Array:
        def count_observed(X: Array) -> Array:
            return (~jnp.isnan(X)).sum(axis=0).astype(before.dtype)

        return count_observed(after) / jnp.maximum(count_observed(before), 1)


def _encode_categories(columns: Array, dummy_offsets: np.ndarray) -> Array:
    """Return `columns` (c, n) with each variable's first dummy replaced by its category number.

    `dummy_offsets` (c,) gives each column's index among the dummies of its variable. The other
    dummies become 0, and a column that is not a dummy is unchanged.
    """
    if not dummy_offsets.any():
        return columns
    codes = columns * jnp.asarray(1 + dummy_offsets[:, None], columns.dtype)
    return jnp.zeros_like(codes).at[np.arange(len(dummy_offsets)) - dummy_offsets].add(codes)


def _compute_missing_probabilities(
    training_predictors: Array, predictors: Array, proportion: Array, training_rows: RowCount
) -> Array:
    """Return sigmoid(3z + b) for each of the `predictors` (c, n), or `proportion` for a NaN.

    z is the predictor, standardised by the moments of `training_predictors`. The intercept b makes
    the mean probability over the training rows equal to `proportion`.
    """
    training_predictors = training_rows.mask_padding(training_predictors, jnp.nan)
    row_count = jnp.asarray(training_rows.n, proportion.dtype)
    mean, std = compute_mean_and_std(training_predictors)
    target = jnp.clip(proportion, 1e-7, 1 - 1e-7)  # No finite intercept gives exactly 0 or 1.

    def make_probability_function(values: Array) -> Callable[[Array], Array]:
        is_observed = jnp.isfinite(values)
        logits = (values - mean) * jnp.where(std > 0, _LOGIT_SLOPE / std, 0)
        logits = jnp.where(is_observed, logits, 0).astype(proportion.dtype)
        return lambda b: jnp.where(is_observed, jax.nn.sigmoid(logits + b[:, None]), target)

    compute_training_probabilities = make_probability_function(training_predictors)

    def compute_residuals(intercepts: Array) -> Array:
        return (compute_training_probabilities(intercepts) - target).sum(axis=1) / row_count

    initial_guess = jnp.full(len(training_predictors), 1.75 * jnp.log(target / (1 - target)))
    bound = jnp.full_like(initial_guess, 20 + _LOGIT_SLOPE * jnp.sqrt(row_count))  # |z| <= √n.
    tolerance = 1e-3 * jnp.minimum(target, 1 - target)
    intercepts = find_root(compute_residuals, initial_guess, -bound, bound, tolerance)
    probabilities = make_probability_function(predictors)(intercepts)
    return jnp.where(proportion == target, probabilities, proportion)
