"""The DGP whose function is a weighted sum of functions of one feature each."""

from collections.abc import Callable
from typing import override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.data.params import Arrays, Params, to_column_order, to_input_order
from synthbench_jax.dgps.closed_forms import ClosedForms
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.function_inputs import build_input_quadrature, standardize_inputs
from synthbench_jax.dgps.options import ComplexityOption
from synthbench_jax.features import Gaussian, marginals
from synthbench_jax.numerics.functions import matmul, normalise_weights, sinpi
from synthbench_jax.sampling import samplers

type _Pool = dict[str, Callable[[Array], Array]]

_LOW_POOL: _Pool = {
    "sin(pi x)": sinpi,
    "sqrt|x|": lambda x: jnp.sqrt(jnp.abs(x)),
    "x^2": jnp.square,
    "x": lambda x: x,
}
_MEDIUM_POOL: _Pool = {
    **_LOW_POOL,
    "tanh(2 x)": lambda x: jnp.tanh(2 * x),
    "x|x|": lambda x: x * jnp.abs(x),
    "cos(pi x)": lambda x: sinpi(x + 0.5),
}
_HIGH_POOL: _Pool = {
    "sin(4 pi x)": lambda x: sinpi(4 * x),
    "sqrt|x| sin(pi x)": lambda x: jnp.sqrt(jnp.abs(x)) * sinpi(x),
    "sign(x)": jnp.sign,
}
_MIN_COMPONENT_RANGE = 0.2  # On a normal column, every component's range is at least 2.
_MAX_ROUNDING_VARIANCE = 1e-10  # A smaller variance means a constant, up to rounding error.


class _AdditiveClosedForms(ClosedForms["AdditiveDGP"]):
    """On independent columns, var f is the sum of the terms' variances, found by quadrature."""

    def _compute_term_variances(self, params: Params) -> Array | None:
        """Return each term's variance, (p,), or None unless the variances add up to var f."""
        if marginals.has_exact_quadrature(self.features):
            return self.dgp._integrate_term_variances(params, allow_truncation=False)
        if self.gaussian_features and self.features.independent and params.input_mean is None:
            return self.dgp._compute_gaussian_term_variances(params)
        return None

    @override
    def compute_variance(self, params: Params) -> Array | None:
        variances = self._compute_term_variances(params)
        return None if variances is None else variances.sum()

    @override
    def compute_sobol_variances(self, params: Params) -> tuple[Array, Array] | None:
        if (variances := self._compute_term_variances(params)) is None:
            return None
        column_variances = to_column_order(params, variances)
        return column_variances, column_variances  # There are no interactions.

    @override
    def adapt_to_columns(self, key: Array, params: Params) -> Params:
        """Replace a component that is almost constant on its column, as sin πx is on ±1."""
        dgp, p = self.dgp, params.n_features
        if not self.has_original_draw or marginals.find_continuous_columns(self.features, p).all():
            return params
        quantiles = marginals.compute_quantiles(self.features, p, dgp.dtype)
        x = standardize_inputs(params, quantiles)[: len(params.weights)]
        ranges = jnp.ptp(dgp._evaluate_components(params.components, x), axis=1)
        is_degenerate = (ranges < _MIN_COMPONENT_RANGE) & (jnp.ptp(x, axis=1) > 0)
        monotonic = dgp.pool.index(dgp.select_preset("x", "x", "sign(x)"))
        return params.replace(components=jnp.where(is_degenerate, monotonic, params.components))


class AdditiveDGP(ComplexityOption, BaseDGP, key="additive"):
    """Data from the additive function f(x) = Σⱼ wⱼ gⱼ(xⱼ), over m = max(2, p // 2) features.

    Each weight wⱼ is N(0, 1), and each component gⱼ is drawn uniformly from a pool of functions.
    `params.weights` holds the weights, and `params.components` holds indices into `pool`. Both have
    shape (m,). A feature's importance is its term's proportion of the summed variances. The default
    `noise_std` is 0.5.

    See `BaseDGP` for the options that all function families share.

    Args:
        complexity: The pool of functions. "low" has sin πx, √|x|, x² and x. "medium" (the default)
            adds tanh 2x, x|x| and cos πx. "high" has only sin 4πx, √|x| sin πx and sign x.
    """

    closed_forms = _AdditiveClosedForms

    @property
    def pool(self) -> tuple[str, ...]:
        """The names of the functions from which the components are drawn."""
        return tuple(self._pool_functions)

    @property
    def _pool_functions(self) -> _Pool:
        return self.select_preset(_LOW_POOL, _MEDIUM_POOL, _HIGH_POOL)

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        m = max(2, n_features // 2)
        components = lax.mulhi(samplers.draw_bits(key, (m,)), np.uint32(len(self.pool)))
        weights = samplers.normal(key, (m,), self.dtype)
        return {"weights": weights, "components": components.astype(jnp.int32)}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        x = X.T[: len(params.weights)]
        return matmul(params.weights, self._evaluate_components(params.components, x))

    def _evaluate_components(self, components: Array, x: Array) -> Array:
        """Apply the pool's function number `components[j]` to `x[j]`, for x of shape (m, n)."""
        values = x
        for index, g in enumerate(self._pool_functions.values()):
            is_selected = components[:, None] == index
            # The inner `where` keeps an unselected root's infinite slope at 0 out of gradients.
            values = jnp.where(is_selected, g(jnp.where(is_selected, x, 1)), values)
        return values

    @override
    def weigh_features(self, params: Params) -> Array:
        if self.has_unstandardized_columns:
            return self._integrate_term_variances(params, allow_truncation=True)
        return self._compute_gaussian_term_variances(params)

    @override
    def min_features(self) -> int:
        return 2

    def _compute_component_variances(self, components: Array, stds: Array) -> Array:
        """Return var gⱼ(`stds[j]` · Z) for each of the `components`, where Z is standard normal."""
        # The quadrature substitutes Z = t|t|, which makes the square roots smooth at 0.
        t = jnp.linspace(-2.6, 2.6, 2048, dtype=self.dtype)
        weights = normalise_weights(jnp.abs(t) * jnp.exp(-(t**4) / 2))
        values = self._evaluate_components(components, jnp.outer(stds, t * jnp.abs(t)))
        return matmul((values - matmul(values, weights)[:, None]) ** 2, weights)

    def _compute_gaussian_term_variances(self, params: Params) -> Array:
        """Return var wⱼgⱼ(xⱼ) for each input, (p,), when the features are Gaussian."""
        m, p = len(params.weights), params.n_features
        if isinstance(self.features, Gaussian):
            stds = jnp.sqrt(to_input_order(params, self.features.compute_variances(p, self.dtype)))
            variances = self._compute_component_variances(params.components, stds[:m])
        else:  # All inputs are standard normal, so each function is integrated only once.
            pool_indices = jnp.arange(len(self.pool), dtype=jnp.int32)
            stds = jnp.ones(len(self.pool), self.dtype)
            variances = self._compute_component_variances(pool_indices, stds)[params.components]
        return jnp.pad(params.weights**2 * variances, (0, p - m))

    def _integrate_term_variances(self, params: Params, *, allow_truncation: bool) -> Array:
        """Return var wⱼgⱼ(xⱼ) for each input, (p,), by quadrature over non-Gaussian marginals."""
        assert self.features is not None
        m, p = len(params.weights), params.n_features
        rule = build_input_quadrature(self.features, params, self.dtype, m)
        values = self._evaluate_components(params.components, rule.values)
        variances = rule.compute_variance(values, allow_truncation=allow_truncation)
        variances = jnp.where(variances < _MAX_ROUNDING_VARIANCE, 0, variances)
        return jnp.pad(params.weights**2 * variances, (0, p - m))
