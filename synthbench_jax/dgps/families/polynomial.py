"""The DGP with a polynomial function, whose terms are random or fixed by the user."""

from collections.abc import Mapping
from typing import final, override

import jax.numpy as jnp
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_option
from synthbench_jax.data.params import Arrays, Params, to_column_order
from synthbench_jax.dgps.closed_forms import FixedFunctionForms
from synthbench_jax.dgps.families import monomials
from synthbench_jax.dgps.families.monomials import Term, Variances
from synthbench_jax.dgps.families.probing import probe_inputs
from synthbench_jax.dgps.families.random_polynomial import RandomPolynomial
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.function_inputs import standardize_columns
from synthbench_jax.dgps.options import ComplexityOption
from synthbench_jax.features import marginals

_MAX_RANDOM_TERMS = 2**25
_MIN_SQUARE_RANGE = 0.3  # x² has a smaller range on a binary column with a mean of 0.47 to 0.53.


class _PolynomialClosedForms(FixedFunctionForms["PolynomialDGP"]):
    """Exact variances, since sampling would converge slowly on a polynomial's heavy tails."""

    def _compute_variances(self, params: Params) -> Variances | None:
        """Return var f and the Sobol variances, or None if the features allow no closed form."""
        dgp, gaussian = self.dgp, self.gaussian_features
        polynomial = dgp._build_random_polynomial(params.n_features)
        if dgp.coef is None and marginals.has_exact_quadrature(self.features):
            return polynomial.integrate_variances(params, self.features)
        if gaussian is None or params.input_mean is not None:
            return None
        if dgp.coef is None:
            return polynomial.compute_gaussian_variances(params, gaussian)
        return monomials.compute_variances(list(dgp.coef), params, gaussian)

    @override
    def compute_variance(self, params: Params) -> Array | None:
        variances = self._compute_variances(params)
        return None if variances is None else variances.variance

    @override
    def compute_sobol_variances(self, params: Params) -> tuple[Array, Array] | None:
        if (variances := self._compute_variances(params)) is None:
            return None
        return to_column_order(params, variances.first_order), to_column_order(
            params, variances.total
        )

    @override
    def adapt_to_columns(self, key: Array, params: Params) -> Params:
        """Shift a balanced binary column from ±1, where its square is constant, to 0 and 2."""
        dgp, p = self.dgp, params.n_features
        if dgp.complexity != "low" or marginals.find_continuous_columns(self.features, p).all():
            return params
        x = standardize_columns(params, marginals.compute_quantiles(self.features, p, dgp.dtype).T)
        is_degenerate = (jnp.ptp(x**2, axis=0) < _MIN_SQUARE_RANGE) & (jnp.ptp(x, axis=0) > 0)
        shifts = jnp.where(is_degenerate, params.input_scale, 0)
        return params.replace(input_mean=params.input_mean - shifts)


class PolynomialDGP(ComplexityOption, BaseDGP, key="polynomial"):
    """Data from the polynomial f(x) = Σⱼ Σₖ aⱼₖ xⱼᵏ + Σᵢⱼ bᵢⱼ xᵢxⱼ, or from your own terms.

    The sums run over m informative features and the powers k from 2 to d. The coefficients are
    N(0, 1). `params.coef` holds one for each term, in the order of `terms(p)`. All features that
    occur in a term have equal importance. The default `noise_std` is 0.5.

    See `BaseDGP` for the options that all function families share.

    Args:
        complexity: The terms. "low" has m = max(2, p // 3), d = 2 and no products. "medium" (the
            default) has m = max(2, p // 2), d = 3 and the products of adjacent features. "high" has
            m = p, d = 4 and the products of all pairs.
        coef: Fixed terms, as a dict from a tuple of feature indices to a coefficient. For example,
            `{(0,): 1, (0, 1): 2, (2, 2, 2): -0.5}` is x₀ + 2x₀x₁ - x₂³ / 2, and `()` is the
            constant term. There may be up to 2,048 terms, of degree up to 12. The default, None,
            draws a polynomial.
    """

    closed_forms = _PolynomialClosedForms

    coef: Mapping[Term, validation.Scalar] | None = declare_option(
        None, position=KEYWORD_ONLY, store_as_lists=True
    )

    def _build_random_polynomial(self, p: int) -> RandomPolynomial:
        """Return the structure that `complexity` selects for a function of p features."""
        return RandomPolynomial(
            input_count=max(2, self.select_preset(p // 3, p // 2, p)),
            degree=self.select_preset(2, 3, 4),
            interactions=self.select_preset("none", "adjacent", "all"),
            dtype=self.dtype,
        )

    @final
    def terms(self, n_features: int | None = None) -> list[Term]:
        """List the polynomial's terms, in the order of `params.coef`.

        Args:
            n_features: The number of features, p. The default, None, is resolved as in `init`. It
                is ignored if `coef` is set.

        Returns:
            A list with a tuple of input indices for each term, such as (0, 0, 0) for x₀³.
        """
        if self.coef is not None:
            return list(self.coef)
        return self._build_random_polynomial(self.check_features(n_features)).list_terms()

    @override
    def draw_function(self, key: Array, n_features: int) -> Arrays:
        if self.coef is None:
            return {"coef": self._build_random_polynomial(n_features).draw_coefficients(key)}
        values = [
            validation.check_scalar("coef", value, self.dtype) for value in self.coef.values()
        ]
        return {"coef": jnp.stack(values)}

    @override
    def evaluate(self, params: Params, X: Array) -> Array:
        if self.coef is None:
            return self._build_random_polynomial(params.n_features).evaluate(params, X)
        return monomials.evaluate(list(self.coef), params.coef, X)

    @override
    def weigh_features(self, params: Params) -> Array:
        if self.coef is None:
            return self._build_random_polynomial(params.n_features).compute_support(params)
        if (
            self.has_unstandardized_columns
        ):  # Terms can then cancel, as in x² - x on a binary column.
            return probe_inputs(self, params) > 0
        return monomials.compute_support(list(self.coef), params.coef, params.n_features)

    @property
    @override
    def is_drawn(self) -> bool:
        return self.coef is None

    @override
    def min_features(self) -> int:
        return 2 if self.coef is None else 1 + max(max(term, default=0) for term in self.coef)

    @override
    def count_function_elements(self, n_features: int) -> int:
        return n_features ** self.select_preset(1, 1, 2) if self.coef is None else len(self.coef)

    @override
    def validate(self) -> None:
        if self.coef is not None:
            self.set(coef=monomials.check_terms(self.coef))
        super().validate()

    @override
    def check_features(self, n_features: int | None) -> int:
        if n_features is None and self.coef is not None:
            n_features = (self.features and self.features.fixed_width()) or self.min_features()
        p = super().check_features(n_features)
        term_count = p * (p + 5) // 2  # At high complexity: 3p powers and p(p - 1) / 2 products.
        if self.coef is None and self.complexity == "high" and term_count > _MAX_RANDOM_TERMS:
            raise ValueError(
                f"complexity='high' has a term for every pair, so n_features={p:,} would give "
                f"{term_count:,} terms, and the limit is {_MAX_RANDOM_TERMS:,}. Reduce n_features, "
                "use complexity='medium', or list the terms in coef."
            )
        return p
