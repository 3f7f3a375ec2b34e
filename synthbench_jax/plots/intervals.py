"""`plot_zip`: the zip plot of one method's confidence intervals."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from synthbench_jax import validation
from synthbench_jax.plots.figures import ensure_axes
from synthbench_jax.studies import Study
from synthbench_jax.studies.results import measures, monte_carlo
from synthbench_jax.studies.results.result_block import ResultBlock
from synthbench_jax.studies.results.supplied_truth import Truth
from synthbench_jax.studies.study import get_results


def plot_zip(
    study: Study,
    method: str | None = None,
    condition: str | None = None,
    n_samples: int | None = None,
    quantity: int | str | None = None,
    *,
    where: Mapping[str, object] | None = None,
    level: float = 0.95,
    truth: Truth | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a zip plot: the confidence interval of every replicate, relative to the truth.

    Intervals are ranked by the estimate's error as a fraction of the interval's half-width on that
    side. Those that miss the truth are at the top, so the color changes at the centile that equals
    the coverage. Replicates with an invalid value are omitted.

    Args:
        study: A study whose method returns `estimate`, and either `se` or `lower` and `upper`.
            Unless `truth` is given, it must return that too.
        method: The method's name. It may be omitted if there is only one.
        condition: The condition's name. It may be omitted if there is only one, or `where` selects
            one.
        n_samples: The sample size. It may be omitted if there is only one.
        quantity: The index or label of the estimate to plot. By default, the first with a truth.
        where: The levels of factors that select the condition, such as `{"snr": 4}`.
        level: The confidence level of the intervals that are built from `se`. A dashed line marks
            it as the nominal coverage.
        truth: The truth for the methods that returned none, as in `Study.summary`. If `quantity` is
            given, a single number is the truth of that quantity.
        ax: The matplotlib axes to draw on. By default a new figure is created.

    Returns:
        The axes that contain the plot. The title shows the coverage and its Monte Carlo standard
        error.

    Raises:
        ValueError: If the arguments do not select exactly one method, condition and sample size,
            a required result is missing, or every replicate failed.
    """
    arguments = {"method": method, "condition": condition, "n_samples": n_samples}
    levels = {name: value for name, value in arguments.items() if value is not None}
    where = {**levels, **(where or {})}
    results = get_results(study).supply_truth(truth, where, quantity=quantity)
    key, block = results.select_block(where)
    inputs = _extract_valid_inputs(block, quantity)
    bounds = measures.compute_intervals(inputs, level)
    lower, upper, error = (values - inputs["truth"] for values in (*bounds, inputs["estimate"]))
    is_covered = (lower <= 0) & (upper >= 0)
    # An interval may be asymmetric, so this is its extent from the estimate towards the truth.
    half_width = np.maximum(np.where(error > 0, error - lower, upper - error), 1e-300)
    order = np.lexsort((np.abs(error) / half_width, ~is_covered))
    centiles = 100 * (np.arange(len(order)) + 0.5) / len(order)

    ax = ensure_axes(ax)
    for rows, color, label in (
        (is_covered[order], "C0", "covers"),
        (~is_covered[order], "C3", "misses"),
    ):
        x_limits = lower[order][rows], upper[order][rows]
        ax.hlines(
            centiles[rows], *x_limits, color=color, linewidth=0.6, label=label, rasterized=True
        )
    coverage, mcse, _ = monte_carlo.estimate_rate(is_covered)
    ax.axvline(0, color="black", linewidth=1)
    ax.axhline(100 * level, color="black", linewidth=1, linestyle="--")
    ax.set(xlabel="interval − truth", ylabel="centile", ylim=(0, 100))
    median_extent = np.median(np.abs(np.nan_to_num([lower, upper], posinf=0, neginf=0)).max(axis=0))
    if median_extent:  # One extreme interval, as under separation, must not determine the scale.
        ax.set_xlim(*np.clip(ax.get_xlim(), -10 * median_extent, 10 * median_extent))
    ax.set_title(f"{key.method}: coverage {coverage:.3f} (MCSE {mcse:.3f})", parse_math=False)
    ax.legend(loc="lower right", fontsize="small")
    return ax


def _extract_valid_inputs(block: ResultBlock, quantity: int | str | None) -> dict[str, np.ndarray]:
    """Return one quantity's estimate, truth and interval inputs, where all of them are valid."""
    interval_names = measures.select_interval_inputs(block.results)
    input_names = [*interval_names, "estimate", "truth"]
    if not interval_names or not set(input_names) <= block.results.keys():
        raise ValueError(
            "A zip plot needs estimate, truth, and either se or lower and upper. "
            "If the method returns no truth, pass truth=. "
            "If it returns them all, see study.failures."
        )
    labels = list(map(str, block.get_quantities("estimate")))
    has_truth = np.ones(len(labels), bool) if block.truth_mask is None else block.truth_mask
    index = int(has_truth.argmax())
    if quantity is not None:
        index = labels.index(validation.check_choice("quantity", str(quantity), labels))
    if not has_truth[index]:
        raise ValueError(f"truth= has no value for quantity={quantity!r}, so it cannot be plotted.")
    is_valid = np.ones(len(block.replicate_range), bool)
    for name, is_invalid in block.compute_invalid_masks().items():
        if name in input_names:
            is_valid &= ~is_invalid[:, index]
    if not is_valid.any():
        raise ValueError(
            "Every selected replicate failed, so there is nothing to plot. See study.failures."
        )
    return {name: block.results[name][is_valid, index].astype(float) for name in input_names}
