"""The random function of `PolynomialDGP`, f(x) = Σⱼ Σₖ aⱼₖ xⱼᵏ + xᵀAx, and its exact variances.

The function reads m inputs, and k runs from 2 to the degree d. A is the strictly upper triangular
matrix of the coefficients of the products xᵢxⱼ. Only its possibly non-zero entries are stored.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.params import Params, to_input_order
from synthbench_jax.dgps.families.monomials import Term, Variances
from synthbench_jax.dgps.function_inputs import build_input_quadrature
from synthbench_jax.features import FeatureLaw, Gaussian
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.numerics.functions import matmul, sum_rows
from synthbench_jax.sampling import samplers

_MAX_UNROLLED_INPUTS = 16  # Up to this m, a matrix product's overhead exceeds its arithmetic.


@dataclasses.dataclass(frozen=True)
class RandomPolynomial:
    """The structure of the polynomial, whose coefficients are in `params.coef`.

    Attributes:
        input_count: m, the number of inputs.
        degree: d, the highest power.
        interactions: The pairs of inputs that have a product term: "none", "adjacent" or "all".
        dtype: The floating-point dtype.
    """

    input_count: int
    degree: int
    interactions: str
    dtype: str

    def list_terms(self) -> list[Term]:
        """Return the terms in the order of their coefficients: first powers, then products."""
        inputs = range(self.input_count)
        pairs: Iterable[Term] = ()
        if self.interactions == "adjacent":
            pairs = itertools.pairwise(inputs)
        elif self.interactions == "all":
            pairs = itertools.combinations(inputs, 2)
        return [*((j,) * power for j in inputs for power in range(2, self.degree + 1)), *pairs]

    def draw_coefficients(self, key: Array) -> Array:
        """Draw a N(0, 1) coefficient for each term."""
        m = self.input_count
        pair_count = {"none": 0, "adjacent": m - 1, "all": m * (m - 1) // 2}[self.interactions]
        # Every degree draws three powers for each input, so complexity levels share coefficients.
        normals = samplers.normal(key, (3 * m + pair_count,), self.dtype)
        power_coef = normals[: 3 * m].reshape(m, 3)[:, : self.degree - 1]
        return jnp.concatenate([power_coef.ravel(), normals[3 * m :]])

    def evaluate(self, params: Params, X: Array) -> Array:
        """Return f at each row of X (n, p)."""
        m = self.input_count
        power_coef, pair_coef = self._split_coefficients(params)
        if self.interactions != "all" or m > _MAX_UNROLLED_INPUTS:
            multiply = functools.partial(self._multiply_upper, pair_coef)
            return _sum_terms(power_coef, multiply, X.T[:m])

        def evaluate_unrolled(power_coef: Array, A: Array, x: Array) -> Array:
            def multiply(x: Array) -> Array:
                return sum(A[:, j, None] * x[j][None] for j in range(1, m))  # type: ignore[return-value]

            return _sum_terms(power_coef, multiply, x)

        return call_without_fusion(
            evaluate_unrolled, power_coef, _build_upper_triangle(pair_coef, m), X.T[:m]
        )

    def compute_support(self, params: Params) -> Array:
        """Return the (p,) mask of the inputs that occur in a term with a non-zero coefficient."""
        power_coef, pair_coef = self._split_coefficients(params)
        sums_of_squares = (power_coef**2).sum(0) + self._sum_squared_interactions(pair_coef)
        return jnp.pad(sums_of_squares > 0, (0, params.n_features - self.input_count))

    def compute_gaussian_variances(self, params: Params, gaussian: Gaussian) -> Variances:
        """Return the exact variances of f on Gaussian features.

        In standardised features, f is a sum of Hermite polynomials, and those of different orders
        are uncorrelated.
        """
        m, p, dtype = self.input_count, params.n_features, self.dtype
        _, pair_coef = self._split_coefficients(params)
        if gaussian.independent:
            hermite = self._compute_hermite_coefficients(params, jnp.ones(m, dtype))
            main_effects = sum(math.factorial(k) * a**2 for k, a in hermite.items())
            total_effects = main_effects + self._sum_squared_interactions(pair_coef)
            effects = jnp.stack([main_effects, total_effects])
            first_order, total = jnp.pad(effects, ((0, 0), (0, p - m)))
            return Variances(first_order.sum() + (pair_coef**2).sum(), first_order, total)

        columns = to_input_order(params, jnp.arange(p, dtype=jnp.int32))
        stds = jnp.sqrt(gaussian.compute_variances(p, dtype))[columns]
        # R, (m, p), holds the correlations of the inputs with all the features.
        R = gaussian.get_covariance(columns[:m, None], columns[None], dtype) / jnp.outer(
            stds[:m], stds
        )
        # The proportion of each input's variance that the other features do not explain.
        unexplained = 1 / (gaussian.compute_precision_diagonal(p, dtype)[columns] * stds**2)[:m]
        hermite = self._compute_hermite_coefficients(params, stds[:m])

        A = self._multiply_upper(pair_coef, jnp.diag(stds[:m])) * stds[:m, None]
        M = jnp.diag(hermite[2]) + (A + A.T) / 2  # Order 2 is the quadratic form of M.
        MR = matmul(M, R)
        variance = 2 * (MR[:, :m] * MR[:, :m].T).sum()
        first_order = 2 * (R * MR).sum(0) ** 2
        total = 4 * unexplained * (MR[:, :m] * M).sum(1) - 2 * (unexplained * hermite[2]) ** 2
        for k in (1, 3, 4):
            a, projections = hermite[k], matmul(hermite[k], R**k)
            variance += math.factorial(k) * matmul(projections[:m], a)
            first_order += math.factorial(k) * projections**2
            total += math.factorial(k) * a**2 * (1 - (1 - unexplained) ** k)
        return Variances(variance, first_order, jnp.pad(total, (0, p - m)))

    def integrate_variances(self, params: Params, distribution: FeatureLaw) -> Variances:
        """Return the variances of f on independent features, by quadrature over each marginal."""
        m, p = self.input_count, params.n_features
        power_coef, pair_coef = self._split_coefficients(params)
        rule = build_input_quadrature(distribution, params, self.dtype, m)
        x = rule.values
        main_effects = x * self._multiply_symmetric(pair_coef, rule.compute_mean(x)[:, None])
        for power, coef in enumerate(power_coef, start=2):
            main_effects += coef[:, None] * x**power
        first_order, variances = rule.compute_variance(main_effects), rule.compute_variance(x)
        interactions = variances * self._multiply_symmetric(pair_coef**2, variances[:, None])[:, 0]
        total = jnp.pad(first_order + interactions, (0, p - m))
        variance = first_order.sum() + interactions.sum() / 2
        return Variances(variance, jnp.pad(first_order, (0, p - m)), total)

    def _split_coefficients(self, params: Params) -> tuple[Array, Array]:
        """Return the coefficients of the powers, (d - 1, m), and the stored entries of A."""
        power_coef, pair_coef = jnp.split(params.coef, [self.input_count * (self.degree - 1)])
        return power_coef.reshape(self.input_count, -1).T, pair_coef

    def _compute_hermite_coefficients(self, params: Params, stds: Array) -> dict[int, Array]:
        """Return the power terms' (m,) Hermite coefficients by order, for inputs with `stds`."""
        power_coef, _ = self._split_coefficients(params)
        c2, c3, c4 = jnp.pad(power_coef, ((0, 3 - len(power_coef)), (0, 0)))
        c2, c3, c4 = c2 * stds**2, c3 * stds**3, c4 * stds**4
        return {1: 3 * c3, 2: c2 + 6 * c4, 3: c3, 4: c4}

    def _multiply_upper(self, pair_coef: Array, x: Array) -> Array:
        """Return Ax for x (m, n), where the upper triangular A has the entries `pair_coef`."""
        if self.interactions == "none":
            return jnp.zeros_like(x)
        if self.interactions == "adjacent":
            return jnp.pad(pair_coef[:, None] * x[1:], ((0, 1), (0, 0)))
        return matmul(_build_upper_triangle(pair_coef, len(x)), x)

    def _multiply_symmetric(self, pair_coef: Array, x: Array) -> Array:
        """Return (A + Aᵀ)x for x (m, n), where the upper triangular A has entries `pair_coef`."""
        if self.interactions == "none":
            return jnp.zeros_like(x)
        x = mesh_control_flow.match_varying_axes(x, pair_coef)
        Ax, multiply_transposed = jax.vjp(functools.partial(self._multiply_upper, pair_coef), x)
        return Ax + multiply_transposed(x)[0]

    def _sum_squared_interactions(self, pair_coef: Array) -> Array:
        """Return for each input, (m,), the sum of the squared coefficients of its product terms."""
        ones = jnp.ones((self.input_count, 1), pair_coef.dtype)
        return self._multiply_symmetric(pair_coef**2, ones)[:, 0]


def _sum_terms(power_coef: Array, multiply_upper: Callable[[Array], Array], x: Array) -> Array:
    """Return Σⱼ Σₖ aⱼₖ xⱼᵏ + xᵀAx for each column of x (m, n), where `multiply_upper(x)` is Ax."""
    horner_sum = jnp.zeros_like(x)
    for coef in power_coef[::-1]:
        horner_sum = (horner_sum + coef[:, None]) * x
    return sum_rows(x * (horner_sum + multiply_upper(x)))


def _build_upper_triangle(entries: Array, size: int) -> Array:
    """Return the square matrix with `entries` above its diagonal, row by row, and 0 elsewhere."""
    i, j = jnp.arange(size, dtype=jnp.int32)[:, None], jnp.arange(size, dtype=jnp.int32)[None]
    indices = jnp.cumsum(size - 1 - i, axis=0, dtype=jnp.int32) - size + j
    return jnp.where(j > i, entries.at[indices].get(mode="clip"), 0)
