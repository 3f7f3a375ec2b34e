"""Factorial designs: one condition for each combination of factor levels."""

import dataclasses
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.dgps import DGP
from synthbench_jax.pipeline import BenchPipeline

type Level = bool | int | float | str | tuple[Level, ...] | None
"""A value in a factor's column. It can be stored as JSON."""
type Factors = dict[str, Level]
"""The level of each factor, by name."""

MAX_CELLS = 10**6
SIZE_FACTORS = ("n_samples", "n_features", "n_test")
_RESERVED_COLUMNS = (
    *("condition", "method", "quantity", "measure", "value", "mcse", "n_ok", "replicate", "ok"),
    *("error", "traceback", "category", "message"),
)


@dataclasses.dataclass(frozen=True)
class Condition:
    """One combination of factor levels in a `grid`.

    Attributes:
        pipeline: The pipeline that generates the condition's data.
        factors: The level of each factor by name, as it appears in the study's tables.
    """

    pipeline: BenchPipeline
    factors: Factors

    @classmethod
    def from_value(cls, value: object, description: str) -> Condition:
        """Convert a pipeline or a DGP to a condition without factors.

        Args:
            value: A `BenchPipeline`, a `DGP`, or a `Condition`, which is returned unchanged.
            description: How an error message refers to `value`.
        """
        if isinstance(value, Condition):
            return value
        if not isinstance(value, BenchPipeline | DGP):
            raise TypeError(
                f"{description} must be a BenchPipeline or a DGP, "
                f"got {validation.format_value(value)}."
            )
        return cls(BenchPipeline(value) if isinstance(value, DGP) else value, {})


def grid(
    make: Callable[..., BenchPipeline | DGP | None], /, **levels: Iterable[object]
) -> dict[str, Condition]:
    """Build the conditions of a full factorial design, to pass to `simulate`.

    Each factor becomes a column in every DataFrame of the study. All conditions are built before
    any runs, so `make` must not modify a shared object that its DGP reads later.

    Args:
        make: A function that takes one level of each factor as a keyword argument. It returns a
            `BenchPipeline` or a `DGP`, or None to omit that combination.
        **levels: The levels of each factor, as a list or as a dict from a label for the tables to
            the value that `make` receives. Numbers, strings, booleans, None and tuples keep their
            types in the tables. A component is labelled by its `repr`, a class or function by its
            name, and any other value needs the dict. The factors `n_samples`, `n_features` and
            `n_test` set the size of the data, and are passed to `make` only if it has a parameter
            of that name.

    Returns:
        A dict from each condition's name, such as `"rho=0.5, snr=4"`, to an object with the
        attributes `pipeline` (its `BenchPipeline`) and `factors` (its level of each factor). Use
        `|` to combine two grids.

    Raises:
        TypeError: If `make` is not a function or returns another type, or a level needs a label.
        ValueError: If there are no factors, a factor repeats a level or has the name of one of the
            study's columns, there are more than 1,000,000 combinations, or all are omitted.

    Examples:
        >>> conditions = sb.grid(lambda snr: sb.LinearDGP(snr=snr), snr=[1, 4], n_samples=[50])
        >>> list(conditions)
        ['n_samples=50, snr=1', 'n_samples=50, snr=4']
    """
    if not callable(make) or isinstance(make, Component):
        raise TypeError(
            "grid takes a function of the factors, such as lambda snr: dgp.replace(snr=snr), "
            f"got {validation.format_value(make)}."
        )
    if not levels:
        raise ValueError("grid needs at least one factor, such as snr=[1, 4].")
    levels = {factor: _consume_iterator(values) for factor, values in levels.items()}
    check_cell_count({factor: count_levels(values) for factor, values in levels.items()})
    values_by_level = {factor: _label_values(factor, values) for factor, values in levels.items()}
    omitted_arguments = set(SIZE_FACTORS) - inspect.signature(make).parameters.keys()
    conditions = {}
    for combination in itertools.product(*values_by_level.values()):
        factors = dict(zip(values_by_level, combination, strict=True))
        name = ", ".join(f"{factor}={format_level(factors[factor])}" for factor in sorted(factors))
        arguments = {
            factor: values_by_level[factor][level]
            for factor, level in factors.items()
            if factor not in omitted_arguments
        }
        try:
            pipeline_or_dgp = make(**arguments)
        except Exception as error:
            error.add_note(f"Raised while grid was building the condition {name}.")
            raise
        if name in conditions:
            raise ValueError(
                f"Two combinations of levels are both named {name!r}. Use distinct labels."
            )
        if pipeline_or_dgp is not None:
            description = f"The return value of make for {name}"
            pipeline = Condition.from_value(pipeline_or_dgp, description).pipeline
            conditions[name] = Condition(pipeline, factors)
    if not conditions:
        raise ValueError(
            "make returned None for every combination. It must return a BenchPipeline or a DGP."
        )
    return conditions


def _consume_iterator(levels: Iterable[object]) -> Iterable[object]:
    """Return an iterator's first `MAX_CELLS` + 1 items as a list, or another iterable unchanged."""
    return list(itertools.islice(levels, MAX_CELLS + 1)) if isinstance(levels, Iterator) else levels


def count_levels(levels: Any) -> int:
    """Return the number of levels without iterating over them. A scalar counts as one."""
    if isinstance(levels, range) and levels:  # Its length may exceed what `len` can return.
        return (levels[-1] - levels[0]) // levels.step + 1
    try:
        return len(levels)
    except TypeError:
        return 1


def check_cell_count(level_counts: Mapping[str, int]) -> None:
    """Raise ValueError if factors with these level counts have over `MAX_CELLS` combinations."""
    if math.prod(max(count, 1) for count in level_counts.values()) > MAX_CELLS:
        product = " × ".join(f"{count:,} ({name})" for name, count in level_counts.items())
        raise ValueError(
            f"A study can have at most {MAX_CELLS:,} cells, but this one has "
            f"{validation.truncate_text(product, 200)}. Use fewer levels, or split the study."
        )


def _label_values(factor: str, values: Iterable[object]) -> dict[Level, object]:
    """Validate one factor of `grid`, and map each level in the tables to its value for `make`."""
    if factor in _RESERVED_COLUMNS:
        raise ValueError(f"The study's tables already have a column {factor!r}. Rename the factor.")
    if factor in SIZE_FACTORS:
        min_size = 0 if factor == "n_test" else 1
        sizes = [
            validation.check_integer(factor, size, min_size)
            for size in validation.check_distinct_list(factor, values)
        ]
        return {size: size for size in sizes}
    raw_labels = values if isinstance(values, Mapping) else validation.check_list(factor, values)
    labels = [remove_rounding_error(label) for label in raw_labels]
    levels = validation.check_distinct_list(
        factor, [_convert_to_level(factor, label) for label in labels]
    )
    arguments = values.values() if isinstance(values, Mapping) else labels
    return dict(zip(levels, arguments, strict=True))


def remove_rounding_error[T](value: T) -> T | float:
    """Round a float to 12 significant digits if that changes only its last bits.

    The 0.30000000000000004 of `np.arange` thus becomes the level 0.3. Other values are unchanged.
    """
    if isinstance(value, float):
        rounded = float(f"{value:.12g}")
        if math.isclose(rounded, value, rel_tol=1e-15):
            return rounded
    return value


def _convert_to_level(factor: str, value: object) -> Level:
    """Convert `value` to a `Level`, which a saved study can load without the user's code."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, list | tuple):
        return tuple(_convert_to_level(factor, item) for item in value)
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str | Component):
        return str(value)
    if str(name := getattr(value, "__name__", "")).isidentifier():
        return name
    raise TypeError(
        f"{factor} has the level {validation.format_value(value)}, which cannot be stored in a "
        f"table. Label the levels with a dict: {factor}={{'first': ..., 'second': ...}}."
    )


def format_level(level: object, format_float: Callable[[float], str] = str) -> str:
    """Return a level as text, which is the same for 1 and 1.0. It is part of condition names."""
    if isinstance(level, tuple):
        return f"({', '.join(format_level(item, format_float) for item in level)})"
    return format_float(level).removesuffix(".0") if isinstance(level, float) else str(level)


def parse_stored_factors(record: Mapping[str, object]) -> Factors:
    """Validate a condition's factors from parsed JSON, and convert its lists back to tuples."""
    if reserved_names := record.keys() & set(_RESERVED_COLUMNS):
        raise ValueError(f"The factor name {min(reserved_names)!r} is a reserved column name.")
    return {factor: _convert_to_level(factor, level) for factor, level in record.items()}
