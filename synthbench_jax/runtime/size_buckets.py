"""Choose a size bucket: a padded row capacity, so that one program serves many row counts.

Padding costs time, so buckets are coarse for small requests and fine for large ones. A bucket
depends only on the call, never on earlier calls. `allow_padding` is False for code that must see
exactly `row_count` rows.
"""

from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils.batching import round_down_to_power_of_two

# For one dataset, this many elements of padding cost less than the call's overhead.
_FREE_PADDING_ELEMENTS = 2**17
# A batch of this many elements takes a hundredth of the time of a compilation.
_SMALL_BATCH_ELEMENTS = 2**23
# A dataset of this many takes as long as a compilation, so a larger one is not padded.
_MAX_PADDED_ELEMENTS = 2**27
_MIN_TILE_ROWS = 512


def select_tiled_bucket(row_count: int, column_count: int, allow_padding: bool) -> RowCount:
    """Return the size bucket for one dataset whose tiles of padding are skipped."""
    free_rows = round_down_to_power_of_two(_FREE_PADDING_ELEMENTS // column_count)
    if free_rows >= _MIN_TILE_ROWS:
        for capacity in (free_rows, 4 * free_rows, 16 * free_rows):
            if row_count <= capacity:
                return RowCount(capacity, 0, max(_MIN_TILE_ROWS, capacity // 16))
    return select_masked_bucket(row_count, column_count, allow_padding)


def select_masked_bucket(row_count: int, column_count: int, allow_padding: bool) -> RowCount:
    """Return the size bucket for one dataset whose padding is computed and masked.

    It is never larger than the bucket from `select_tiled_bucket`.
    """
    free_rows = round_down_to_power_of_two(_FREE_PADDING_ELEMENTS // column_count)
    if allow_padding and free_rows >= max(4, row_count):
        return RowCount(min(free_rows, _compute_coarse_capacity(row_count, 512)), 0)
    return _select_fine_bucket(row_count, column_count, allow_padding)


def select_batch_bucket(
    row_count: int, column_count: int, allow_padding: bool, replicate_count: int | None
) -> RowCount:
    """Return the size bucket for a batch of replicates.

    If `replicate_count` is None, the bucket depends only on the shape of one dataset.
    """
    if allow_padding and replicate_count and row_count * column_count <= _FREE_PADDING_ELEMENTS:
        capacity = _compute_coarse_capacity(row_count, 32)
        if replicate_count * capacity * column_count <= _SMALL_BATCH_ELEMENTS:
            return RowCount(capacity, 0)
    return _select_fine_bucket(row_count, column_count, allow_padding)


def select_search_bucket(row_count: int, column_count: int, allow_padding: bool) -> RowCount:
    """Return the size bucket for a search over sample sizes: a power of two, for small datasets."""
    if not allow_padding or row_count * column_count > _FREE_PADDING_ELEMENTS:
        return _select_fine_bucket(row_count, column_count, allow_padding)
    min_capacity = max(4, min(256, round_down_to_power_of_two(2**12 // column_count)))
    return RowCount(max(round_down_to_power_of_two(2 * row_count - 1), min_capacity), 0)


def _compute_coarse_capacity(row_count: int, min_capacity: int) -> int:
    """Return the smallest `min_capacity` × 4**k that is at least `row_count`."""
    capacity = min_capacity
    while capacity < row_count:
        capacity *= 4
    return capacity


def _select_fine_bucket(row_count: int, column_count: int, allow_padding: bool) -> RowCount:
    """Return a size bucket whose padding is at most 3 rows or an eighth of `row_count`."""
    if not allow_padding or row_count * column_count > _MAX_PADDED_ELEMENTS:
        return RowCount(row_count)
    step = max(4, round_down_to_power_of_two(row_count) // 8)
    return RowCount(row_count + -row_count % step, 0)
