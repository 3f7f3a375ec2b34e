"""The formulas of the performance measures (Morris, White and Crowther, 2019).

A `Rule` pairs a formula with the names of its inputs, and is evaluated on the replicates in which
those inputs are valid. Formulas take arrays of shape (q, R): a row for each quantity, and a column
for each replicate. No Monte Carlo standard error (MCSE) assumes that the estimates are normal.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from synthbench_jax.studies.results.measure_inputs import NamedArrays
from synthbench_jax.studies.results.monte_carlo import (
    Statistic,
    compute_log_variance_mcse,
    compute_row_means,
    estimate_mean,
    estimate_median,
    estimate_rate,
    estimate_square_root,
    standardize_rows,
)

PERFORMANCE_MEASURES = (
    "bias",
    "median_bias",
    "error_slope",
    "empirical_se",
    "mse",
    "rmse",
    "median_absolute_error",
    "model_se",
    "relative_se_error",
    "coverage",
    "bias_eliminated_coverage",
    "interval_width",
    "rejection_rate",
)
TRUTH_MEASURES = tuple(
    name
    for name in PERFORMANCE_MEASURES
    if name not in ("model_se", "interval_width", "rejection_rate")
)
"""The measures that need a truth."""
RATE_MEASURES = (
    "coverage",
    "bias_eliminated_coverage",
    "rejection_rate",
    "failure_rate",
    "warning_rate",
)
DISPLAY_ORDER = ("estimate", *PERFORMANCE_MEASURES, "relative_precision")
ERROR_RULE_NAME = "errors"
"""The name of the one rule that computes several measures, all from estimate - truth."""

_MAX_SLICE_ELEMENTS = 2**16
_FINITE_DIFFERENCE_STEP = 2  # The half-width of the difference, in MCSEs of the bias.

type Formula = Callable[..., dict[str, Statistic]]
"""A function from (q, R) input arrays to statistics, by measure name."""


class Rule(NamedTuple):
    """A formula, and the names of the inputs that it takes as positional arguments.

    `quantity_mask` is the (q,) mask of the quantities that it applies to, or None for all.
    """

    input_names: list[str]
    formula: Formula
    quantity_mask: np.ndarray | None = None


type MeasureRow = tuple[int, str, float, float, int]
"""A quantity's index, a measure's name, its value, its MCSE and its replicate count."""


def select_rules(input_names: Collection[str], level: float) -> dict[str, Rule]:
    """Return the rules that these inputs support, by measure name or `ERROR_RULE_NAME`.

    `level` is the confidence level of intervals, and one minus the significance level of tests.
    """
    interval_names = select_interval_inputs(input_names)
    rules: dict[str, Rule] = {}

    def make_interval_rule(formula: Formula, *other_names: str) -> Rule:
        """Return the rule that calls `formula(lower, upper, *other_inputs)`."""

        def evaluate_formula(*arrays: np.ndarray) -> dict[str, Statistic]:
            bounds = compute_intervals(dict(zip(interval_names, arrays, strict=False)), level)
            return formula(*bounds, *arrays[len(interval_names) :])

        return Rule([*interval_names, *other_names], evaluate_formula)

    def compute_p_value_rejection_rate(p_value: np.ndarray) -> dict[str, Statistic]:
        # The margin makes a p-value of exactly 1 - level reject, in float32 as in float64.
        return {"rejection_rate": estimate_rate(p_value <= (1 - level) * (1 + 2e-7))}

    if "truth" in input_names:
        rules[ERROR_RULE_NAME] = Rule(["estimate", "truth"], _compute_error_measures)
    elif "estimate" in input_names:
        rules["estimate"] = Rule(
            ["estimate"], lambda estimate: {"estimate": estimate_mean(estimate)}
        )
    if "se" in input_names:
        rules["model_se"] = Rule(["se"], _compute_model_se)
        if "truth" in input_names:
            rules["relative_se_error"] = Rule(
                ["estimate", "truth", "se"], _compute_relative_se_error
            )
    if interval_names:
        rules["interval_width"] = make_interval_rule(_compute_interval_width)
    if interval_names and "truth" in input_names:
        rules["coverage"] = make_interval_rule(_compute_coverage, "truth")
        rules["bias_eliminated_coverage"] = make_interval_rule(
            _compute_bias_eliminated_coverage, "estimate", "truth"
        )
    if "p_value" in input_names:
        rules["rejection_rate"] = Rule(["p_value"], compute_p_value_rejection_rate)
    elif interval_names:
        null_names = ["null"] if "null" in input_names else []
        rules["rejection_rate"] = make_interval_rule(_compute_interval_rejection_rate, *null_names)
    return rules


def select_partial_truth_rules(
    input_names: Collection[str], level: float, truth_mask: np.ndarray
) -> dict[str, Rule]:
    """Return the rules of `select_rules` if only the quantities in `truth_mask` have a truth."""
    with_truth = select_rules(input_names, level)
    without_truth = select_rules([name for name in input_names if name != "truth"], level)
    rules = without_truth | with_truth
    for name in with_truth.keys() ^ without_truth.keys():
        mask = truth_mask if name in with_truth else ~truth_mask
        rules[name] = rules[name]._replace(quantity_mask=mask)
    return rules


def make_mean_rule(name: str) -> Rule:
    """Return the rule for the mean of the result `name`. Zeros and ones get a binomial MCSE."""

    def compute_mean(values: np.ndarray) -> dict[str, Statistic]:
        is_binary, mean = ((values == 0) | (values == 1)).all(axis=1), estimate_mean(values)
        mcse = np.where(is_binary, estimate_rate(values == 1).mcse, mean.mcse)
        return {name: mean._replace(mcse=mcse)}

    return Rule([name], compute_mean)


def convert_to_median_rule(rule: Rule) -> Rule:
    """Return a rule for the medians of the values that `rule`, a rule for plain means, averages."""

    def compute_medians(*arrays: np.ndarray) -> dict[str, Statistic]:
        return {
            name: estimate_median(np.asarray(mean.contributions))
            for name, mean in rule.formula(*arrays).items()
        }

    return rule._replace(formula=compute_medians)


def evaluate_rules(
    rules: Collection[Rule], inputs: NamedArrays, invalid_masks: NamedArrays
) -> Iterator[MeasureRow]:
    """Yield a row for each measure and quantity that has at least one valid replicate.

    Args:
        rules: The rules to evaluate.
        inputs: (R, q) arrays by name.
        invalid_masks: (R, q) masks of the elements to exclude, for the inputs that have any.
    """
    R, q = next(iter(inputs.values())).shape
    # Each quantity excludes different replicates, so masked inputs take one quantity at a time.
    has_invalid_values = bool(inputs.keys() & invalid_masks.keys())
    step = 1 if has_invalid_values else max(1, _MAX_SLICE_ELEMENTS // R)
    for start in range(0, q, step):
        slices = {
            name: np.array(values[:, start : start + step].T, float, order="C")
            for name, values in inputs.items()
        }
        for input_names, formula, quantity_mask in rules:
            arrays = [slices[name] for name in input_names]
            masks = [invalid_masks[name][:, start] for name in input_names if name in invalid_masks]
            if masks:
                arrays = [array[:, ~np.any(masks, axis=0)] for array in arrays]
            if not (replicate_count := arrays[0].shape[1]):
                continue
            with np.errstate(all="ignore"):  # One replicate, or zero variance, results in NaN.
                statistics = formula(*arrays)
            for name, statistic in statistics.items():
                pairs = zip(statistic.value.tolist(), statistic.mcse.tolist(), strict=True)
                for index, (value, mcse) in enumerate(pairs, start):
                    if quantity_mask is not None and not quantity_mask[index]:
                        continue
                    # error_slope is NaN for a constant truth, where it does not apply.
                    if name != "error_slope" or not math.isnan(value):
                        yield index, name, value, mcse, replicate_count


def select_interval_inputs(input_names: Collection[str]) -> list[str]:
    """Return the names of the inputs that define confidence intervals, or [] if there are none."""
    if "lower" in input_names:
        return ["lower", "upper"]
    if "se" in input_names:
        return [name for name in ("estimate", "se", "df") if name in input_names]
    return []


def compute_intervals(inputs: NamedArrays, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds of each replicate's confidence interval.

    They are the inputs `lower` and `upper` if present. Otherwise they are t intervals at `level` if
    there is a `df`, and normal intervals if not.
    """
    if "lower" in inputs:
        return inputs["lower"], inputs["upper"]
    critical_value = special.ndtri((1 + level) / 2)
    if "df" in inputs:
        df = inputs["df"]
        if (df == df.flat[0]).all():
            critical_value = special.stdtrit(df.flat[0], (1 + level) / 2)
        else:
            distinct_df, indices = np.unique(df, return_inverse=True)
            critical_value = special.stdtrit(distinct_df, (1 + level) / 2)[indices]
    half_width = critical_value * inputs["se"]
    return inputs["estimate"] - half_width, inputs["estimate"] + half_width


def _compute_error_measures(estimate: np.ndarray, truth: np.ndarray) -> dict[str, Statistic]:
    """Return the measures of estimate - truth, including `error_slope` if any truth varies."""
    error = estimate - truth
    (sd, z), mse, absolute_error = standardize_rows(error), estimate_mean(error**2), np.abs(error)
    sd_mcse = np.where(sd == 0, 0, sd / 2 * compute_log_variance_mcse(z * z - 1))
    statistics = {
        "bias": Statistic(compute_row_means(error), sd / math.sqrt(error.shape[-1]), error),
        "median_bias": estimate_median(error),
        "empirical_se": Statistic(sd, sd_mcse),
        "mse": mse,
        "rmse": estimate_square_root(mse),
        "median_absolute_error": estimate_median(absolute_error),
    }
    # A truth that the method computed may differ between replicates, or from 0, only by rounding.
    min_truth, max_truth = truth.min(axis=1), truth.max(axis=1)
    magnitude = np.maximum(-min_truth, max_truth)
    is_varying = max_truth - min_truth > 1e-5 * magnitude
    is_varying &= magnitude > 1e-3 * absolute_error.mean(axis=1)
    if is_varying.any():
        mean_square = np.where(is_varying, np.mean(truth**2, axis=1), np.nan)
        slope = np.mean(error * truth, axis=1) / mean_square
        slope_mcse = estimate_mean((error - slope[:, None] * truth) * truth).mcse / mean_square
        statistics["error_slope"] = Statistic(slope, slope_mcse)
    return statistics


def _compute_model_se(se: np.ndarray) -> dict[str, Statistic]:
    """Return `model_se`, the root mean square of the reported standard errors."""
    return {"model_se": estimate_square_root(estimate_mean(se**2))}


def _compute_relative_se_error(
    estimate: np.ndarray, truth: np.ndarray, se: np.ndarray
) -> dict[str, Statistic]:
    """Return `relative_se_error`, the percentage by which `model_se` exceeds `empirical_se`."""
    (sd, z), variances = standardize_rows(estimate - truth), se**2
    model_variance = compute_row_means(variances)
    ratio = np.sqrt(model_variance) / np.where(sd > 0, sd, np.nan)
    # A joint influence includes the covariance of the two variances, which skewness makes large.
    influence = variances / np.where(model_variance > 0, model_variance, 1)[:, None] - z * z
    mcse = 50 * ratio * compute_log_variance_mcse(influence)
    return {"relative_se_error": Statistic(100 * ratio - 100, mcse)}


def _compute_interval_width(lower: np.ndarray, upper: np.ndarray) -> dict[str, Statistic]:
    """Return `interval_width`, the mean of upper - lower. An unbounded interval makes it inf."""
    return {"interval_width": estimate_mean(np.where(upper > lower, upper - lower, 0))}


def _compute_coverage(
    lower: np.ndarray, upper: np.ndarray, truth: np.ndarray
) -> dict[str, Statistic]:
    """Return `coverage`, the proportion of intervals that contain the truth."""
    return {"coverage": estimate_rate((lower <= truth) & (truth <= upper))}


def _compute_bias_eliminated_coverage(
    lower: np.ndarray, upper: np.ndarray, estimate: np.ndarray, truth: np.ndarray
) -> dict[str, Statistic]:
    """Return `bias_eliminated_coverage`, the proportion of intervals that contain truth + bias."""
    # In this order of operations, the center for a constant truth is exactly the mean estimate.
    truth_shifts = truth - truth[:, :1]
    shifted_estimate = estimate - truth_shifts
    mean = estimate_mean(shifted_estimate)
    center = mean.value[:, None] + truth_shifts

    def is_covered(values: np.ndarray) -> np.ndarray:
        return (lower <= values) & (values <= upper)

    # The center is an estimate too, and unless the errors are symmetric, coverage depends on it.
    step = _FINITE_DIFFERENCE_STEP * np.nan_to_num(mean.mcse)[:, None]
    above, below = (estimate_rate(is_covered(center + offset)).value for offset in (step, -step))
    slope = (above - below)[:, None] / np.where(step > 0, 2 * step, 1)
    coverage, replicate_count = estimate_rate(is_covered(center)), estimate.shape[-1]
    influence = (shifted_estimate - mean.value[:, None]) * slope
    influence += coverage.contributions
    influence -= coverage.value[:, None]
    mcse = np.sqrt(np.square(influence).sum(axis=-1)) / replicate_count
    return {"bias_eliminated_coverage": Statistic(coverage.value, mcse, influence)}


def _compute_interval_rejection_rate(
    lower: np.ndarray, upper: np.ndarray, null: np.ndarray | float = 0.0
) -> dict[str, Statistic]:
    """Return `rejection_rate` as the proportion of intervals that exclude `null`."""
    return {"rejection_rate": estimate_rate((lower > null) | (upper < null))}
