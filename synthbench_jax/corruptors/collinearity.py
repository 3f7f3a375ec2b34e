"""The corruptor that appends proxies: noisy copies of columns."""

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


class CollinearityCorruptor(BaseNoiseCorruptor, key="collinearity"):
    """Append a proxy, `scale` · x + N(0, `noise_std`²), for each selected column x.

    With c selected columns, X becomes (n, p + c). A column and its proxy divide the column's
    importance in the ratio 1 : r², where r is their correlation.

    Args:
        severity: "low", "medium" (the default) or "high", which selects a `noise_std` of 0.8, 0.3
            or 0.05. Less noise means stronger collinearity.
        noise_std: The standard deviation of the noise, at least 0. The default, None, uses the
            preset.
        scale: The factor by which the column is multiplied, at least 0. The default is 1.
        columns: The columns to copy, by index or by name. The default, None, selects all
            continuous columns.
        relative: Whether `noise_std` is multiplied by each column's standard deviation. The
            default, None, means True for a preset on a DataFrame or on columns with units, and
            False otherwise.
    """

    presets: ClassVar[dict[str, Any]] = {"noise_std": (0.8, 0.3, 0.05)}
    appends: ClassVar[bool] = True

    noise_std: Scalar = declare_option(None, store_as_lists=True)
    scale: Scalar = declare_option(1.0, store_as_lists=True)

    @override
    def validate(self) -> None:
        super().validate()
        self.set(scale=validation.check_real("scale", self.scale, 0))
        self.set(noise_std=validation.check_real("noise_std", self.noise_std, 0))

    @override
    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        scaled_columns = validation.check_scalar("scale", self.scale, X.dtype) * X.T
        noise_std = self._compute_noise_std(self.get_training_columns(X, data).T)
        return (scaled_columns + noise_std * samplers.normal(key, X.T.shape, X.dtype)).T

    @override
    def retained(self, before: Array, after: Array) -> Array:
        scale = validation.check_scalar("scale", self.scale, before.dtype)
        copy_variance = (scale * compute_mean_and_std(before.T)[1]) ** 2
        squared_correlation = copy_variance / (
            copy_variance + self._compute_noise_std(before.T) ** 2
        )
        return jnp.where(copy_variance > 0, squared_correlation, 0)[:, 0]
