"""The result of a function that estimates a population quantity by simulation."""

from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """A population quantity that was estimated by simulation. `value, se = estimate` unpacks it.

    Attributes:
        value: The estimate: a scalar, or one value for each quantity.
        se: The Monte Carlo standard error of `value`, with the same structure.
    """

    value: Any
    se: Any
