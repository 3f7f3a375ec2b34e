"""The DGP with a linear function, whose coefficients are random or fixed by the user."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_derived, declare_option
from synthbench_jax.data.column_names import (
    find_label_indices,
    get_string_index,
    make_feature_names,
)
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.dgps.families import linear_function
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.options import ComplexityOption


class LinearDGP(ComplexityOption, BaseDGP, key="linear"):
    """Data from the linear function f(x) = x·β.

    Unless `coef` fixes them, the non-zero coefficients are N(0, 1). `params.coef` holds β,
    including its zeros, with shape (p,), or (p, K) for K > 2 classes. A feature's importance is its
    proportion of the sum of β².

    See `BaseDGP` for the options that all function families share.

    Args:
        complexity: The number of non-zero coefficients and the default `noise_std`: max(1, p // 5)
            and 0.1 for "low", max(1, p // 2) and 0.5 for "medium" (the default), or p and 1 for
            "high".
        coef: Fixed coefficients, with which `complexity` sets only the noise. Pass an array of
            shape (p,), or (p, K) for K > 2, or a dict by column name, in which an omitted column
            has the coefficient 0. The default, None, draws the coefficients.
    """

    multiclass: ClassVar[str] = "softmax"
    presets_are_numbers: ClassVar[bool] = True
    closed_forms = linear_function.LinearClosedForms

    coef: validation.NumericArray | Mapping[str, Any] | None = declare_option(
        None, position=KEYWORD_ONLY, store_as_lists=True
    )
    coef_labels: tuple[str, ...] | None = declare_derived(None)
    """The index of a pandas `coef`, if there were no column names to align it with."""

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        p = n_features
        if self.coef is None:
            informative_count = self.select_preset(max(1, p // 5), max(1, p // 2), p)
            return {"coef": linear_function.draw_coefficients(self, key, p, informative_count)}
        if not isinstance(self.coef, Mapping):
            return {"coef": self.coef}
        names = list(self.feature_names or make_feature_names(p))
        indices = np.array([names.index(name) for name in self.coef], np.int32)
        values = jnp.stack([jnp.asarray(value, self.dtype) for value in self.coef.values()])
        return {"coef": jnp.zeros((p, *self.class_axis), self.dtype).at[indices].set(values)}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        return linear_function.evaluate(params, X)

    @override
    def weigh_features(self, params: Params) -> Array:
        return linear_function.compute_importances(self, params)

    @override
    def preset_noise(self) -> float:
        return self.select_preset(0.1, 0.5, 1.0)

    @property
    @override
    def is_drawn(self) -> bool:
        return self.coef is None

    @property
    @override
    def fixed_feature_count(self) -> int | None:
        if self.coef is None or isinstance(self.coef, Mapping):
            return None
        return len(self.coef) if self.coef.ndim else None

    @override
    def validate(self) -> None:
        super().validate()
        if isinstance(self.coef, Mapping):
            self.set(coef=_check_named_coef(self.coef, self.class_axis))
            if self.feature_names:
                _require_column_names(self.coef, self.feature_names)
        elif self.coef is not None:
            labels, coef = (
                get_string_index(self.coef),
                validation.check_real_array("coef", self.coef),
            )
            if labels and self.feature_names:
                column_order = find_label_indices("coef", labels, self.feature_names)
                coef = validation.check_real_array("coef", coef[column_order])
            self.set(coef=coef, coef_labels=None if self.feature_names else labels)

    @override
    def check_features(self, n_features: int | None) -> int:
        names = self.feature_names
        # Inside another DGP, this one receives its column names only after `validate` has run.
        if self.coef_labels and names and self.coef_labels != names:
            raise ValueError(
                f"coef must be in the order of the columns, {validation.format_value(names)}."
            )
        if n_features is None:
            n_features = (self.features and self.features.fixed_width()) or self.fixed_feature_count
        p = super().check_features(n_features)
        expected_shape = (p, *self.class_axis)
        if isinstance(self.coef, Mapping):
            _require_column_names(self.coef, names or make_feature_names(p))
        elif self.coef is not None and self.coef.shape != expected_shape:
            classes = f" and n_classes={self.n_classes}" if self.class_axis else ""
            hint = f" The columns are {validation.format_value(names)}." if names else ""
            raise ValueError(
                f"coef must have shape {expected_shape} for n_features={p}{classes}, "
                f"got {self.coef.shape}.{hint}"
            )
        return p


def _check_named_coef(coef: Mapping[Any, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """Validate and return a dict of coefficients by column name, each of which has `shape`."""
    if not coef or not all(isinstance(name, str) for name in coef):
        raise TypeError(
            "A coef dict must map column names to coefficients, as in {'age': 0.03}, "
            f"got {validation.format_value(coef)}."
        )
    check_value = validation.check_real_array if shape else validation.check_real
    values = {name: check_value(f"coef[{name!r}]", value) for name, value in coef.items()}
    for name, value in values.items():
        if np.shape(value) != shape:
            raise ValueError(f"coef[{name!r}] must have shape {shape}, got {np.shape(value)}.")
    return values


def _require_column_names(coef_names: Iterable[str], column_names: Sequence[str]) -> None:
    """Raise `ValueError` unless each of `coef_names` is one of `column_names`."""
    for name in coef_names:
        if name not in column_names:
            raise ValueError(
                f"coef has the key {validation.format_value(name)}, which is not a column name. "
                + validation.truncate_text(validation.format_suggestion(name, column_names), 300)
            )
