"""Reject a study whose results cannot fit in memory, before most of it has run."""

from collections.abc import Mapping

from synthbench_jax.runtime import resource_limits
from synthbench_jax.studies.design.plan import Plan
from synthbench_jax.studies.results.result_block import ResultSeries, SeriesKey

_SUMMARY_BYTES_PER_REPLICATE = 16  # A summary holds one quantity and its deviations, in float64.


def check_result_memory(plan: Plan, series_by_key: Mapping[SeriesKey, ResultSeries]) -> None:
    """Raise `MemoryError` if the results of all the plan's replicates cannot fit on the host.

    The estimate is a lower bound from the replicates so far: a method is assumed to return at
    least as many bytes in a cell as in one with no more rows and no more features.
    """
    # For each method, the bytes of one replicate's results by (n_samples, n_features).
    observed_bytes: dict[str, dict[tuple[int, int], int]] = {name: {} for name in plan.methods}
    for key, series in series_by_key.items():
        if results := next((block.results for block in series.blocks if block.results), None):
            request = plan.requests[key[:2]]
            shape = request.n_samples, request.n_features
            byte_count = sum(values[0].nbytes for values in results.values())
            bytes_by_shape = observed_bytes[key.method]
            bytes_by_shape[shape] = min(byte_count, bytes_by_shape.get(shape, byte_count))
    series_bytes = [
        _estimate_replicate_bytes(bytes_by_shape, request.n_samples, request.n_features)
        for request in plan.requests.values()
        for bytes_by_shape in observed_bytes.values()
    ]
    # The largest series counts twice, because joining its result blocks copies them.
    bytes_per_replicate = sum(series_bytes) + max(series_bytes) + _SUMMARY_BYTES_PER_REPLICATE
    required_bytes = plan.replicate_count * bytes_per_replicate
    if required_bytes > (available_bytes := resource_limits.get_host_bytes()):
        raise MemoryError(
            f"The results of n_replicates={plan.replicate_count:,} require at least "
            f"{required_bytes / 1e9:,.1f} GB, but the memory limit of this process is "
            f"{available_bytes / 1e9:,.1f} GB. Reduce n_replicates, return fewer values, or pass "
            "target_mcse, which makes n_replicates an upper limit."
        )


def _estimate_replicate_bytes(
    bytes_by_shape: Mapping[tuple[int, int], int], row_count: int, column_count: int
) -> int:
    """Return the largest result size observed on data no larger than this shape, or else 1."""
    return max(
        (size for (n, p), size in bytes_by_shape.items() if n <= row_count and p <= column_count),
        default=1,
    )
