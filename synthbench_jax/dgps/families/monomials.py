"""A polynomial with user-defined terms: its validation, its value, and its exact variances."""

import collections
import functools
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax import validation
from synthbench_jax.data.params import Params, to_input_order
from synthbench_jax.features import Gaussian
from synthbench_jax.numerics.functions import matmul

type Term = tuple[int, ...]
"""A monomial, as the indices of the inputs that it multiplies: (0, 0, 1) is x₀²x₁."""
type _Pairing = tuple[tuple[int, int], ...]
"""A partition of a monomial's factors into pairs."""

_MAX_DEGREE = 12
_MAX_TERMS = 2048  # Each coefficient is an argument of the compiled program.
_MAX_PRODUCTS = 200_000  # With more products of covariances, variances are estimated by sampling.


class Variances(NamedTuple):
    """A function's variance and its Sobol variances, which are not divided by var f.

    Attributes:
        variance: var f.
        first_order: var E(f | xⱼ) for each input, shape (p,).
        total: E var(f | all inputs except xⱼ) for each input, shape (p,).
    """

    variance: Array
    first_order: Array
    total: Array


def check_terms(coef: Any) -> collections.OrderedDict[Term, validation.Scalar]:
    """Validate `coef`, a dict of coefficients by term or a list of such pairs from a spec.

    The result is an `OrderedDict`, because JAX would sort the keys of a `dict`.
    """
    pairs = list(coef.items()) if isinstance(coef, Mapping) else validation.check_list("coef", coef)
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise TypeError(
            "coef must give each term's coefficient, as in {(0,): 1, (0, 1): 2}, "
            f"got {validation.format_value(coef)}."
        )
    if len(pairs) > _MAX_TERMS:
        raise ValueError(f"coef may have at most {_MAX_TERMS:,} terms, got {len(pairs):,}.")
    coefficients: collections.OrderedDict[Term, validation.Scalar] = collections.OrderedDict()
    sorted_terms = set()
    for inputs, value in pairs:
        term = _check_term(inputs)
        if tuple(sorted(term)) in sorted_terms:
            raise ValueError(f"coef has the term {term} twice.")
        sorted_terms.add(tuple(sorted(term)))
        coefficients[term] = validation.check_real(f"coef[{term}]", value)
    return coefficients


def _check_term(inputs: Any) -> Term:
    """Validate one input index or a sequence of them, and return it as a term."""
    is_index = isinstance(inputs, numbers.Integral)
    indices = [inputs] if is_index else validation.check_list("A term", inputs)
    term = tuple(validation.check_integer("each input of a term", index, 0) for index in indices)
    if len(term) > _MAX_DEGREE:
        raise ValueError(f"A term may multiply at most {_MAX_DEGREE} inputs, got {len(term)}.")
    return term


def _stack_indices(index_lists: Sequence[Sequence[int]], fill_value: int) -> np.ndarray:
    """Return a matrix with one of `index_lists` in each column, padded with `fill_value`."""
    rows = list(itertools.zip_longest(*index_lists, fillvalue=fill_value))
    return np.array(rows or [(fill_value,) * len(index_lists)], np.int32)


def evaluate(terms: Sequence[Term], coef: Array, X: Array) -> Array:
    """Return the sum of `coef[i]` times the monomial `terms[i]`, at each row of X (n, p)."""
    x = jnp.pad(X.T, ((0, 1), (0, 0)), constant_values=1)  # Index p pads short terms with 1.
    factors = (x[indices] for indices in _stack_indices(terms, X.shape[1]))
    return matmul(coef, functools.reduce(lax.mul, factors))


def compute_support(terms: Sequence[Term], coef: Array, n_features: int) -> Array:
    """Return the (p,) mask of the inputs that occur in a term with a non-zero coefficient."""
    indices = _stack_indices(terms, n_features)
    mask = jnp.zeros(n_features + 1, bool)
    return mask.at[indices].max(jnp.broadcast_to(coef != 0, indices.shape))[:n_features]


@functools.lru_cache(maxsize=2**14)
def _count_pairings(factors: Term) -> dict[_Pairing, int]:
    """Return each distinct partition of the sorted `factors` into pairs, with its multiplicity.

    The mean of a product of centred normal variables is the sum, over these partitions, of the
    product of the pairs' covariances (Isserlis, 1918).
    """
    if not factors:
        return {(): 1}
    if len(factors) % 2:
        return {}
    multiplicities: collections.Counter[_Pairing] = collections.Counter()
    first, others = factors[0], factors[1:]
    for partner, partner_count in collections.Counter(others).items():
        index = others.index(partner)
        for pairing, multiplicity in _count_pairings(others[:index] + others[index + 1 :]).items():
            extended_pairing = tuple(sorted([(first, partner), *pairing]))
            multiplicities[extended_pairing] += partner_count * multiplicity
    return multiplicities


def _estimate_pairing_count(factors: Term) -> int:
    """Return an upper bound on the number of distinct partitions of `factors` into pairs."""
    if len(factors) % 2:
        return 0
    distinct_count, pair_count = len(set(factors)), len(factors) // 2
    double_factorial = math.prod(range(len(factors) - 1, 0, -2))
    multiset_count = math.comb(distinct_count * (distinct_count - 1) // 2 + pair_count, pair_count)
    return min(double_factorial, multiset_count)


def compute_variances(
    terms: Sequence[Term], params: Params, gaussian: Gaussian
) -> Variances | None:
    """Return the exact variances of a polynomial of Gaussian features, or None if too costly.

    Each is a covariance of f(X) and f(X'), for a copy X' that shares all of X, one feature, or all
    but one. Variables 0 to m - 1 are the inputs of X that f reads, and m to 2m - 1 are those of X'.
    """
    if len(terms) ** 2 > 2 * _MAX_PRODUCTS:
        return None
    used_inputs = sorted({index for term in terms for index in term})
    m, p, dtype = len(used_inputs), params.n_features, params.coef.dtype
    renumbered_terms = [tuple(sorted(map(used_inputs.index, term))) for term in terms]
    # The factors of term a at X times term b at X'.
    joint_factors = {
        (a, b): (*renumbered_terms[a], *(m + j for j in renumbered_terms[b]))
        for a, b in itertools.combinations_with_replacement(range(len(terms)), 2)
    }
    if not m or sum(map(_estimate_pairing_count, joint_factors.values())) > _MAX_PRODUCTS:
        return None
    products = [
        (a, b, multiplicity * (1 if a == b else 2), [i * 2 * m + j for i, j in pairing])
        for (a, b), factors in joint_factors.items()
        for pairing, multiplicity in _count_pairings(factors).items()
        if any(i < m <= j for i, j in pairing)  # The other pairings add up to E f(X) E f(X').
    ]
    a, b, multiplicities, flat_indices = zip(*products, strict=True)
    weights = params.coef[np.array(a)] * params.coef[np.array(b)] * np.array(multiplicities, dtype)
    columns = to_input_order(params, jnp.arange(p, dtype=jnp.int32))
    used_columns = columns[np.array(used_inputs)]
    sigma = gaussian.get_covariance(used_columns[:, None], used_columns[None], dtype)

    def compute_covariance(cross_covariance: Array) -> Array:
        """Return cov(f(X), f(X')), given the (m, m) covariances of X with X'."""
        entries = jnp.block([[sigma, cross_covariance], [cross_covariance, sigma]]).ravel()
        entries = jnp.pad(entries, (0, 1), constant_values=1)
        return matmul(weights, entries[_stack_indices(flat_indices, 4 * m * m)].prod(axis=0))

    def compute_first_order(column: Array) -> Array:
        covariances = gaussian.get_covariance(used_columns, column, dtype)
        outer_product = jnp.outer(covariances, covariances)
        return compute_covariance(outer_product / gaussian.get_covariance(column, column, dtype))

    def compute_explained_variance(redrawn_variances: Array) -> Array:
        return compute_covariance(sigma - jnp.diag(redrawn_variances))

    variance = compute_covariance(sigma)
    conditional_variances = 1 / gaussian.compute_precision_diagonal(p, dtype)[used_columns]
    explained = jax.vmap(compute_explained_variance)(jnp.diag(conditional_variances))
    total = jnp.zeros(p, dtype).at[np.array(used_inputs)].set(jnp.maximum(variance - explained, 0))
    first_order = lax.map(compute_first_order, columns)
    total = jnp.where(compute_support(terms, params.coef, p), total, 0)
    return Variances(variance, first_order, total)
