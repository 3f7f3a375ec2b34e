"""The linear function f(x) = x·β, which `LinearDGP` and `SparseDGP` share.

In this module, B is β as a (p, K) matrix, with K = 1 unless the labels come from a softmax.
"""

from typing import override

import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.params import Params, merge_arrays, to_input_order
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.dgps.closed_forms import FixedFunctionForms
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.features import Copula, marginals
from synthbench_jax.jax_utils.batching import compute_rows_per_block
from synthbench_jax.numerics.functions import matmul
from synthbench_jax.outcomes import CalibrationSample
from synthbench_jax.outcomes.calibration_sample import clamp_sample_size
from synthbench_jax.sampling import samplers


def draw_coefficients(
    dgp: BaseDGP, key: Array, n_features: int, informative_count: int | Array
) -> Array:
    """Draw β, (p,) or (p, K): N(0, 1) for the first `informative_count` inputs, and 0 after."""
    coef = samplers.normal(key, (*dgp.class_axis, n_features), dgp.dtype)
    is_informative = jnp.arange(n_features, dtype=jnp.int32) < jnp.int32(informative_count)
    return jnp.where(jnp.broadcast_to(is_informative, coef.shape), coef, 0).T


def evaluate(params: Params, X: Array) -> Array:
    """Return Xβ for X (n, p), with shape (n,), or (n, K) under softmax."""
    return matmul(params.coef.T, X.T).T


def compute_importances(dgp: BaseDGP, params: Params) -> Array:
    """Return βⱼ² summed over classes, (p,), times var xⱼ if the columns are not standardised."""
    B = _get_coefficient_matrix(params)
    if dgp.features is not None and dgp.has_unstandardized_columns:
        stds = marginals.compute_standard_deviations(dgp.features, len(B), dgp.dtype)
        if params.input_mean is not None and params.input_scale is not None:
            stds = stds / params.input_scale
        B = B * to_input_order(params, stds)[:, None]
    return (B**2).sum(1)


class LinearClosedForms(FixedFunctionForms[BaseDGP]):
    """The exact variance, Sobol indices and Shapley values of a linear function.

    A permutation or a scaling of the columns is applied to β, so `params.coef` always refers to the
    columns of X as the user sees them.
    """

    @override
    def is_deterministic(self) -> bool:
        # The built-in outcomes on normal features are solved for each dataset, as for a random f.
        return super().is_deterministic() and (
            self.dgp.outcome is not None or not self.gaussian_features
        )

    @override
    def permute_inputs(self, params: Params, columns: Array) -> Params:
        return params.replace(coef=params.coef[jnp.argsort(columns)])

    @override
    def standardize_function(self, params: Params, mean: Array, scale: Array) -> Params:
        is_varying = marginals.find_varying_columns(
            self.features, params.n_features, self.dgp.dtype
        )
        B = _move_to_varying_columns(_get_coefficient_matrix(params), is_varying) / scale[:, None]
        return merge_arrays(params, {"coef": B.reshape(params.coef.shape), "input_mean": mean})

    @override
    def absorb_slope(self, params: Params) -> Params:
        slope = jnp.nan_to_num(params.slope, nan=1)
        return merge_arrays(params, {"coef": params.coef * slope, "slope": params.slope / slope})

    @override
    def compute_variance(self, params: Params) -> Array | None:
        B, gaussian = _get_coefficient_matrix(params), self.gaussian_features
        if gaussian is not None:
            return (B * gaussian.multiply_by_covariance(B)).sum(axis=0).mean()
        if (term_moments := self._compute_term_moments(params)) is None:
            return None
        means, variances = term_moments
        variance = variances.sum(axis=0)
        for group in self.features.dummies:  # Two dummies of one variable have covariance -p₁p₂.
            group_means = means[group.start : group.stop]
            variance += (group_means**2).sum(axis=0) - group_means.sum(axis=0) ** 2
        return variance.mean()

    def _compute_term_moments(self, params: Params) -> tuple[Array, Array] | None:
        """Return the (p, K) means and variances of βⱼxⱼ, for a copula without a correlation."""
        if not isinstance(self.features, Copula) or self.features.correlation is not None:
            return None
        moments = marginals.compute_exact_moments(self.features, params.n_features, self.dgp.dtype)
        if moments is None:
            return None
        B = _get_coefficient_matrix(params)
        # A column that f ignores may have infinite moments.
        means, variances = (jnp.where(B == 0, 0, moment[:, None]) for moment in moments)
        return B * means, B * variances * B

    @override
    def compute_sobol_variances(self, params: Params) -> tuple[Array, Array] | None:
        if (gaussian := self.gaussian_features) is None:
            term_moments = self._compute_term_moments(params) if self.features.independent else None
            if term_moments is None:
                return None
            term_variances = term_moments[1].mean(axis=1)
            return term_variances, term_variances
        B, p = _get_coefficient_matrix(params), params.n_features
        squared_covariances = (gaussian.multiply_by_covariance(B) ** 2).mean(axis=1)  # cov(xⱼ, f)²
        first_order = squared_covariances / gaussian.compute_variances(p, B.dtype)
        total = (B**2).mean(axis=1) / gaussian.compute_precision_diagonal(p, B.dtype)
        return first_order, total

    @override
    def compute_shapley_values(self, params: Params, X: Array) -> Array | None:
        if not self.features.symmetric:  # βⱼ(xⱼ - E xⱼ) is βⱼxⱼ only if the mean is 0.
            return None
        terms = X[:, :, None] * _get_coefficient_matrix(params)[None]
        return terms.reshape(len(X), *params.coef.shape)

    @override
    def build_calibration_sample(
        self, key: Array, params: Params, sample_count: RowCount
    ) -> CalibrationSample | None:
        gaussian, dtype = self.gaussian_features, self.dgp.dtype
        if gaussian is None:
            return None
        if not self.dgp.class_axis:
            variance = self.compute_variance(params)
            assert variance is not None
            return CalibrationSample.build_normal_grid(
                variance, clamp_sample_size(sample_count, 1024)
            )

        # Drawing the K jointly normal scores is cheaper than drawing features only if p is large.
        K = self.dgp.class_axis[0]
        if params.n_features <= 8 * K:
            return None
        covariance = matmul(params.coef.T, gaussian.multiply_by_covariance(params.coef))
        ridge = (2e-6 * jnp.trace(covariance) + 1e-30) * jnp.eye(K, dtype=dtype)
        factor = jnp.linalg.cholesky(covariance + ridge)

        def draw_scores(size: int, start: Array | int) -> CalibrationSample:
            return CalibrationSample(
                matmul(factor, samplers.normal(key, (K, size), dtype, first=start))
            )

        return CalibrationSample.from_tiles(
            draw_scores, sample_count, 2 * compute_rows_per_block(K)
        )


def _get_coefficient_matrix(params: Params) -> Array:
    """Return `params.coef` with shape (p, K), where K is 1 for a single score."""
    return params.coef.reshape(params.n_features, -1)


def _move_to_varying_columns(B: Array, is_varying: Array) -> Array:
    """Move the coefficients (p, K) of constant columns to the first varying ones that have none."""
    is_used = (B != 0).any(axis=1)
    is_source, is_target = is_used & ~is_varying, ~is_used & is_varying
    source_counts = jnp.cumsum(is_source, dtype=jnp.int32)
    target_counts = jnp.cumsum(is_target, dtype=jnp.int32)
    source_indices = jnp.searchsorted(source_counts, target_counts)
    source_rows = B.at[source_indices].get(mode="fill", fill_value=0)
    return jnp.where(is_target[:, None], source_rows, jnp.where(is_varying[:, None], B, 0))
