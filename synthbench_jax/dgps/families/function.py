"""The DGP with a fixed, user-defined function."""

from collections.abc import Callable
from typing import override

from jax import Array

from synthbench_jax import validation
from synthbench_jax.components import row_function_checks
from synthbench_jax.data.params import Arrays, Params
from synthbench_jax.dgps.closed_forms import FixedFunctionForms
from synthbench_jax.dgps.families.probing import probe_inputs
from synthbench_jax.dgps.function_dgp import BaseDGP


class FunctionDGP(BaseDGP, key="function"):
    """Data from your own function f.

    A feature's importance is its proportion of the mean squared change in f when that column alone
    is redrawn. The default `noise_std` is 0.5, and labels for K > 2 classes are ordinal.

    See `BaseDGP` for the options that all function families share.

    Args:
        f: A function from X, shape (n, p), to the signal, shape (n,). It must be written in
            `jax.numpy`, be deterministic, and compute each result from one row of X.
    """

    closed_forms = FixedFunctionForms

    f: Callable[[Array], Array]

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        row_function_checks.check_row_function("f", self.f, n_features, self.dtype)
        return {}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        return row_function_checks.call_row_function("f", self.f, X)

    @override
    def weigh_features(self, params: Params) -> Array:
        return probe_inputs(self, params)

    @property
    @override
    def is_drawn(self) -> bool:
        return False

    @override
    def validate(self) -> None:
        if not callable(self.f):
            raise TypeError(f"f must be a function of X, got {validation.format_value(self.f)}.")
        super().validate()
