"""The sample sizes that a search may simulate."""

import bisect
import math

from synthbench_jax import validation

_DEFAULT_BOUNDS = (20, 2000)
_DEFAULT_CLUSTER_BOUNDS = (6, 500)  # With fewer clusters, many methods have no degrees of freedom.
_MIN_DEFAULT_BOUND_RATIO = 10


def select_search_sizes(
    dgp_sizes: range, multiple_of: int | None, bounds: tuple[int, int] | None
) -> range:
    """Return the sizes in `dgp_sizes` that are multiples of `multiple_of` and within `bounds`.

    Raises:
        ValueError: If there are fewer than two.
    """
    divisor = 1 if multiple_of is None else validation.check_integer("multiple_of", multiple_of)
    valid_sizes = _select_multiples(dgp_sizes, divisor)
    if bounds is None:
        sizes = _select_default_sizes(
            valid_sizes, dgp_sizes.step if dgp_sizes.step > 1 else divisor
        )
    else:
        limits = [
            validation.check_integer("bounds", n) for n in validation.check_list("bounds", bounds)
        ]
        if len(limits) != 2 or limits[0] >= limits[1]:
            raise ValueError(
                f"bounds must be two increasing sizes, such as (20, 2000), got {bounds}."
            )
        sizes = _select_between(valid_sizes, *limits)
    if len(sizes) < 2:
        raise ValueError(
            f"The search needs at least two valid sample sizes, but bounds={bounds} and "
            f"multiple_of={multiple_of} allow {list(sizes) or 'none'}. The DGP accepts the sizes "
            f"in {dgp_sizes}. Widen the bounds, or change multiple_of."
        )
    return sizes


def _select_multiples(sizes: range, divisor: int) -> range:
    """Return the elements of `sizes` that are multiples of `divisor`."""
    common_factor = math.gcd(sizes.step, divisor)
    if sizes.start % common_factor:
        return range(0)
    # This solves start + index × step = 0 (mod divisor).
    period = divisor // common_factor
    index = -(sizes.start // common_factor) * pow(sizes.step // common_factor, -1, period) % period
    return sizes[index::period]


def _select_between(sizes: range, low: int, high: int) -> range:
    """Return the elements of `sizes` in [low, high]."""
    return sizes[bisect.bisect_left(sizes, low) : bisect.bisect_right(sizes, high)]


def _select_default_sizes(sizes: range, cluster_size: int) -> range:
    """Return the elements of `sizes` within the default bounds, or all if too few are."""
    low, high = (
        max(row_count, cluster_count * cluster_size)
        for row_count, cluster_count in zip(_DEFAULT_BOUNDS, _DEFAULT_CLUSTER_BOUNDS, strict=True)
    )
    high = max(high, _MIN_DEFAULT_BOUND_RATIO * sizes.start)
    selected_sizes = _select_between(sizes, low, high)
    return selected_sizes if len(selected_sizes) > 1 else sizes
