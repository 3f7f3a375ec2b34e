"""Gaussian feature distributions with mean 0 and covariance matrix Σ.

Apart from the `FeatureLaw` methods, arrays here are transposed: (p, n), one row for each feature.
"""

import math
from typing import ClassVar, final, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.fields import declare_derived, declare_option
from synthbench_jax.data.column_names import get_string_index
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.numerics.functions import matmul, sum_rows
from synthbench_jax.validation import NumericArray, Scalar


class Gaussian(FeatureLaw):
    """The base class of N(0, Σ) features. It implements Σ = I, which subclasses override.

    Closed forms read Σ only through these methods, so a structured Σ is never built as a matrix.
    """

    gaussian: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True

    @final
    @override
    def from_normals(self, Z: Array) -> Array:
        return self.correlate(Z.T).T

    def correlate(self, Z: Array) -> Array:
        """Give independent normal values the covariance Σ.

        Args:
            Z: The values, (p, n).

        Returns:
            L Z, (p, n), for a matrix L with L Lᵀ = Σ.
        """
        return Z

    def get_covariance(self, i: Array, j: Array, dtype: DTypeLike) -> Array:
        """Get elements of Σ.

        Args:
            i: Row indices.
            j: Column indices, which broadcast with `i`.
            dtype: The dtype of the result.

        Returns:
            `Σ[i, j]`, with the broadcast shape.
        """
        return (i == j).astype(dtype)

    def multiply_by_precision(self, X: Array) -> Array:
        """Multiply by the precision matrix.

        Args:
            X: A (p, n) matrix.

        Returns:
            Σ⁻¹ X, (p, n).
        """
        return X

    def compute_precision_diagonal(self, p: int, dtype: DTypeLike) -> Array:
        """Compute the reciprocal of each feature's variance given all the others.

        Args:
            p: The number of features.
            dtype: The dtype of the result.

        Returns:
            The diagonal of Σ⁻¹, (p,).
        """
        return jnp.ones(p, dtype)

    def compute_log_determinant(self, p: int, dtype: DTypeLike) -> Array:
        """Compute the log determinant of Σ.

        Args:
            p: The number of features.
            dtype: The dtype of the result.

        Returns:
            log det Σ, a scalar.
        """
        return jnp.zeros((), dtype)

    @override
    def log_density(self, X: Array) -> Array:
        p = X.shape[1]
        quadratic_form = (X.T * self.multiply_by_precision(X.T)).sum(axis=0)
        log_determinant = self.compute_log_determinant(p, X.dtype)
        return -(quadratic_form + log_determinant + p * math.log(2 * math.pi)) / 2

    def compute_variances(self, p: int, dtype: DTypeLike) -> Array:
        """Compute the variance of each feature.

        Args:
            p: The number of features.
            dtype: The dtype of the result.

        Returns:
            The diagonal of Σ, (p,).
        """
        index = jnp.arange(p, dtype=jnp.int32)
        return self.get_covariance(index, index, dtype)

    def multiply_by_covariance(self, B: Array) -> Array:
        """Multiply by Σ, as L Lᵀ, without building the matrix.

        Args:
            B: A (p, n) matrix.

        Returns:
            Σ B, (p, n).
        """
        B = mesh_control_flow.match_varying_axes(B, self)
        return self.correlate(*jax.vjp(self.correlate, B)[1](B))


class StandardGaussian(Gaussian):
    """Independent N(0, 1) features."""

    independent: ClassVar[bool] = True


class AR1(Gaussian, key="ar1"):
    """Normal features with mean 0, variance 1 and correlation rho^|i - j| between columns i and j.

    Sampling takes O(np) time.

    Args:
        rho: The correlation of adjacent columns, with -1 < rho < 1.
    """

    rho: Scalar

    @override
    def validate(self) -> None:
        self.set(rho=validation.check_real("rho", self.rho, -1, 1, strict=True))

    @override
    def check(self, n_features: int, dtype: str) -> None:
        if not validation.is_traced(self.rho):
            _require_well_conditioned(self, 1 - np.abs(np.asarray(self.rho)), dtype)

    @override
    def correlate(self, Z: Array) -> Array:
        rho = validation.check_scalar("rho", self.rho, Z.dtype)
        innovation_std = jnp.sqrt((1 - rho) * (1 + rho))

        def update_feature(j: Array, X: Array) -> Array:
            return lax.dynamic_update_index_in_dim(X, rho * X[j - 1] + innovation_std * X[j], j, 0)

        return mesh_control_flow.fori_loop(1, len(Z), update_feature, Z)

    @override
    def get_covariance(self, i: Array, j: Array, dtype: DTypeLike) -> Array:
        lag = jnp.maximum(jnp.abs(i - j), 1).astype(dtype)  # 0 ** 0 has no gradient.
        return jnp.where(i == j, 1, validation.check_scalar("rho", self.rho, dtype) ** lag)

    @override
    def multiply_by_precision(self, X: Array) -> Array:
        rho = validation.check_scalar("rho", self.rho, X.dtype)
        padded = jnp.pad(X, ((1, 1), (0, 0)))
        neighbour_terms = rho / (1 - rho**2) * (padded[:-2] + padded[2:])
        return self.compute_precision_diagonal(len(X), X.dtype)[:, None] * X - neighbour_terms

    @override
    def compute_precision_diagonal(self, p: int, dtype: DTypeLike) -> Array:
        rho, index = validation.check_scalar("rho", self.rho, dtype), jnp.arange(p)
        neighbour_count = (index > 0).astype(dtype) + (index < p - 1).astype(dtype)
        return 1 + neighbour_count * rho**2 / (1 - rho**2)

    @override
    def compute_log_determinant(self, p: int, dtype: DTypeLike) -> Array:
        return (p - 1) * jnp.log1p(-(validation.check_scalar("rho", self.rho, dtype) ** 2))


class Equicorrelated(Gaussian, key="equicorrelated"):
    """Normal features with mean 0, variance 1 and the same correlation in every pair of columns.

    Args:
        rho: The correlation, with -1 / (p - 1) < rho < 1 for p features.
    """

    rho: Scalar

    @override
    def validate(self) -> None:
        self.set(rho=validation.check_real("rho", self.rho, -1, 1, strict=True))

    @override
    def check(self, n_features: int, dtype: str) -> None:
        if validation.is_traced(self.rho):
            validation.defer_condition(lambda: jnp.greater(1 + (n_features - 1) * self.rho, 0))
            return
        rho, p = np.asarray(self.rho), n_features
        if np.any(1 + (p - 1) * rho <= 0):
            raise ValueError(
                f"Equicorrelated(rho={self.rho}) is not positive definite for n_features={p}: "
                f"rho must be above {-1 / (p - 1):.4g}."
            )
        _require_well_conditioned(self, np.minimum(1 - rho, 1 + (p - 1) * rho), dtype)

    def _multiply_by_power(self, X: Array, exponent: float) -> Array:
        """Return Σ^exponent X, for X of shape (p, n).

        Σ has one eigenvalue for the constant vector, and another for all vectors that sum to 0.
        """
        rho, p = validation.check_scalar("rho", self.rho, X.dtype), len(X)
        contrast_factor, mean_factor = (1 - rho) ** exponent, (1 + (p - 1) * rho) ** exponent
        return (
            contrast_factor * X
            + (mean_factor - contrast_factor) / p * call_without_fusion(sum_rows, X)[None]
        )

    @override
    def correlate(self, Z: Array) -> Array:
        return self._multiply_by_power(Z, 0.5)

    @override
    def get_covariance(self, i: Array, j: Array, dtype: DTypeLike) -> Array:
        return jnp.where(i == j, 1, validation.check_scalar("rho", self.rho, dtype))

    @override
    def multiply_by_precision(self, X: Array) -> Array:
        return self._multiply_by_power(X, -1.0)

    @override
    def compute_precision_diagonal(self, p: int, dtype: DTypeLike) -> Array:
        return jnp.full(p, self.multiply_by_precision(jnp.eye(p, 1, dtype=dtype))[0, 0])

    @override
    def compute_log_determinant(self, p: int, dtype: DTypeLike) -> Array:
        rho = validation.check_scalar("rho", self.rho, dtype)
        return (p - 1) * jnp.log1p(-rho) + jnp.log1p((p - 1) * rho)


class Covariance(Gaussian, key="covariance"):
    """Normal features with mean 0 and a given covariance matrix, which fixes `n_features`.

    Args:
        matrix: The symmetric, positive definite (p, p) matrix. As a `Copula`'s `correlation`, a
            DataFrame is matched to the marginals by name.

    Raises:
        ValueError: If `matrix` is not square, symmetric and positive definite.
    """

    matrix: NumericArray = declare_option(store_as_lists=True)
    labels: tuple[str, ...] | None = declare_derived(None)

    @override
    def validate(self) -> None:
        self.set(labels=get_string_index(self.matrix))
        matrix = validation.check_real_array("matrix", self.matrix)
        self.set(matrix=matrix)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"The covariance matrix must be square, got shape {matrix.shape}.")
        if validation.is_traced(matrix):
            validation.defer_condition(lambda: _is_covariance(jnp.asarray(matrix, float)))
            return
        matrix = np.asarray(matrix, float)
        stds = np.sqrt(np.abs(np.diag(matrix)).clip(1e-300))
        correlation = matrix / np.outer(stds, stds)
        if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
            raise ValueError("The covariance matrix must be symmetric.")
        eigenvalues = np.linalg.eigvalsh(correlation)
        # Below this limit, a float32 Cholesky factorisation can fail.
        eigenvalue_limit = 2e-7 * max(eigenvalues[-1], 1)
        if eigenvalues[0] <= eigenvalue_limit:
            raise ValueError(
                "The covariance matrix must be positive definite: its correlation matrix has an "
                f"eigenvalue of {eigenvalues[0]:.3g}, and all must be above {eigenvalue_limit:.3g}."
            )

    @override
    def fixed_width(self) -> int:
        return self.matrix.shape[-1]

    def _compute_cholesky_factor(self, dtype: DTypeLike) -> Array:
        """Return the lower triangular (p, p) matrix L with L Lᵀ = Σ."""
        return jnp.linalg.cholesky(jnp.asarray(self.matrix, dtype))

    @override
    def correlate(self, Z: Array) -> Array:
        return matmul(self._compute_cholesky_factor(Z.dtype), Z)

    @override
    def get_covariance(self, i: Array, j: Array, dtype: DTypeLike) -> Array:
        return jnp.asarray(self.matrix, dtype)[i, j]

    @override
    def multiply_by_precision(self, X: Array) -> Array:
        return jax.scipy.linalg.cho_solve((self._compute_cholesky_factor(X.dtype), True), X)

    @override
    def compute_precision_diagonal(self, p: int, dtype: DTypeLike) -> Array:
        return jnp.diag(self.multiply_by_precision(jnp.eye(p, dtype=dtype)))

    @override
    def compute_log_determinant(self, p: int, dtype: DTypeLike) -> Array:
        return 2 * jnp.log(jnp.diag(self._compute_cholesky_factor(dtype))).sum()


def _is_covariance(matrix: Array) -> Array:
    """Return a (p, p) mask that is all True if `matrix` is symmetric and positive definite."""
    stds = jnp.sqrt(jnp.diag(matrix))
    is_symmetric = jnp.abs(matrix - matrix.T) <= 1e-5 * jnp.outer(stds, stds)
    return is_symmetric & jnp.isfinite(jnp.linalg.cholesky(matrix))


def _require_well_conditioned(features: Gaussian, min_eigenvalue: NumericArray, dtype: str) -> None:
    """Raise `ValueError` if the smallest eigenvalue of Σ is lost in the rounding of `dtype`."""
    if np.min(min_eigenvalue) < 8 * np.finfo(dtype).eps:
        message = (
            f"The covariance matrix of {features!r} is numerically singular in {dtype}, so the "
            "ground truth would be wrong."
        )
        if dtype == "float32":
            message += " Pass dtype='float64'."
        raise ValueError(message)
