"""Sample statistics over replicates, with their Monte Carlo standard errors (MCSE).

Arrays have shape (q, R): a row for each quantity, and a column for each replicate.
"""

import math
from typing import NamedTuple

import numpy as np


class Statistic(NamedTuple):
    """A statistic of each quantity, and its Monte Carlo standard error.

    Attributes:
        value: (q,) values of the statistic.
        mcse: (q,) Monte Carlo standard errors.
        contributions: (q, R) first-order contributions of the replicates, from which a paired
            difference gets its MCSE. None if the statistic is not compared by a difference.
    """

    value: np.ndarray
    mcse: np.ndarray
    contributions: np.ndarray | None = None


def compute_row_means(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis. It is exact for a constant, whose deviations are 0."""
    is_constant = (values == values[..., :1]).all(axis=-1)
    return np.where(is_constant, values[..., 0], values.mean(axis=-1))


def estimate_mean(values: np.ndarray) -> Statistic:
    """Return the mean along the last axis, with its MCSE."""
    count, mean = values.shape[-1], compute_row_means(values)
    deviations = values - mean[..., None]
    variance = np.square(deviations).sum(axis=-1) / (count - 1 or np.nan)
    return Statistic(mean, np.sqrt(variance / count), values)


def estimate_rate(events: np.ndarray) -> Statistic:
    """Return the proportion of true values along the last axis, with its binomial MCSE."""
    rate = np.asarray(np.count_nonzero(events, axis=-1) / events.shape[-1])
    return Statistic(rate, np.sqrt(rate * (1 - rate) / events.shape[-1]), events)


def estimate_median(values: np.ndarray) -> Statistic:
    """Return each row's median, with an MCSE from the width of its order-statistic 95% interval."""
    R = values.shape[-1]
    half_width = min(0.5, 1.96 * 0.5 / math.sqrt(R))  # In probability.
    ranks = (R - 1) * np.array([0.5 - half_width, 0.5, 0.5 + half_width])
    sorted_values, indices = np.sort(values), ranks.astype(int)
    below, above = sorted_values[:, indices], sorted_values[:, np.ceil(ranks).astype(int)]
    # Equal neighbours are not interpolated, because they may be infinite.
    low, median, high = np.where(above > below, below + (above - below) * (ranks % 1), below).T
    return Statistic(median, (high - low) / (4 * half_width * math.sqrt(R) if R > 1 else np.nan))


def estimate_square_root(mean_square: Statistic) -> Statistic:
    """Return the square root of a mean of squares, with its MCSE by the delta method."""
    root = np.sqrt(mean_square.value)
    divisor = np.where(root > 0, 2 * root, 1)
    return Statistic(root, mean_square.mcse / divisor, mean_square.contributions / divisor[:, None])


def estimate_paired_difference(first: Statistic, second: Statistic) -> Statistic:
    """Return `first` minus `second`, two statistics of the same replicates, with a paired MCSE."""
    assert first.contributions is not None and second.contributions is not None
    differences = first.contributions.astype(float) - second.contributions
    return Statistic(first.value - second.value, estimate_mean(differences).mcse)


def standardize_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's sample standard deviation, and its z-scores, whose mean square is 1.

    The z-scores of a constant row are NaN.
    """
    count, deviations = values.shape[-1], values - compute_row_means(values)[:, None]
    sum_of_squares = np.square(deviations).sum(axis=-1)
    deviations *= np.sqrt(count / sum_of_squares)[:, None]
    return np.sqrt(sum_of_squares / (count - 1 or np.nan)), deviations


def compute_log_variance_mcse(influence: np.ndarray, pair_term: np.ndarray | int = 2) -> np.ndarray:
    """Return the MCSE of the log of a sample variance, or of a ratio that contains one.

    A sample variance has the relative variance (kurtosis - 1) / R + 2 / (R (R - 1)).

    Args:
        influence: (q, R) first-order contributions of the replicates, with mean 0. For one
            variance they are z² - 1, whose mean square is the kurtosis - 1.
        pair_term: The numerator of the second term, which comes from pairs of replicates.
    """
    count = influence.shape[-1]
    first_order = np.square(influence).sum(axis=-1) / count
    return np.sqrt((first_order + pair_term / (count - 1 or np.nan)) / count)
