"""The corruptor that discretises columns into quantile bins."""

from typing import Any, Self, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_option
from synthbench_jax.components.static_values import PresetLevel, select_by_level
from synthbench_jax.corruptors.feature_base import BaseCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.sampling.selection import compute_quantile_bins

_MAX_BIN_COUNT = 2**15
_PRESET_BIN_COUNTS = (10, 5, 2)


class CategoricalCorruptor(BaseCorruptor, key="categorical"):
    """Replace each value by the index of its column's quantile bin, from 0 to `n_bins - 1`.

    Equal values share a bin, a value on an edge goes to the upper bin, and the column's minimum is
    always in bin 0. NaN stays NaN. The retained fraction of information is 1 - 1 / `n_bins`.

    Args:
        severity: "low", "medium" (the default) or "high", which selects 10, 5 or 2 bins.
        n_bins: The number of bins, from 2 to 32,768. The default, None, uses the preset.
        columns: The columns to corrupt, by index or by name. The default, None, selects all
            continuous columns.
    """

    n_bins: int | None = declare_option(None, static=True)

    @override
    def validate(self) -> None:
        super().validate()
        if self.n_bins is not None:
            self.set(n_bins=validation.check_integer("n_bins", self.n_bins, 2, _MAX_BIN_COUNT))

    @override
    def canonicalize(self) -> Self:
        # Without `n_bins` the compiled program reads the severity, so it must not be reset.
        return self if self.n_bins is None else super().canonicalize()

    @property
    def _bin_count(self) -> Any:
        """The number of bins: an int, or an int32 array if the severity is traced."""
        count = self.n_bins or select_by_level(
            _PRESET_BIN_COUNTS, PresetLevel.from_value("severity", self.severity)
        )
        return count if isinstance(count, int) else count.astype(jnp.int32)

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        max_bin_count = self.n_bins or max(_PRESET_BIN_COUNTS)
        test_columns = None if data.training is data else X.T
        training_columns = self.get_training_columns(X, data).T
        bins = compute_quantile_bins(training_columns, self._bin_count, max_bin_count, test_columns)
        return jnp.where(jnp.isnan(X.T), jnp.nan, bins.astype(X.dtype)).T

    @override
    def retained(self, before: Array, after: Array) -> Array:
        return 1 - 1 / jnp.full(before.shape[1], self._bin_count).astype(before.dtype)
