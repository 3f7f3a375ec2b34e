"""Importance sampling of the tails of a feature distribution.

A random sample misses rare categories and the rows that dominate a skewed column's variance. Every
feature distribution is a function of normal scores, so in those rows some score is large.
"""

import math
import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.features.population import is_design
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.sampling import samplers

MAX_SCORE = 6.5
"""The largest absolute normal score that is sampled. Its tail probability is 4e-11."""
_TAIL_PERIOD = 4  # One row in this many is sampled from the tails.
_TAIL_PROBABILITY = 0.2  # The sum, over the scores, of the probability of exceeding the cutoff.
# The fractional parts of the golden ratio and of √2, as multipliers of a Kronecker sequence.
_ROW_MULTIPLIER, _SCORE_MULTIPLIER = np.uint32(0x9E3779B9), np.uint32(0x6A09E667)


class StratifiedNormals(NamedTuple):
    """Inputs of `FeatureLaw.from_normals`, with importance weights.

    Attributes:
        normals: The normal values, (dimension_count, n).
        weights: The (n,) likelihood ratios, whose expectation is 1.
        tail_scores: The (n,) magnitude of the score that was set in each row, or 0 if none was.
    """

    normals: Array
    weights: Array
    tail_scores: Array


def stratify_tails(features: FeatureLaw, key: Array, Z: Array, indices: Array) -> StratifiedNormals:
    """Move a quarter of the rows into the tails of the normal scores of `features`.

    The other rows represent the event that no score exceeds a cutoff. Each moved row has one score
    set beyond the cutoff, and scores that exceed it together divide the row's probability in
    inverse proportion to their densities.

    Args:
        features: The feature distribution.
        key: The random key that offsets the strata.
        Z: Independent N(0, 1) values, (dimension_count, n).
        indices: The (n,) indices of these rows in the full sample. Any range of consecutive
            indices covers each score's tails evenly.

    Returns:
        The changed normal values and their weights. A design's values are left unchanged.
    """
    dimension_count, dtype = len(Z), Z.dtype
    if is_design(features, dimension_count, dtype):  # Its rows read the normals of other rows.
        return StratifiedNormals(Z, jnp.ones_like(Z[0]), jnp.zeros_like(Z[0]))
    cutoff = -statistics.NormalDist().inv_cdf(_TAIL_PROBABILITY / 2 / dimension_count)
    rotation, shift = samplers.draw_bits(key, (2,), name="strata")
    tail_index, phase = jnp.divmod(indices.astype(jnp.uint32), np.uint32(_TAIL_PERIOD))
    cycle, dimension = jnp.divmod(tail_index + (rotation >> 8), np.uint32(dimension_count))
    sequence_bits = cycle * _ROW_MULTIPLIER + dimension * _SCORE_MULTIPLIER + shift
    position = ((sequence_bits >> 9).astype(dtype) + 0.5) * 2.0**-22 - 1  # Uniform on (-1, 1).

    # The square concentrates rows near the cutoff, where most of the tail's probability is.
    magnitude = cutoff + (MAX_SCORE - cutoff) * position**2
    density = jnp.exp(-(magnitude**2) / 2) / math.sqrt(2 * math.pi)
    likelihood_ratio = density * 4 * (MAX_SCORE - cutoff) * jnp.abs(position)

    # A hash chooses the row within each period.
    hashed = tail_index * _ROW_MULTIPLIER
    is_tail = phase == ((hashed ^ hashed >> 15) * _SCORE_MULTIPLIER >> 16) % _TAIL_PERIOD
    dimensions = jnp.arange(dimension_count, dtype=jnp.uint32)[:, None]
    is_set = is_tail[None] & (dimensions == dimension[None])
    scores, transpose = jax.vjp(
        features.compute_normal_scores, mesh_control_flow.match_varying_axes(Z, features, key)
    )
    target = (jnp.sign(position) * magnitude)[None]
    Z = Z + transpose(jnp.where(is_set, target - scores, 0))[0]

    scores = features.compute_normal_scores(Z)
    exceeds_cutoff = (jnp.abs(scores) > cutoff) & ~is_set
    overlap = jnp.where(exceeds_cutoff, jnp.exp((scores**2 - target**2) / 2), 0).sum(axis=0)
    tail_weights = _TAIL_PERIOD * dimension_count * likelihood_ratio / (1 + overlap)
    body_weights = (overlap == 0).astype(dtype) * (_TAIL_PERIOD / (_TAIL_PERIOD - 1))
    weights = jnp.where(is_tail, tail_weights, body_weights)
    return StratifiedNormals(Z, weights, jnp.where(is_tail, magnitude, 0))


def draw_stratified_normals(
    features: FeatureLaw,
    key: Array,
    n_features: int,
    row_count: int,
    first_index: Array | int,
    dtype: str,
) -> StratifiedNormals:
    """Draw `row_count` rows of a tail-stratified sample, from `first_index`, a multiple of 4."""
    Z = samplers.normal(key, (features.n_normals(n_features), row_count), dtype, first=first_index)
    return stratify_tails(features, key, Z, first_index + jnp.arange(row_count, dtype=jnp.int32))
