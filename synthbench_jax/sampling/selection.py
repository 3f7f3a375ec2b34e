"""Order statistics without sorting, which costs XLA's CPU back end 40 ns or more per value.

One search finds, in each row, thresholds that have given numbers of elements below them. On data,
that gives quantile bins. On distinct random scores, it gives exact counts and shuffled labels.

Arrays have shape (c, n): one row for each of c dataset columns, and n samples along the last axis.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion, count_true_elements
from synthbench_jax.sampling import samplers

_THRESHOLDS_PER_PASS = 9
_SHORT_PASS_SIZE = 4
_MAX_PAIRWISE_LENGTH = 64
_MAX_SCORE = 2**31 - 1
_INTERPOLATED_STEPS = 20  # Bisection then ends the search, whatever the distribution.

type Interpolator = Callable[[Array, Array, Array], Array]
"""Maps `(low, high, fraction)` to the integer score at that fraction of the interval."""


def _count_below(scores: Array, candidates: Array) -> Array:
    """Count the (c, n) `scores` below each of the (k, c) `candidates`, with shape (k, c)."""
    k, c = candidates.shape
    group_size = min(max(k, 2), _THRESHOLDS_PER_PASS)
    groups = jnp.pad(candidates, ((0, -k % group_size), (0, 0))).reshape(-1, group_size, c)

    def count_group(group: Array) -> Array:
        return jnp.stack(count_true_elements([scores < candidate[:, None] for candidate in group]))

    counts = count_group(groups[0]) if len(groups) == 1 else lax.map(count_group, groups)
    return counts.reshape(-1, c)[:k]


def _find_thresholds(
    scores: Array,
    ranks: Array,
    low: Array,
    high: Array,
    valid_count: Array,
    interpolate: Interpolator,
    active_count: int | Array = 0,
) -> Array:
    """Return (k, c) thresholds such that `scores >= threshold` selects from each rank upwards.

    Equal scores fall on the same side of every threshold.

    Args:
        scores: (c, n) integers.
        ranks: (k, c) numbers of scores that should be below each threshold.
        low: The inclusive lower bound of each row's valid scores.
        high: The exclusive upper bound of each row's valid scores.
        valid_count: The number of scores in [low, high) in each row.
        interpolate: Proposes the next candidate within a bracket.
        active_count: If traced, the number of leading `ranks` that are above 0. When it is small,
            the other thresholds are not counted.
    """

    def count_leading_candidates(scores: Array, candidates: Array) -> Array:
        counts = _count_below(scores, candidates[:_SHORT_PASS_SIZE])
        return jnp.pad(counts, ((0, len(candidates) - _SHORT_PASS_SIZE), (0, 0)))

    def count_candidates(candidates: Array) -> Array:
        if isinstance(active_count, int):
            return _count_below(scores, candidates)
        is_short = active_count <= _SHORT_PASS_SIZE
        return lax.cond(is_short, count_leading_candidates, _count_below, scores, candidates)

    State = tuple[Array, Array, Array, Array, Array]

    def is_searching(state: State) -> Array:
        _, low, high, below_low, _ = state
        return (below_low < ranks) & (low < high - 1)

    def narrow_bracket(state: State) -> State:
        i, low, high, below_low, below_high = state
        rank_offset, bracket_count = ranks - below_low, below_high - below_low
        fraction = (rank_offset.astype(jnp.float32) + 0.5) / (bracket_count.astype(jnp.float32) + 1)
        midpoint = (low >> 1) + (high >> 1)
        candidate = jnp.where(i < _INTERPOLATED_STEPS, interpolate(low, high, fraction), midpoint)
        candidate = jnp.clip(candidate, low + 1, high - 1)
        below_count = count_candidates(candidate)
        raises_low = is_searching(state) & (below_count <= ranks)
        lowers_high = is_searching(state) & (below_count > ranks)
        return (
            i + 1,
            jnp.where(raises_low, candidate, low),
            jnp.where(lowers_high, candidate, high),
            jnp.where(raises_low, below_count, below_low),
            jnp.where(lowers_high, below_count, below_high),
        )

    low, high, valid_count = (jnp.broadcast_to(x, ranks.shape) for x in (low, high, valid_count))
    state = (jnp.int32(0), low, high, jnp.zeros_like(ranks), valid_count)
    state = mesh_control_flow.while_loop(lambda x: is_searching(x).any(), narrow_bracket, state)
    return state[1]


def count_thresholds_reached(values: Array, thresholds: Array) -> Array:
    """Count how many of the (k, ...) `thresholds` are at most each of the (..., n) `values`."""

    def add_comparison(total: Array, threshold: Array) -> Array:
        return total + (values >= threshold[..., None]).astype(jnp.int32)

    return mesh_control_flow.fold_items(
        add_comparison, jnp.zeros(values.shape, jnp.int32), thresholds, _THRESHOLDS_PER_PASS
    )


def _draw_distinct_scores(key: Array, c: int, row_count: RowCount) -> Array:
    """Draw (c, n) random scores in [0, 2**31) that are distinct within each row.

    The high bits are random. The low bits, which only break ties, are a keyed permutation of the
    element's index. Padding gets the maximum score.
    """
    index_bit_count = 32 - lax.clz(jnp.uint32(row_count.n - 1) | 1)
    mask = (1 << index_bit_count) - 1
    words = samplers.draw_bits(key, (c, row_count.capacity + 4), name="scores")
    salts, random_words = words[:, :4], words[:, 4:]
    index = lax.broadcasted_iota(jnp.uint32, random_words.shape, 1)
    for i in (0, 2):
        index = (index * (salts[:, i, None] | 1) + salts[:, i + 1, None]) & mask
        index ^= index >> ((index_bit_count + 1) >> 1)
    return row_count.mask_padding(
        ((random_words >> 1) & ~mask | index).astype(jnp.int32), _MAX_SCORE
    )


def draw_groups(key: Array, cumulative_sizes: Array, c: int, row_count: RowCount) -> Array:
    """Assign the elements of each row of a (c, n) matrix to groups 0..k, uniformly at random.

    `cumulative_sizes` has shape (k,): exactly `cumulative_sizes[j]` elements of each row are in
    groups 0..j. The rows are independent.
    """
    scores = call_without_fusion(
        lambda key, row_count: _draw_distinct_scores(key, c, row_count), key, row_count
    )
    if row_count.capacity <= _MAX_PAIRWISE_LENGTH:  # Ranking a short row is faster than a search.
        is_below = scores[:, :, None] < scores[:, None, :]
        return count_thresholds_reached(
            is_below.sum(axis=1, dtype=jnp.int32), cumulative_sizes[:, None]
        )
    n = row_count.n
    ranks = jnp.broadcast_to(cumulative_sizes[:, None], (len(cumulative_sizes), c))

    def interpolate(low: Array, high: Array, fraction: Array) -> Array:
        return low + ((high - low).astype(jnp.float32) * fraction).astype(jnp.int32)

    bounds = jnp.int32(0), jnp.int32(_MAX_SCORE), jnp.int32(n)
    thresholds = _find_thresholds(scores, jnp.where(ranks < n, ranks, 0), *bounds, interpolate)
    # A group that ends at n has no element after it, but its threshold of 0 counted every element.
    return count_thresholds_reached(scores, thresholds) - (cumulative_sizes >= n).sum(
        dtype=jnp.int32
    )


def draw_exact_mask(key: Array, count: Array, c: int, row_count: RowCount) -> Array:
    """Draw a (c, n) boolean mask with exactly `count` uniformly chosen True values in each row."""
    return draw_groups(key, count[None], c, row_count) == 0


def _flip_negatives(words: Array) -> Array:
    """Map the bits of floats to integers in the same order, and back."""
    return jnp.where(words < 0, jnp.iinfo(words.dtype).min - words, words)


def _to_ordered_integers(values: Array) -> Array:
    """Map floats to integers that have the same order, with NaN as the largest."""
    integer_type = jnp.int32 if values.dtype == jnp.float32 else jnp.int64
    ordered = _flip_negatives(lax.bitcast_convert_type(values, integer_type))
    return jnp.where(jnp.isnan(values), jnp.iinfo(integer_type).max, ordered)


def _from_ordered_integers(scores: Array, dtype: DTypeLike) -> Array:
    """Map the integers from `_to_ordered_integers` back to floats of `dtype`."""
    return lax.bitcast_convert_type(_flip_negatives(scores), dtype)


def compute_quantile_bins(
    values: Array, n_bins: int | Array, max_bins: int, new_values: Array | None = None
) -> Array:
    """Return the quantile bin, from 0 to `n_bins - 1`, of each element in the rows of `values`.

    The edges are those of `numpy.quantile`, ignoring NaN. An element on an edge goes to the upper
    bin, unless it is the row's minimum. So a constant row is all 0, and the two values of a binary
    row are never merged.

    Args:
        values: (c, n) floats.
        n_bins: The number of bins, which may be traced.
        max_bins: A static upper bound of `n_bins`.
        new_values: (c, m) floats to bin instead, with the edges of `values`.

    Returns:
        int32 bin indices, with the shape of `new_values` if it is given, and otherwise of `values`.
    """
    values = lax.stop_gradient(values)
    scores = call_without_fusion(_to_ordered_integers, values)
    integer_type, nan_score = scores.dtype.type, jnp.iinfo(scores.dtype).max

    def interpolate(low: Array, high: Array, fraction: Array) -> Array:
        a, b = _from_ordered_integers(low, values.dtype), _from_ordered_integers(high, values.dtype)
        return _to_ordered_integers(a + (b - a) * fraction.astype(values.dtype))

    low, high, valid_count = lax.reduce(
        [
            scores,
            jnp.where(scores == nan_score, -nan_score, scores),
            (scores != nan_score).astype(jnp.int32),
        ],
        [integer_type(nan_score), integer_type(-nan_score), jnp.int32(0)],
        lambda a, b: [lax.min(a[0], b[0]), lax.max(a[1], b[1]), a[2] + b[2]],
        (1,),
    )
    # ceil(j (n - 1) / n_bins), in steps that cannot overflow.
    j = jnp.arange(1, max_bins, dtype=jnp.int32)[:, None]
    quotient, remainder = jnp.divmod(jnp.maximum(valid_count[None] - 1, 0), n_bins)
    ranks = jnp.where(j < n_bins, j * quotient + (j * remainder + n_bins - 1) // n_bins, 0)
    thresholds = _find_thresholds(
        scores, ranks, low, high + 1, valid_count, interpolate, n_bins - 1
    )
    if new_values is not None:
        numerator = (-j * remainder % n_bins).astype(values.dtype)
        shortfall = numerator / jnp.asarray(n_bins, values.dtype)
        thresholds = _interpolate_edges(scores, thresholds, ranks, shortfall)
        scores = call_without_fusion(_to_ordered_integers, lax.stop_gradient(new_values))
    thresholds = jnp.where(j < n_bins, jnp.maximum(thresholds, low[None] + 1), nan_score)
    return count_thresholds_reached(scores, thresholds)


def _interpolate_edges(scores: Array, thresholds: Array, ranks: Array, shortfall: Array) -> Array:
    """Return the (k, c) linearly interpolated quantiles of `scores`, as ordered integers.

    Each quantile lies below the order statistic at its rank, by the fraction `shortfall` of the gap
    to the previous one. `thresholds` is the result of `_find_thresholds` for `ranks`.
    """
    limits = jnp.iinfo(scores.dtype)

    def find_neighbours(threshold: Array) -> tuple[Array, Array, Array]:
        is_below = scores < threshold[:, None]
        previous_score = jnp.where(is_below, scores, limits.min).max(axis=1)
        rank_score = jnp.where(is_below, limits.max, scores).min(axis=1)
        return previous_score, rank_score, is_below.sum(1, jnp.int32)

    previous_score, rank_score, count = lax.map(find_neighbours, thresholds)
    a = _from_ordered_integers(previous_score, shortfall.dtype)
    b = _from_ordered_integers(rank_score, shortfall.dtype)
    edge = jnp.clip(_to_ordered_integers(b - (b - a) * shortfall), previous_score + 1, rank_score)
    return jnp.where((count == ranks) & (shortfall > 0), edge, rank_score)
