"""`performance`: the performance measures of estimates that were computed outside a study."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.studies.results import measure_inputs, measures
from synthbench_jax.studies.results.alignment import align_inputs


def performance(
    estimate: ArrayLike,
    se: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    level: float = 0.95,
    *,
    df: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    null: ArrayLike | None = None,
    p_value: ArrayLike | None = None,
) -> dict[str, tuple[Any, Any]]:
    """Compute bias, coverage and other performance measures, with Monte Carlo standard errors.

    These are the measures of `Study.summary`, for your own arrays. The arguments determine which
    of them are returned:

    | Arguments besides `estimate` | Measures |
    | --- | --- |
    | No `truth` | `estimate`, the mean estimate |
    | `truth` | `bias`, `median_bias`, `empirical_se`, `mse`, `rmse`, `median_absolute_error` |
    | `truth` that varies between replicates | `error_slope` |
    | `se` | `model_se` |
    | `se` and `truth` | `relative_se_error`, in percent |
    | `truth`, and `se` or `lower` and `upper` | `coverage`, `bias_eliminated_coverage` |
    | `se`, or `lower` and `upper` | `interval_width` |
    | `p_value`, or `se`, or `lower` and `upper` | `rejection_rate` |

    Every other array is broadcast against `estimate`. A Series or DataFrame is matched to it by row
    and column labels, and an unlabelled array by position.

    Args:
        estimate: The estimates of R replicates, of shape (R,), or (R, q) for q quantities.
        se: The standard error that was reported with each estimate. It defines normal confidence
            intervals, or t intervals if `df` is given.
        truth: The true value of the estimand. It may differ between replicates.
        level: The confidence level of the intervals from `se`, in (0, 1). A test with a `p_value`
            has the significance level 1 - `level`.
        df: The degrees of freedom of t intervals, which may be infinite. Requires `se`.
        lower: The lower bound of each confidence interval, which may be -inf. With `upper`, it
            replaces the intervals from `se`, whatever `level` is.
        upper: The upper bound of each confidence interval, which may be inf. Requires `lower`.
        null: The value under the null hypothesis, 0 by default. Without `p_value`, a test rejects
            if its interval excludes `null`.
        p_value: The p-value of each test, which rejects if it is at most 1 - `level`.

    Returns:
        A dict from each measure's name to `(value, mcse)`. Both are floats if `estimate` has shape
        (R,). Otherwise they are (q,) arrays, with NaN where a measure does not apply to a quantity.

    Raises:
        ValueError: If an array does not broadcast against `estimate`, lacks one of its labels, or
            is given without an argument that it requires. Also if any value is invalid, such as a
            NaN or a negative `se`: remove failed replicates first.

    Examples:
        >>> measures = sb.performance([1, 2, 3, 6], se=1, truth=2)
        >>> value, mcse = measures["coverage"]
        >>> value
        0.75
    """
    level = validation.check_real("level", level, 0, 1, strict=True)
    values = estimate, se, truth, df, lower, upper, null, p_value
    arguments = zip(measure_inputs.INPUT_NAMES, values, strict=True)
    inputs = align_inputs({name: value for name, value in arguments if value is not None})
    measure_inputs.check_input_names(inputs, "performance was given")
    shape = inputs["estimate"].shape
    if len(shape) not in (1, 2) or 0 in shape:
        raise ValueError(f"estimate must have shape (R,) or (R, q), got {shape}.")
    for name, array in inputs.items():
        try:
            inputs[name] = np.broadcast_to(array, shape).reshape(shape[0], -1)
        except ValueError:
            raise ValueError(
                f"{name} has shape {array.shape}, but estimate has shape {shape}."
            ) from None
    for _, reason, is_invalid in measure_inputs.find_invalid_values(inputs):
        rows = np.flatnonzero(is_invalid.any(axis=1))
        raise ValueError(
            f"{reason} in {len(rows)} of {shape[0]} replicates, first at index {rows[0]}. "
            "Remove the failed replicates, and report their number."
        )

    rules = measures.select_rules(inputs, level).values()
    results: dict[str, np.ndarray] = {}  # Each stacks the values and their MCSEs.
    for index, name, value, mcse, _ in measures.evaluate_rules(rules, inputs, {}):
        if name not in results:
            results[name] = np.full((2, *shape[1:]), np.nan)
        results[name].reshape(2, -1)[:, index] = value, mcse
    return {
        name: tuple(results[name].tolist() if len(shape) == 1 else results[name])
        for name in measures.DISPLAY_ORDER
        if name in results
    }
