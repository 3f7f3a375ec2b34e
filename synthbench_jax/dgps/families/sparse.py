"""The DGP with a linear function of exactly k features."""

from typing import ClassVar, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.dgps.families import linear_function
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.options import ComplexityOption


class SparseDGP(ComplexityOption, BaseDGP, key="sparse"):
    """Data from the linear function f(x) = x·β, with exactly `k` non-zero coefficients.

    `params.coef` holds β, including its zeros, with shape (p,), or (p, K) for K > 2 classes. A
    feature's importance is its proportion of the sum of β². The default `noise_std` is 0.5.

    See `BaseDGP` for the options that all function families share.

    Args:
        k: The number of non-zero coefficients, from 1 to p. The default is 5.
        complexity: The standard deviation of the non-zero coefficients, which are normal: 3 for
            "low", 1 for "medium" (the default), or 0.3 for "high".
    """

    multiclass: ClassVar[str] = "softmax"
    presets_are_numbers: ClassVar[bool] = True
    closed_forms = linear_function.LinearClosedForms

    k: int = 5

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        std = jnp.asarray(self.select_preset(3.0, 1.0, 0.3), self.dtype)
        return {"coef": std * linear_function.draw_coefficients(self, key, n_features, self.k)}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        return linear_function.evaluate(params, X)

    @override
    def weigh_features(self, params: Params) -> Array:
        return linear_function.compute_importances(self, params)

    @override
    def validate(self) -> None:
        self.set(k=validation.check_integer("k", self.k))
        super().validate()

    @override
    def check_features(self, n_features: int | None) -> int:
        p = super().check_features(n_features)
        if self.k > p:
            raise ValueError(f"k={self.k} must be at most n_features={p}.")
        return p
