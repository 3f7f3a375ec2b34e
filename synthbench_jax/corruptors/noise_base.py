"""The base class of the feature corruptors that add Gaussian noise."""

from collections.abc import Callable
from typing import Self, override

from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.corruptors.feature_base import BaseCorruptor
from synthbench_jax.numerics.functions import compute_mean_and_std


class BaseNoiseCorruptor(BaseCorruptor):
    """A corruptor whose only option with a preset is the standard deviation of its noise.

    Args:
        relative: Whether that option is a multiple of each column's standard deviation. None means
            True if the option took its preset and the data has a column schema or is a DataFrame.
    """

    relative: bool | None = declare_option(None, static=True, position=KEYWORD_ONLY)

    @override
    def validate(self) -> None:
        super().validate()
        self.set(relative=validation.check_choice("relative", self.relative, [None, False, True]))

    @override
    def adapt_to_schema(self, find_column: Callable[[int | str], int], has_target: bool) -> Self:
        adapted = super().adapt_to_schema(find_column, has_target)
        if self.relative is None and self.left_out:
            return adapted.replace(relative=True)
        return adapted

    def _compute_noise_std(self, columns: Array) -> Array:
        """Return the noise's standard deviation for `columns` (c, n), as (c, 1) or a scalar."""
        (option_name,) = self.presets
        noise_std = validation.check_scalar(option_name, getattr(self, option_name), columns.dtype)
        return noise_std * compute_mean_and_std(columns)[1] if self.relative else noise_std
