"""Relate the splits of a `TreeDGP` function to the distribution of its features.

This module finds which splits can affect a row, and moves random splits to where the data is.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.data.params import Params, to_input_order
from synthbench_jax.dgps.function_inputs import build_input_quadrature, standardize_inputs
from synthbench_jax.features import FeatureLaw, marginals
from synthbench_jax.sampling import samplers

_MIN_GAP = 1e-5  # In standard deviations. Rounding cannot move a threshold across a larger gap.


class Paths(NamedTuple):
    """The splits on the path from the root to each leaf, as arrays of shape (depth, leaf count).

    Attributes:
        features: The index of the feature that the split tests.
        probabilities: The probability that a row at the split takes the branch towards the leaf.
        is_effective: Whether rows can reach the split, and then take either branch.
    """

    features: Array
    probabilities: Array
    is_effective: Array


def analyze_paths(params: Params, depth: int, threshold_cdfs: Array) -> Paths:
    """Return the paths of a tree on independent features.

    `threshold_cdfs` holds P(feature <= threshold) for each split, ignoring its ancestors.
    """
    level = np.arange(depth)[:, None]
    nodes, is_right = _list_path_nodes(depth)
    features, cdfs = params.split_features[nodes], threshold_cdfs[nodes]

    # Ancestors that test the same feature confine its cdf to the interval from low to high.
    is_ancestor = (level < level.T)[:, :, None]
    is_constraint = is_ancestor & (features[:, None] == features[None])
    low = jnp.where(is_constraint & is_right[:, None], cdfs[:, None], 0).max(axis=0)
    high = jnp.where(is_constraint & ~is_right[:, None], cdfs[:, None], 1).min(axis=0)
    clipped_cdfs = jnp.clip(cdfs, low, high)
    interval_length = jnp.where(high > low, high - low, jnp.inf)
    probabilities = jnp.where(is_right, high - clipped_cdfs, clipped_cdfs - low) / interval_length
    is_unreachable = (is_ancestor & (probabilities == 0)[:, None]).any(axis=0)
    return Paths(features, probabilities, (low < cdfs) & (cdfs < high) & ~is_unreachable)


def analyze_paths_on_features(
    params: Params, depth: int, distribution: FeatureLaw, dtype: str
) -> Paths:
    """Return the paths of a tree on possibly discrete or dependent features.

    The `probabilities` come from ranks, so they show only whether a branch is possible.
    """
    ranks = _rank_thresholds(params, distribution, dtype)
    paths = analyze_paths(params, depth, ranks)
    if (table := distribution.get_population(dtype)) is not None:
        is_reachable = _find_nodes_reached_by_table(params, depth, table)
    else:
        is_reachable = _find_nodes_allowed_by_dummies(params, depth, distribution, ranks)
    return paths._replace(is_effective=paths.is_effective & is_reachable)


def _list_path_nodes(depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Return for each (level, leaf) the node on the leaf's path, and whether it goes right."""
    level, leaf = np.arange(depth)[:, None], np.arange(2**depth)[None]
    nodes = 2**level - 1 + (leaf >> (depth - level))
    return nodes, (leaf >> (depth - level - 1)) % 2 == 1


def _rank_thresholds(params: Params, distribution: FeatureLaw, dtype: str) -> Array:
    """Return a rank from 0 to 1 for each threshold, which substitutes for its cdf value.

    Two thresholds on one feature have equal ranks if the feature has no value between them.
    """
    p, features, thresholds = params.n_features, params.split_features, params.thresholds
    rule = build_input_quadrature(distribution, params, dtype, p)
    is_possible = rule.weights[features] > 0
    is_left = rule.values[features] <= thresholds[:, None]
    left_counts = (is_possible & is_left).sum(axis=1, dtype=jnp.int32)
    value_counts = is_possible.sum(axis=1, dtype=jnp.int32)
    ranks = left_counts.astype(dtype) / value_counts.astype(dtype)
    # A continuous feature has values between any two thresholds, even without a node there.
    is_continuous = jnp.asarray(marginals.find_continuous_columns(distribution, p))
    is_interior = to_input_order(params, is_continuous)[features]
    is_interior = is_interior & (left_counts > 0) & (left_counts < value_counts)
    smaller_counts = (thresholds[None] < thresholds[:, None]).sum(axis=1, dtype=dtype)
    ranks = jnp.where(is_interior, (smaller_counts + 1) / (len(thresholds) + 1), ranks)
    return jnp.where(left_counts == value_counts, 1, ranks)


def _find_nodes_reached_by_table(params: Params, depth: int, table: Array) -> Array:
    """Return for each (level, leaf) whether a row of `table` (n, p) reaches that path's node."""
    split_columns = standardize_inputs(params, table.T)[params.split_features]
    is_left = split_columns <= params.thresholds[:, None]
    row_masks = [jnp.ones(len(table), bool)]
    for parent in range(len(is_left) // 2):
        row_masks += [row_masks[parent] & is_left[parent], row_masks[parent] & ~is_left[parent]]
    nodes, _ = _list_path_nodes(depth)
    return jnp.stack(row_masks).any(axis=1)[nodes]


def _find_nodes_allowed_by_dummies(
    params: Params, depth: int, distribution: FeatureLaw, threshold_ranks: Array
) -> Array:
    """Return for each (level, leaf) whether the dummy coding lets a row reach that path's node.

    It does not if the node's ancestors require two dummies of one variable both to be 1.
    """
    nodes, is_right = _list_path_nodes(depth)
    variable_ids = np.arange(params.n_features, dtype=np.int32)
    for dummies in distribution.dummies:
        variable_ids[dummies] = dummies.start
    features = params.split_features[nodes]
    variables = to_input_order(params, jnp.asarray(variable_ids))[features]
    requires_one = is_right & (threshold_ranks[nodes] > 0)
    conflicts = (variables[:, None] == variables[None]) & (features[:, None] != features[None])
    conflicts &= requires_one[:, None] & requires_one[None]
    level = np.arange(depth)
    are_ancestors = np.maximum.outer(level, level)[None] < level[:, None, None]
    return ~(conflicts[None] & are_ancestors[..., None]).any(axis=(1, 2))


def adapt_splits(key: Array, params: Params, distribution: FeatureLaw, dtype: str) -> Params:
    """Move each threshold t to its column's quantile at Φ(t), avoiding constant columns."""
    quantiles = marginals.compute_quantiles(distribution, params.n_features, dtype)
    quantiles = standardize_inputs(params, quantiles)
    is_varying = quantiles[:, -1] - quantiles[:, 0] > _MIN_GAP
    features = _redraw_constant_features(key, params.split_features, is_varying)
    thresholds = _interpolate_thresholds(params.thresholds, quantiles[features])
    return params.replace(split_features=features, thresholds=thresholds)


def _redraw_constant_features(key: Array, features: Array, is_varying: Array) -> Array:
    """Replace each index of a constant column by that of a uniformly chosen varying column."""
    varying_counts = jnp.cumsum(is_varying, dtype=jnp.uint32)
    ranks = lax.mulhi(samplers.draw_bits(key, features.shape), varying_counts[-1])
    redrawn = (varying_counts[None] <= ranks[:, None]).sum(axis=1, dtype=jnp.int32)
    return jnp.where(is_varying[features] | (varying_counts[-1] == 0), features, redrawn)


def _interpolate_thresholds(normal_scores: Array, quantiles: Array) -> Array:
    """Return a threshold for each normal score, strictly between two of its row of `quantiles`."""
    start, step = float(marginals.QUANTILE_SCORES[0]), float(np.diff(marginals.QUANTILE_SCORES)[0])
    indices, fractions = jnp.divmod((normal_scores - start) / step, 1)
    lower = jnp.take_along_axis(quantiles, indices.astype(jnp.int32)[:, None], axis=1)
    # A split at the maximum would send every row left, so it moves below that value.
    is_below_maximum = quantiles < quantiles[:, -1:] - _MIN_GAP
    max_lower = jnp.where(is_below_maximum, quantiles, quantiles[:, :1]).max(axis=1, keepdims=True)
    lower = jnp.minimum(lower, max_lower)
    upper = jnp.where(quantiles > lower + _MIN_GAP, quantiles, quantiles[:, -1:]).min(axis=1)
    return lower[:, 0] + (0.05 + 0.9 * fractions) * (upper - lower[:, 0])
