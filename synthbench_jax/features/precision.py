"""Find columns whose values a floating-point dtype cannot represent."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from synthbench_jax import validation
from synthbench_jax.dist import (
    Beta,
    Binomial,
    Exponential,
    Gamma,
    Laplace,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    Uniform,
)
from synthbench_jax.dist.base import Distribution

_CHECKED_TYPES = (
    Beta,
    Binomial,
    Exponential,
    Gamma,
    Laplace,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    Uniform,
)
_DTYPES = ("float32", "float64")
_MAX_RELATIVE_SPACING = 0.02  # The gap between adjacent floats, in standard deviations.


class RoundingFault(NamedTuple):
    """The first column that a dtype cannot represent, and the cause as part of an error message."""

    dtype: str
    column_index: int
    cause: str


def find_table_faults(table: np.ndarray, original: Any) -> tuple[RoundingFault, ...]:
    """Return each dtype's first rounding fault in a float64 `table`, converted from `original`."""
    faults: dict[str, RoundingFault] = {}
    for index, column in enumerate(table.T):
        column = np.ascontiguousarray(column)
        for dtype in _DTYPES:
            exact_values = _get_column(original, index) if dtype == "float64" else column
            if dtype not in faults and (cause := _diagnose_column(column, exact_values, dtype)):
                faults[dtype] = RoundingFault(dtype, index, cause)
    return tuple(faults.values())


def _get_column(table: Any, index: int) -> np.ndarray | None:
    """Return a column of a DataFrame or a NumPy array in its original dtype, or otherwise None."""
    if hasattr(table, "iloc"):
        return np.asarray(table.iloc[:, index])
    return table[:, index] if isinstance(table, np.ndarray) else None


def _diagnose_column(column: np.ndarray, exact_values: np.ndarray | None, dtype: str) -> str | None:
    """Return why `dtype` cannot represent the column, or None if it can."""
    if dtype == "float64":
        if exact_values is None or exact_values.dtype.kind not in "iu":
            return None
        large_values = map(int, exact_values[np.abs(column) >= 2**53])
        value = next((value for value in large_values if float(value) != value), None)
        return None if value is None else f"it rounds the integer {value} to {float(value):.0f}"

    with np.errstate(all="ignore"):
        rounded = column.astype(dtype)
        magnitude, std = np.abs(column).max(), column.std()
    if cause := _diagnose_range(magnitude, std if std > 1e-12 * magnitude else 0, dtype):
        return cause
    errors = np.abs(rounded - column)
    value, rounded_value = column[errors.argmax()], rounded[errors.argmax()]
    if errors.max() > 0 and (column == np.rint(column)).all():
        return f"it rounds the integer {value:.0f} to {rounded_value:.0f}"
    if std > 1e-12 * magnitude and 2 * errors.max() > _MAX_RELATIVE_SPACING * std:
        return (
            f"it rounds {value:.12g} to {rounded_value:.12g}, and the column's standard deviation "
            f"is {std:.3g}"
        )
    return None


def _diagnose_range(magnitude: float, std: float, dtype: str) -> str | None:
    """Return why a column with this maximum magnitude and `std` is out of range, or None."""
    info = np.finfo(dtype)
    if magnitude > float(info.max) or std > math.sqrt(info.max) / 1e4:
        return f"its variance overflows, since its standard deviation is {std:.3g}"
    if 0 < std < math.sqrt(info.tiny) * 1e2:
        return f"its variance underflows, since its standard deviation is {std:.3g}"
    return None


def find_marginal_faults(marginals: Sequence[Distribution]) -> tuple[RoundingFault, ...]:
    """Return each dtype's first rounding fault among `marginals`. Traced ones are not checked."""
    faults: dict[str, RoundingFault] = {}
    for index, marginal in enumerate(marginals):
        if (moments := _compute_moments(marginal)) is None:
            continue
        mean, std = moments
        for dtype in _DTYPES:
            spacing = abs(mean) * float(np.finfo(dtype).eps)
            cause = _diagnose_range(abs(mean), std, dtype)
            if not cause and std > 0 and spacing > _MAX_RELATIVE_SPACING * std:
                cause = (
                    f"its values near the mean {mean:.12g} are up to {spacing:.3g} apart, and the "
                    f"standard deviation is {std:.3g}"
                )
            if not cause and marginal.discrete and (mean + 7 * std) * np.finfo(dtype).eps > 2:
                cause = f"it rounds integers near the mean {mean:.12g}"
            if cause:
                faults.setdefault(dtype, RoundingFault(dtype, index, cause))
    return tuple(faults.values())


def _compute_moments(marginal: Distribution) -> tuple[float, float] | None:
    """Return a built-in marginal's mean and standard deviation in float64, or None if unknown."""
    if not isinstance(marginal, _CHECKED_TYPES):
        return None
    fields = [getattr(marginal, name) for name in marginal.__signature__.parameters]
    if validation.is_traced(fields) or any(np.ndim(field) for field in fields):
        return None
    match marginal, [float(field) for field in fields]:
        case Normal(), [loc, scale]:
            return loc, scale
        case Laplace(), [loc, scale]:
            return loc, math.sqrt(2) * scale
        case Uniform(), [low, high]:
            return (low + high) / 2, (high - low) / math.sqrt(12)
        case LogNormal(), [loc, scale]:
            mean = math.exp(min(loc + scale * scale / 2, 700))
            return mean, mean * math.sqrt(math.expm1(min(scale * scale, 700)))
        case Gamma(), [shape, rate]:
            return shape / rate, math.sqrt(shape) / rate
        case Poisson(), [rate]:
            return rate, math.sqrt(rate)
        case Exponential(), [rate]:
            return 1 / rate, 1 / rate
        case Beta(), [a, b]:
            return a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
        case Binomial(), [n, p]:
            return n * p, math.sqrt(n * p * (1 - p))
        case NegativeBinomial(), [rate, dispersion]:
            return rate, math.sqrt(rate + dispersion * rate**2)
    return None


def require_representable(
    faults: Sequence[RoundingFault], names: Sequence[str] | None, dtype: str
) -> None:
    """Raise `ValueError` if one of `faults` applies to `dtype`."""
    for fault in faults:
        if fault.dtype != dtype:
            continue
        advice = "Subtract an offset from the column or change its unit"
        if all(other.dtype != "float64" for other in faults):
            advice += ", or pass dtype='float64' to the DGP"
        name = names[fault.column_index] if names else fault.column_index
        raise ValueError(
            f"{dtype} cannot represent the feature column {validation.format_value(name)}: "
            f"{fault.cause}. {advice}."
        )
