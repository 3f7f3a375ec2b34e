"""Decide when a cell has enough replicates to meet `target_mcse`.

The decision depends only on the results, never on timing, so a study is reproducible.
"""

import math
from collections.abc import Collection, Iterable, Mapping

from synthbench_jax import validation
from synthbench_jax.studies.results import summaries
from synthbench_jax.studies.results.measures import PERFORMANCE_MEASURES, RATE_MEASURES
from synthbench_jax.studies.results.result_block import ResultBlock
from synthbench_jax.studies.results.summaries import SummaryRow

INITIAL_REPLICATE_COUNT = 200
MIN_USABLE_REPLICATES = 100  # An MCSE that is estimated from fewer may be spuriously small.
_MAX_MCSE_RATIO = 2**0.5  # One step thus at most doubles the count, before rounding.


def validate_target_mcse(target_mcse: Mapping[str, float] | None) -> dict[str, float]:
    """Return `target_mcse` as a dict of positive floats by measure, which is empty for None."""
    if target_mcse is not None and not isinstance(target_mcse, Mapping):
        raise TypeError(
            "target_mcse must be a dict, such as {'coverage': 0.002}, "
            f"got {validation.format_value(target_mcse)}."
        )
    return {
        name: float(validation.check_real(f"target_mcse[{name!r}]", value, 0, strict=True))
        for name, value in (target_mcse or {}).items()
    }


def check_measure_names(
    parameter: str, measure_names: Collection[str], result_blocks: Iterable[ResultBlock]
) -> None:
    """Raise `ValueError` unless each measure can be computed from at least one result block.

    `parameter` is the name of the argument that listed the measures, for the message.
    """
    available_names: set[str] = set()
    for result_block in result_blocks:
        available_names |= summaries.find_supported_measures(result_block)
        if available_names.issuperset(measure_names):
            return
    unknown_name = next(name for name in measure_names if name not in available_names)
    raise ValueError(
        f"{parameter} names {validation.format_value(unknown_name)}, "
        "which no method's results give. "
        + validation.format_suggestion(unknown_name, sorted(available_names))
    )


def compute_adjusted_mcse(row: SummaryRow, replicate_count: int) -> float:
    """Return the MCSE of a summary row, adjusted if the measure is a proportion.

    The binomial formula gives 0 until both outcomes have been observed. So a proportion's variance
    is computed with two more successes and two more failures, if that makes it larger.
    """
    trial_count = replicate_count if row.measure == "failure_rate" else row.n_ok
    binomial_variance = row.value * (1 - row.value) / trial_count
    # The mean of a user's own result is a proportion if it has the binomial variance.
    is_proportion = row.measure in RATE_MEASURES or (
        row.measure not in PERFORMANCE_MEASURES and math.isclose(row.mcse**2, binomial_variance)
    )
    if not is_proportion:
        return row.mcse
    adjusted_rate = (row.value * trial_count + 2) / (trial_count + 4)
    added_variance = adjusted_rate * (1 - adjusted_rate) / trial_count - binomial_variance
    return math.sqrt(row.mcse**2 + max(added_variance, 0))


def choose_replicate_count(
    target_mcse: Mapping[str, float], result_blocks: Iterable[ResultBlock], replicate_count: int
) -> int:
    """Return `replicate_count` if a cell's results meet `target_mcse`, or else the next total.

    `result_blocks` holds each method's results on the first `replicate_count` replicates.
    """
    mcse_ratio = 0.0  # The largest ratio of an MCSE to its target.
    for result_block in result_blocks:
        for row in summaries.summarize_block(result_block, 0.95, target_mcse):
            if row.n_ok < MIN_USABLE_REPLICATES and row.measure != "failure_rate":
                mcse_ratio = math.inf
            elif not math.isnan(mcse := compute_adjusted_mcse(row, replicate_count)):
                mcse_ratio = max(mcse_ratio, mcse / target_mcse[row.measure])
    if mcse_ratio <= 1:
        return replicate_count
    # Rounding up to about two significant digits makes the count insensitive to rounding errors.
    step = max(50, 10 ** (len(str(replicate_count)) - 2))
    return math.ceil(replicate_count * min(mcse_ratio, _MAX_MCSE_RATIO) ** 2 / step) * step
