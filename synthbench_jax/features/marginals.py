"""The marginal distribution of each column of non-Gaussian features.

A `Copula` provides its marginals, and `Resampled` its rows. Any other feature distribution is
sampled.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.dist import (
    Bernoulli,
    Binomial,
    Categorical,
    NegativeBinomial,
    Normal,
    Poisson,
    Uniform,
)
from synthbench_jax.dist.base import Distribution
from synthbench_jax.dist.chebyshev_quantiles import ChebyshevDistribution
from synthbench_jax.dist.two_tailed import TwoTailedDistribution
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.features.copula import Copula
from synthbench_jax.features.population import sample_population
from synthbench_jax.features.stratified import draw_stratified_normals
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import derive_fixed_key
from synthbench_jax.validation import NumericArray

QUANTILE_SCORES = np.linspace(-5.25, 5.25, 169)
"""The normal scores at which `compute_quantiles` evaluates each column."""
MAX_EDGE_PROPORTION = 0.04
"""The largest proportion of a variance that the outermost unit of normal scores may contribute.

Above this limit the variance is infinite, or depends on values that are too rare to evaluate.
"""
_NODE_COUNT = 1024  # A Categorical has at most this many levels.
_SORTED_ROW_COUNT = 256  # Sorting is slow, and a drawn function needs only approximate quantiles.
_EXTREME_ROW_COUNT = 256
_MAX_FINITE_SCORE = 5.25  # Beyond this, Φ rounds to 1 in float32, so a quantile can overflow.


class Quadrature(NamedTuple):
    """A quadrature rule for each column's marginal distribution. Each array is (p, node_count).

    Attributes:
        values: The nodes.
        weights: Their probabilities, which sum to 1 in each column.
        is_edge: Whether a node is in the outermost unit of normal scores that the rule covers.
    """

    values: Array
    weights: Array
    is_edge: Array

    def compute_mean(self, values: Array) -> Array:
        """Return the (p,) means of `values`, which hold a function of each node."""
        return (self.weights * values).sum(axis=1)

    def compute_variance(self, values: Array, *, allow_truncation: bool = False) -> Array:
        """Return the (p,) variances of `values`, which hold a function of each node.

        A variance that the rule truncates is NaN, unless `allow_truncation` is set.
        """
        deviations = values - self.compute_mean(values)[:, None]
        terms = self.weights * deviations * deviations  # In this order, a far node cannot overflow.
        variances, edge_terms = terms.sum(axis=1), jnp.where(self.is_edge, terms, 0).sum(axis=1)
        if allow_truncation:
            return variances
        return jnp.where(edge_terms > MAX_EDGE_PROPORTION * variances, jnp.nan, variances)


def list_marginals(features: FeatureLaw) -> list[Distribution] | None:
    """Return a `Copula`'s marginals, or None for any other feature distribution.

    A categorical variable with dummies becomes one `Bernoulli` whose `p` has a row for each dummy.
    """
    if not isinstance(features, Copula) or type(features).from_normals is not Copula.from_normals:
        return None
    return [
        create_unchecked(Bernoulli, p=_get_probabilities(marginal)[1:, None], logits=None)
        if isinstance(marginal, Categorical) and marginal.dummies
        else marginal
        for marginal in features.get_marginals()
    ]


def _get_probabilities(marginal: Categorical) -> NumericArray:
    """Return the (L,) probabilities of a categorical marginal, which keeps `shares` concrete."""
    return marginal.compute_probabilities() if marginal.shares is None else marginal.shares


def has_normal_marginals(features: FeatureLaw) -> bool:
    """Return whether every column is known to be normal."""
    return features.gaussian or _has_only_marginals(features, (Normal,))


def has_light_tails(features: FeatureLaw) -> bool:
    """Return whether every column is known to be normal or uniform."""
    return features.gaussian or _has_only_marginals(features, (Normal, Uniform))


def _has_only_marginals(features: FeatureLaw, types: tuple[type[Distribution], ...]) -> bool:
    """Return whether `features` is a `Copula` whose marginals all have one of these exact types."""
    marginals = list_marginals(features)
    return marginals is not None and all(type(marginal) in types for marginal in marginals)


def has_exact_quadrature(features: FeatureLaw) -> bool:
    """Return whether the columns are independent, and `build_quadrature` does not sample them."""
    return features.independent and list_marginals(features) is not None


def find_continuous_columns(features: FeatureLaw, n_features: int) -> np.ndarray:
    """Return the (p,) mask of the columns that are known to have a continuous distribution."""
    marginals = list_marginals(features)
    if marginals is None:
        return np.zeros(n_features, bool)
    is_continuous = [not marginal.discrete for marginal in marginals]
    column_counts = list(map(_count_columns, marginals))
    return np.broadcast_to(np.repeat(is_continuous, column_counts), n_features)


def _count_columns(marginal: Distribution) -> int:
    """Return the number of columns that an item of `list_marginals` describes."""
    return np.size(marginal.p) if isinstance(marginal, Bernoulli) and marginal.p is not None else 1


def find_varying_columns(features: FeatureLaw, n_features: int, dtype: str) -> Array:
    """Return the (p,) mask of the columns that are not constant."""
    is_varying = features.moments(n_features, dtype)[1] != 0
    if list_marginals(features) is not None or features.get_population(dtype) is not None:
        return is_varying
    rows = draw_extreme_rows(features, n_features, _EXTREME_ROW_COUNT, dtype)
    return is_varying | (rows != rows[:1]).any(axis=0)


def draw_extreme_rows(features: FeatureLaw, n_features: int, row_count: int, dtype: str) -> Array:
    """Draw (row_count, p) finite rows from inflated normal values, so rare values are frequent."""
    shape = features.n_normals(n_features), row_count
    Z = samplers.normal(derive_fixed_key("extremes"), shape, dtype)
    Z = jnp.clip(3 * Z, -_MAX_FINITE_SCORE, _MAX_FINITE_SCORE)
    rows = jnp.asarray(sample_population(features, Z.T), dtype)
    is_finite = jnp.isfinite(rows)
    return jnp.where(is_finite, rows, jnp.take_along_axis(rows, is_finite.argmax(0)[None], axis=0))


def compute_standard_deviations(features: FeatureLaw, n_features: int, dtype: str) -> Array:
    """Return each column's standard deviation, (p,), allowing for rare values."""
    if type(features).moments is not FeatureLaw.moments:
        return features.moments(n_features, dtype)[1]
    rule = build_quadrature(features, n_features, dtype)
    return jnp.sqrt(rule.compute_variance(rule.values, allow_truncation=True))


def compute_exact_moments(
    features: FeatureLaw, n_features: int, dtype: str
) -> tuple[Array, Array] | None:
    """Return each column's mean and variance, (p,), or None if they have no closed form."""
    if (marginals := list_marginals(features)) is None:
        return None
    try:
        moments = [(marginal.mean, marginal.variance) for marginal in marginals]
    except NotImplementedError:
        return None
    means, variances = (
        jnp.concatenate([jnp.asarray(value, dtype).ravel() for value in values])
        for values in zip(*moments, strict=True)
    )
    return jnp.broadcast_to(means, n_features), jnp.broadcast_to(variances, n_features)


def compute_quantiles(features: FeatureLaw, n_features: int, dtype: str) -> Array:
    """Return each column's approximate quantiles at `QUANTILE_SCORES`, as a row of an array.

    Every entry is a value that the column takes. The first and the last are its extremes.
    """
    scores = jnp.asarray(QUANTILE_SCORES[None], dtype)
    if (marginals := list_marginals(features)) is not None:
        quantiles = [_evaluate_marginal(marginal, scores) for marginal in marginals]
        return jnp.broadcast_to(jnp.concatenate(quantiles), (n_features, scores.size))

    if (table := features.get_population(dtype)) is not None:
        row_count = min(len(table), _SORTED_ROW_COUNT)
        rows = table[np.random.default_rng(0).choice(len(table), row_count, replace=False)]
        extremes = table
    else:
        shape = features.n_normals(n_features), _SORTED_ROW_COUNT
        Z = samplers.normal(derive_fixed_key("quantiles"), shape, dtype)
        rows = jnp.asarray(sample_population(features, Z.T), dtype)
        extreme_rows = draw_extreme_rows(features, n_features, _EXTREME_ROW_COUNT, dtype)
        extremes = jnp.concatenate([rows, extreme_rows])
    probabilities = np.cumsum(_compute_normal_weights(QUANTILE_SCORES))[:-2]
    ranks = np.minimum(probabilities * len(rows), len(rows) - 1).astype(np.int32)
    inner_quantiles = jnp.sort(rows.T, axis=1)[:, ranks]
    return jnp.column_stack([extremes.min(axis=0), inner_quantiles, extremes.max(axis=0)])


def build_quadrature(features: FeatureLaw, n_features: int, dtype: str) -> Quadrature:
    """Return a quadrature rule for the marginal distribution of each column."""
    if (marginals := list_marginals(features)) is not None:
        rules = [_build_marginal_quadrature(marginal, dtype) for marginal in marginals]
        shape = n_features, _NODE_COUNT
        arrays = zip(*rules, strict=True)
        return Quadrature(*(jnp.broadcast_to(jnp.concatenate(blocks), shape) for blocks in arrays))
    rows, weights = draw_weighted_rows(features, n_features, dtype)
    weights = jnp.broadcast_to(weights[None], rows.T.shape)
    return Quadrature(rows.T, weights, jnp.zeros(weights.shape, bool))


def draw_weighted_rows(features: FeatureLaw, n_features: int, dtype: str) -> tuple[Array, Array]:
    """Return deterministic rows (n, p) that include rare values, and (n,) weights that sum to 1."""
    if (table := features.get_population(dtype)) is not None:
        return table, jnp.full(len(table), 1 / len(table), dtype)
    row_count = max(2**12, min(2**16, 2**20 // n_features))
    sample = draw_stratified_normals(
        features, derive_fixed_key("marginals"), n_features, row_count, 0, dtype
    )
    rows = jnp.asarray(sample_population(features, sample.normals.T), dtype)
    is_finite = jnp.isfinite(rows).all(axis=1)
    weights = jnp.where(is_finite, sample.weights, 0)
    finite_rows = jnp.where(is_finite[:, None], rows, rows[is_finite.argmax()][None])
    return finite_rows, weights / weights.sum()


def _evaluate_marginal(marginal: Distribution, scores: Array) -> Array:
    """Return the values of a marginal's columns, one row each, at normal scores (1, m)."""
    scores = jnp.broadcast_to(scores, (_count_columns(marginal), scores.size))
    return jnp.asarray(marginal.from_normal(scores), scores.dtype)


def _compute_normal_weights(scores: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1 and are proportional to the normal density at `scores`."""
    densities = np.exp(-(scores**2) / 2)
    return densities / densities.sum()


def _build_marginal_quadrature(marginal: Distribution, dtype: str) -> Quadrature:
    """Return one marginal's rule: its levels if it is categorical, else a grid of normal scores."""
    if isinstance(marginal, Bernoulli | Categorical):
        if isinstance(marginal, Bernoulli):
            tails = marginal.cdf_and_sf(jnp.zeros((), dtype))
            weights = jnp.concatenate([tail.reshape(-1, 1) for tail in tails], axis=1)
        else:
            weights = marginal.compute_probabilities(dtype)[None]
        level_count = weights.shape[1]
        weights = jnp.pad(weights, ((0, 0), (0, _NODE_COUNT - level_count)))
        codes = jnp.minimum(jnp.arange(_NODE_COUNT, dtype=dtype), level_count - 1)[None]
        values = jnp.broadcast_to(codes, weights.shape)
        return Quadrature(values, weights, jnp.zeros(weights.shape, bool))

    max_score = _get_max_score(marginal)
    scores = np.linspace(-max_score, max_score, _NODE_COUNT)[None]
    values = _evaluate_marginal(marginal, jnp.asarray(scores, dtype))
    weights = jnp.asarray(_compute_normal_weights(scores), dtype)
    if isinstance(marginal, Poisson):
        sf = marginal.cdf_and_sf(values)[1]
        weights = jnp.maximum(-jnp.diff(sf, prepend=jnp.ones((1, 1), dtype)), 0)
    elif isinstance(marginal, Binomial | NegativeBinomial):
        weights = _compute_count_weights(marginal, values)
    # Counts have no tail below 0, and the first node holds the whole probability of 0.
    is_count = isinstance(marginal, Poisson | Binomial | NegativeBinomial)
    is_edge = (scores if is_count else np.abs(scores)) > max_score - 1
    return Quadrature(values, weights, jnp.asarray(is_edge))


def _compute_count_weights(marginal: Distribution, counts: Array) -> Array:
    """Return the probability of the values nearest to each of the sorted (1, m) `counts`."""
    lower, upper = counts[:, :-1], counts[:, 1:]
    # A count midway between two nodes goes to the lower and the upper in turn, to avoid a bias.
    shifts = jnp.asarray(np.arange(lower.size)[None] % 2 / 2, counts.dtype)
    cdf, sf = marginal.cdf_and_sf(jnp.maximum((lower + upper) / 2 - shifts, lower))
    cdf = jnp.pad(cdf, ((0, 0), (1, 1)), constant_values=(0, 1))
    sf = jnp.pad(sf, ((0, 0), (1, 1)), constant_values=(1, 0))
    return jnp.maximum(jnp.where(cdf[:, 1:] < 0.5, jnp.diff(cdf), -jnp.diff(sf)), 0)


def _get_max_score(marginal: Distribution) -> float:
    """Return the largest normal score at which `marginal.from_normal` is accurate in float32."""
    if not isinstance(marginal, TwoTailedDistribution):
        return _MAX_FINITE_SCORE
    return 7.0 if isinstance(marginal, ChebyshevDistribution) or marginal.discrete else 12.0
