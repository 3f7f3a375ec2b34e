"""Fit a parabola in log n to noisy measurements of an increasing curve, and find its root."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
lazy from scipy import special

CRITICAL_VALUE = 1.959964
_LACK_OF_FIT_LEVEL = 1e-3
_CUBIC_FRACTION = 0.03  # The fraction of a smooth curve's value at `radius` that a parabola omits.
_GRID_SIZE = 4001


class Measurement(NamedTuple):
    """The estimate of the curve at one sample size, from all replicates of that size.

    Attributes:
        value: The signed distance from the target. It is at least 0 if the size meets the target.
        standard_error: The Monte Carlo standard error of `value`.
        replicate_count: The number of replicates that have been run at this size.
    """

    value: float
    standard_error: float
    replicate_count: int


class LocalFit(NamedTuple):
    """The root of a fitted parabola, with a 95% interval.

    Attributes:
        root: The sample size, not rounded, at which the parabola increases through 0.
        low: The lower bound of the interval, or 0 if there is none.
        high: The upper bound of the interval, or infinity if there is none.
        slope: The parabola's derivative in log n at the root.
        is_smooth: Whether the parabola explains the measurements within their standard errors.
    """

    root: float
    low: float
    high: float
    slope: float
    is_smooth: bool

    @property
    def half_width(self) -> float:
        """Half the width of the interval in log n."""
        return math.log(self.high / self.low) / 2 if self.low else math.inf


def fit_parabola(measurements: Mapping[int, Measurement], center: int, radius: float) -> LocalFit:
    """Fit a parabola in log n to `measurements` by weighted least squares, and find its root.

    Args:
        measurements: The measurements, by sample size.
        center: The sample size near which the root is expected.
        radius: The distance from `center`, in log n, within which a parabola approximates the
            curve. The search for the root extends at least that far on each side.
    """
    x = np.log(np.array(list(measurements)) / center)
    y, errors, _ = np.array(list(measurements.values())).T
    model_errors = _CUBIC_FRACTION * np.abs(y) * (x / radius) ** 2
    # The lower limit keeps the weights finite where a measure has no Monte Carlo error.
    errors = np.maximum(np.hypot(errors, model_errors), 1e-9 * np.abs(y).max() or 1.0)
    term_count = min(3, len(x))
    design = np.vander(x, term_count)
    estimator = np.linalg.pinv(design / errors[:, None]) / errors
    chi_square = np.sum(((y - design @ estimator @ y) / errors) ** 2)
    df = len(x) - term_count
    is_smooth = not df or special.chdtrc(df, chi_square) > _LACK_OF_FIT_LEVEL

    # The interval contains the sizes at which the parabola does not differ significantly from 0.
    # The grid is densest at the center, where the last and narrowest intervals are.
    steps = np.linspace(-1, 1, _GRID_SIZE)
    grid = steps**3 * np.where(steps < 0, max(-1.5 * x.min(), radius), max(1.5 * x.max(), radius))
    weights = np.vander(grid, term_count) @ estimator
    curve, margin = weights @ y, CRITICAL_VALUE * np.linalg.norm(weights * errors, axis=1)
    sign_changes = np.flatnonzero((curve[:-1] < 0) & (curve[1:] >= 0))
    if len(sign_changes):
        root_index = int(sign_changes[0])
    else:  # The root is beyond one end of the grid.
        root_index = 0 if curve[_GRID_SIZE // 2] > 0 else _GRID_SIZE - 1
    negative_indices = np.flatnonzero((curve < -margin)[: root_index + 1])
    positive_indices = root_index + np.flatnonzero((curve >= margin)[root_index:])
    low = center * math.exp(grid[negative_indices[-1]]) if len(negative_indices) else 0.0
    high = center * math.exp(grid[positive_indices[0]]) if len(positive_indices) else math.inf
    slope = float(np.polyval(np.polyder(estimator @ y), grid[root_index]))
    return LocalFit(center * math.exp(grid[root_index]), low, high, slope, bool(is_smooth))
