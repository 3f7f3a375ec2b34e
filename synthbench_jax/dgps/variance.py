"""Estimate the variance of f on columns that are skewed or have rare values."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.row_count import RowCount
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.marginals import MAX_EDGE_PROPORTION
from synthbench_jax.features.stratified import MAX_SCORE, draw_stratified_normals
from synthbench_jax.outcomes import CalibrationSample

_MIN_NEGLIGIBLE_SCORE = 5  # Fewer than one row in a million has a larger normal score.
_BATCH_COUNT = 16
_MIN_CHECKED_SIZE = 2**17  # A smaller sample serves one dataset, whose own error is as large.
_MAX_RELATIVE_ERROR = 0.025
_AGREEMENT_TOLERANCE = 0.01
_SNR_TOLERANCE = 0.05


def estimate_variance(
    compute_scores: Callable[[Array], Array],
    features: FeatureLaw,
    key: Array,
    sample_size: RowCount,
    *,
    n_features: int,
    tile_size: int,
    dtype: str,
) -> Array:
    """Estimate var f by importance sampling. Under softmax it is the mean over the class scores.

    Args:
        compute_scores: Maps independent normals (n, ·) to f, (n,) or (n, K).
        features: The distribution of X.
        key: A PRNG key.
        sample_size: The number of rows.
        n_features: p.
        tile_size: The maximum number of rows to evaluate at once.
        dtype: The dtype of the draws.

    Returns:
        A scalar. It is NaN if the variance is infinite or the sample cannot estimate it.
    """

    def draw_tile(row_count: int, first_row: Array | int) -> CalibrationSample:
        sample = draw_stratified_normals(features, key, n_features, row_count, first_row, dtype)
        scores = compute_scores(sample.normals.T).reshape(row_count, -1).T
        # A user's code can overflow at a score that is too rare to occur in a dataset.
        is_usable = jnp.isfinite(scores).all(axis=0) | (sample.tail_scores < _MIN_NEGLIGIBLE_SCORE)
        scores, weights = (
            jnp.where(is_usable[None], scores, 0),
            jnp.where(is_usable, sample.weights, 0),
        )
        is_edge = (sample.tail_scores > MAX_SCORE - 1).astype(dtype)
        return CalibrationSample(jnp.concatenate([scores, is_edge[None]]), weights)

    weighted_sample = CalibrationSample.from_tiles(draw_tile, sample_size, tile_size)
    total_weight = weighted_sample.sum_over_tiles(
        lambda tile: tile.average(jnp.ones_like(tile.scores[-1]))
    )
    first_tile = (
        weighted_sample.scores if weighted_sample.tile_count is None else weighted_sample.scores[0]
    )
    origin = first_tile[:-1, 1:2]  # Subtracting a typical value makes a constant's variance 0.
    mean = (
        weighted_sample.sum_over_tiles(lambda tile: tile.average(tile.scores[:-1] - origin))
        / total_weight
    )

    def compute_terms(tile: CalibrationSample) -> Array:
        deviations = tile.scores[:-1] - origin - mean[:, None]
        return (tile.apply_weights(deviations) * deviations).mean(axis=0)

    total = weighted_sample.sum_over_tiles(lambda tile: compute_terms(tile).sum())
    edge_total = weighted_sample.sum_over_tiles(
        lambda tile: (compute_terms(tile) * tile.scores[-1]).sum()
    )
    is_reliable = edge_total <= MAX_EDGE_PROPORTION * total
    if sample_size.count is None and sample_size.capacity >= _MIN_CHECKED_SIZE:
        terms = compute_terms(weighted_sample)[
            : sample_size.capacity // _BATCH_COUNT * _BATCH_COUNT
        ]
        proportions = terms.reshape(_BATCH_COUNT, -1).sum(axis=1) / jnp.where(total > 0, total, 1)
        is_reliable &= proportions.std(ddof=1) * _BATCH_COUNT**0.5 <= _MAX_RELATIVE_ERROR
    return jnp.where(is_reliable, total / total_weight, jnp.nan)


def select_variance(
    sample: CalibrationSample, sample_size: RowCount, estimate: Array, *, is_light_tailed: bool
) -> Array:
    """Return the variance of a large random `sample` if `estimate` confirms it, else `estimate`.

    The two are then equally accurate, and a seed's noise level depends on the random sample alone.
    On light-tailed columns the sample is kept wherever it has the accuracy that `snr` promises.
    """
    if sample_size.capacity < _MIN_CHECKED_SIZE:
        return estimate
    variance = sample.compute_sample_variance()
    tolerance = _SNR_TOLERANCE if is_light_tailed else _AGREEMENT_TOLERANCE
    is_confirmed = jnp.abs(variance - estimate) <= tolerance * estimate
    return jnp.where(is_confirmed & (sample_size.n >= _MIN_CHECKED_SIZE), variance, estimate)
