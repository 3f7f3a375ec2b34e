"""The corruptor that adds Gaussian measurement error."""

from typing import Any, ClassVar, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_option
from synthbench_jax.corruptors.noise_base import BaseNoiseCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.numerics.functions import compute_mean_and_std
from synthbench_jax.sampling import samplers
from synthbench_jax.validation import Scalar


class MeasurementNoiseCorruptor(BaseNoiseCorruptor, key="measurement_noise"):
    """Add independent N(0, `noise_level`²) noise to every value of the selected columns.

    The retained fraction of a column's information is var x / (var x + the noise's variance).

    Args:
        severity: "low", "medium" (the default) or "high", which selects a `noise_level` of 0.1,
            0.5 or 1.5.
        noise_level: The standard deviation of the noise, at least 0. The default, None, uses the
            preset.
        columns: The columns to corrupt, by index or by name. The default, None, selects all
            continuous columns.
        relative: Whether `noise_level` is multiplied by each column's standard deviation. The
            default, None, means True for a preset on a DataFrame or on columns with units, and
            False otherwise.
    """

    presets: ClassVar[dict[str, Any]] = {"noise_level": (0.1, 0.5, 1.5)}

    noise_level: Scalar = declare_option(None, store_as_lists=True)

    @override
    def validate(self) -> None:
        super().validate()
        self.set(noise_level=validation.check_real("noise_level", self.noise_level, 0))

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        columns = X.T
        noise_std = self._compute_noise_std(self.get_training_columns(X, data).T)
        return (columns + noise_std * samplers.normal(key, columns.shape, X.dtype)).T

    @override
    def retained(self, before: Array, after: Array) -> Array:
        noise_variance = self._compute_noise_std(before.T) ** 2
        variance = compute_mean_and_std(before.T)[1] ** 2
        return jnp.where(noise_variance > 0, variance / (variance + noise_variance), 1)[:, 0]
