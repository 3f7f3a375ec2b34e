"""The corruptor that turns a proportion of each column's values into outliers."""

from typing import Any, ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_option
from synthbench_jax.corruptors.feature_base import BaseCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.numerics.functions import compute_mean_and_std
from synthbench_jax.numerics.integer_allocation import round_to_count
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.selection import draw_exact_mask
from synthbench_jax.validation import Scalar


class OutlierCorruptor(BaseCorruptor, key="outlier"):
    """Shift exactly round(`proportion` × n) values of each selected column up or down.

    Each shift has a random sign, and a size of U(low, high) standard deviations of its column. The
    retained fraction of information is 1 - `proportion`.

    Args:
        severity: "low", "medium" (the default) or "high", which selects the two presets below.
        proportion: The proportion of values to shift, from 0 to 1. The default, None, uses the
            preset: 0.02, 0.05 or 0.1.
        magnitude_range: The pair (low, high), with 0 <= low <= high. The default, None, uses the
            preset: (5, 10), (10, 20) or (20, 50).
        columns: The columns to corrupt, by index or by name. The default, None, selects all
            continuous columns.
    """

    presets: ClassVar[dict[str, Any]] = {
        "proportion": (0.02, 0.05, 0.1),
        "magnitude_range": ((5, 10), (10, 20), (20, 50)),
    }

    proportion: Scalar = declare_option(None, store_as_lists=True)
    magnitude_range: tuple[Scalar, Scalar] = declare_option(None, store_as_lists=True)

    @override
    def validate(self) -> None:
        super().validate()
        bounds = validation.check_list("magnitude_range", self.magnitude_range)
        bounds = [validation.check_real("magnitude_range", bound, 0) for bound in bounds]
        validation.defer_condition(lambda: jnp.less_equal(bounds[0], bounds[-1]))
        if len(bounds) != 2 or (not validation.is_traced(bounds) and np.any(bounds[0] > bounds[1])):
            raise ValueError(f"magnitude_range must be (low, high) with low <= high, got {bounds}.")
        self.set(
            proportion=validation.check_real("proportion", self.proportion, 0, 1),
            magnitude_range=tuple(bounds),
        )

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        columns = X.T
        proportion = validation.check_scalar("proportion", self.proportion, jnp.float32)
        outlier_count = round_to_count(proportion, data.rows.n)
        low, high = (
            validation.check_scalar("magnitude_range", bound, X.dtype)
            for bound in self.magnitude_range
        )
        column_stds = compute_mean_and_std(self.get_training_columns(X, data).T)[1]
        # One U(-1, 1) draw gives both the sign and the magnitude of a shift.
        u = 2 * samplers.uniform(key, columns.shape, X.dtype) - 1
        shifts = (jnp.where(u < 0, -low, low) + (high - low) * u) * column_stds
        is_outlier = draw_exact_mask(key, outlier_count, len(columns), data.rows)
        return jnp.where(is_outlier, columns + shifts, columns).T

    @override
    def retained(self, before: Array, after: Array) -> Array:
        proportion = validation.check_scalar("proportion", self.proportion, before.dtype)
        return jnp.full(before.shape[1], 1 - proportion)
