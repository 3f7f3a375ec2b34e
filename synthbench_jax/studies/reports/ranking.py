"""Rank a study's methods by the average of one measure over its cells."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from synthbench_jax import validation
from synthbench_jax.studies.reports.dataframes import build_level_column
from synthbench_jax.studies.reports.result_set import ResultSet, Where
from synthbench_jax.studies.reports.row_selection import DimensionNames
from synthbench_jax.studies.results.result_block import SeriesKey
from synthbench_jax.studies.results.summaries import MeasureSample, select_measure_sample

_HIGHER_IS_BETTER = {
    **dict.fromkeys(["r2", "auc", "accuracy"], True),
    **dict.fromkeys(["mse", "rmse", "mae", "error", "loss", "log_loss"], False),
    **dict.fromkeys(["excess_mse", "excess_error", "excess_log_loss"], False),
    **dict.fromkeys(["model_se", "interval_width", "failure_rate", "warning_rate"], False),
}
_UNRANKABLE_MEASURES = (
    *("bias", "coverage", "bias_eliminated_coverage"),  # These are best at a target value.
    *("median_bias", "median_absolute_error", "error_slope", "empirical_se", "relative_se_error"),
)
_COLUMNS = (
    *("method", "mean", "mcse", "mean_rank", "difference", "difference_mcse"),
    *("n_cells", "n_ok"),
)

type CellSamples = dict[tuple[str, int], dict[str, MeasureSample]]
"""The sample of a measure by cell, which is a condition and a sample size, and then by method."""


def build_ranking(
    results: ResultSet,
    measure: str,
    by: DimensionNames,
    where: Where,
    higher_is_better: bool | None,
    level: float,
) -> pd.DataFrame:
    """Return the DataFrame of `Study.rank_methods`, which documents the arguments."""
    if not isinstance(measure, str):
        raise TypeError(f"measure must be one name, got {validation.format_value(measure)}.")
    # The cells and methods come from the design, since those without a value have no summary row.
    keys = results.select_reported_keys(where)
    quantity_filter = {name: x for name, x in (where or {}).items() if name == "quantity"}
    summary = results.select_measure_rows(measure, quantity_filter, None, level)
    available = set(summary.get_row_values([*SeriesKey._fields, "quantity"]))
    is_higher_better = _select_direction(results, measure, higher_is_better)
    names = [by] if isinstance(by, str) else validation.check_list("by", by or [])
    allowed = [name for name in (*keys.dimensions, "quantity") if name not in _COLUMNS]
    names = [validation.check_choice("by", name, allowed) for name in names]
    dimensions = [name for name in dict.fromkeys(names) if name != "quantity"]
    quantities, methods = summary.list_levels("quantity"), keys.list_levels("method")

    groups: dict[tuple[Any, ...], CellSamples] = {
        (*levels, quantity): {}
        for levels in keys.list_combinations(dimensions)
        for quantity in quantities
    }
    series_keys = map(SeriesKey._make, keys.get_row_values(SeriesKey._fields))
    for levels, key in zip(keys.get_row_values(dimensions), series_keys, strict=True):
        block = results.blocks[key]
        for quantity in quantities:
            samples = groups[*levels, quantity].setdefault((key.condition, key.n_samples), {})
            if (*key, quantity) in available:
                samples[key.method] = select_measure_sample(block, measure, quantity, level)
    rows = [
        (*levels, *row)
        for levels, cells in groups.items()
        for row in _rank_group(cells, methods, is_higher_better)
    ]
    columns = map(build_level_column, zip(*rows, strict=True))
    frame = pd.DataFrame(dict(zip([*dimensions, "quantity", *_COLUMNS], columns, strict=True)))
    has_quantity_column = "quantity" in names or len(quantities) > 1
    return frame.drop(columns=[] if has_quantity_column else "quantity")


def _select_direction(results: ResultSet, measure: str, higher_is_better: bool | None) -> bool:
    """Return whether higher values of `measure` are better, or raise if it cannot be ranked."""
    is_result = all(measure in block.results for block in results.blocks.values() if block.results)
    if measure in _UNRANKABLE_MEASURES and not is_result:
        raise ValueError(
            f"rank_methods needs an average that is better when it is higher or when it is lower, "
            f"which {measure!r} is not. Rank by 'rmse', or use table({measure!r})."
        )
    if higher_is_better is None and measure not in _HIGHER_IS_BETTER:
        raise ValueError(
            f"Pass higher_is_better=True or False to rank by {measure!r}. The direction is known "
            f"only for {list(_HIGHER_IS_BETTER)}."
        )
    if higher_is_better not in (None, True, False):
        description = validation.format_value(higher_is_better)
        raise TypeError(f"higher_is_better must be True, False or None, got {description}.")
    return _HIGHER_IS_BETTER[measure] if higher_is_better is None else bool(higher_is_better)


def _rank_group(
    cells: CellSamples, methods: Sequence[str], higher_is_better: bool
) -> list[tuple[Any, ...]]:
    """Return a row of `_COLUMNS` for each method, best first. One that lacks a cell has NaN."""
    ranked = [name for name in methods if all(name in samples for samples in cells.values())]
    unranked = [name for name in methods if name not in ranked]
    for name in unranked:
        condition, n_samples = next(cell for cell, x in cells.items() if name not in x)
        warnings.warn(
            f"Method {name!r} is not ranked, because it has no value in condition {condition!r} "
            f"with n_samples={n_samples}. It failed there or does not return the measure. Select "
            "methods or conditions with where=, or separate them with by=.",
            stacklevel=4,
        )
    unranked_rows = [(name, *[np.nan] * 5, 0, 0) for name in unranked]
    if not ranked:
        return unranked_rows
    values, influence, usable_count = _average_cells(cells, ranked)
    losses = -values if higher_is_better else values
    mean_ranks = pd.DataFrame(losses).rank(axis=1).mean().to_numpy()
    order, means = np.argsort(losses.mean(axis=0), kind="stable"), values.mean(axis=0)
    with np.errstate(invalid="ignore"):  # A mean of interval widths may be infinite.
        columns = (
            means,
            np.linalg.norm(influence, axis=1),
            mean_ranks,
            means - means[order[0]],
            np.linalg.norm(influence - influence[order[0]], axis=1),
        )
    rows = [(ranked[i], *(float(x[i]) for x in columns), len(cells), usable_count) for i in order]
    return rows + unranked_rows


def _average_cells(
    cells: CellSamples, methods: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Compute a measure in C cells for M methods, on the replicates that are valid for all of them.

    Returns:
        The (C, M) values, the (M, R) influence of each replicate index on a method's mean over the
        cells, and the number of replicates used in all cells. Cells share the random numbers of an
        index, and different indices are independent. So the influence is summed over the cells,
        and its Euclidean norm is the Monte Carlo standard error.
    """
    max_count = max(len(samples[name].is_valid) for samples in cells.values() for name in methods)
    values, influence = np.zeros((len(cells), len(methods))), np.zeros((len(methods), max_count))
    usable_count = 0
    for cell_index, ((condition, n_samples), samples) in enumerate(cells.items()):
        valid_rows = (np.flatnonzero(samples[name].is_valid) for name in methods)
        rows = functools.reduce(np.intersect1d, valid_rows)
        if not len(rows):
            raise ValueError(
                f"No replicate of condition {condition!r} with n_samples={n_samples} is valid for "
                "every method. See study.failures, and select methods or conditions with where=."
            )
        usable_count += len(rows)
        divisor = len(cells) * np.sqrt(len(rows) * (len(rows) - 1) or np.nan)
        for method_index, name in enumerate(methods):
            value, _, contributions = samples[name].compute(rows)
            assert contributions is not None
            values[cell_index, method_index] = value[0]
            with np.errstate(invalid="ignore"):
                influence[method_index, rows] += (contributions[0] - contributions.mean()) / divisor
    return values, influence, usable_count
