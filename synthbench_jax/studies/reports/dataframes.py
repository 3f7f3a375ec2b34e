"""Build the DataFrames of a study, with a column for each factor."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from synthbench_jax.studies.design.grid import Level
from synthbench_jax.studies.design.manifest import Design
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey
from synthbench_jax.studies.results.result_validation import find_label_indices

type DataFrame = pd.DataFrame
"""A lazily evaluated alias for dataclass fields, where `pd.DataFrame` would import pandas."""


def build_frame(design: Design, rows: Iterable[tuple[object, ...]], *columns: str) -> pd.DataFrame:
    """Return a DataFrame of `rows`, with the factors of each row's condition inserted.

    Each row is (condition, n_samples, method), followed by one value for each of `columns`.
    """
    return _insert_factor_columns(
        design, pd.DataFrame(list(rows), columns=[*SeriesKey._fields, *columns])
    )


def build_replicate_frame(design: Design, blocks: Mapping[SeriesKey, ResultBlock]) -> pd.DataFrame:
    """Return the DataFrame of `Study.to_pandas`, with one row for each replicate and quantity."""
    frames = [pd.DataFrame(_build_replicate_columns(key, block)) for key, block in blocks.items()]
    frame = _insert_factor_columns(design, pd.concat(frames, ignore_index=True))
    return unify_quantity_dtype(frame, blocks)


def unify_quantity_dtype(
    frame: pd.DataFrame, blocks: Mapping[SeriesKey, ResultBlock]
) -> pd.DataFrame:
    """Return `frame` with its `quantity` column as strings, if any block has a string label.

    A column of both integers and strings could not be sorted or written to Parquet.
    """
    has_string_label = any(
        isinstance(label, str)
        for block in blocks.values()
        for labels in block.labels.values()
        for label in labels
    )
    return frame.astype({"quantity": str}) if has_string_label else frame


def _insert_factor_columns(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with a column for each factor after `condition`, its first column.

    An existing column that has the name of a factor gets the suffix `_result`.
    """
    condition_indices, conditions = frame["condition"].factorize()
    if conditions.empty:  # An empty frame still has the columns of all factors.
        conditions = design.conditions
    condition_factors = [design.conditions[name].factors for name in conditions]
    factor_names = dict.fromkeys(
        name for factors in condition_factors for name in factors if name != "n_samples"
    )
    for position, name in enumerate(factor_names, 1):
        if name in frame:
            new_name = f"{name}_result"
            while new_name in frame or new_name in factor_names:
                new_name += "_"
            frame = frame.rename(columns={name: new_name})
        levels = [factors.get(name) for factors in condition_factors]
        column = build_level_column(levels)
        frame.insert(position, name, column.take(condition_indices).set_axis(frame.index))
    return frame


def build_level_column(levels: Sequence[Level]) -> pd.Series:
    """Return `levels` as objects if an inferred dtype could change any, as None to NaN."""
    level_types = set(map(type, levels))
    has_common_dtype = len(level_types) == 1 or level_types == {int, float}
    return pd.Series(levels, dtype=None if has_common_dtype else object)


def _build_replicate_columns(key: SeriesKey, block: ResultBlock) -> dict[str, Any]:
    """Return the columns of `Study.to_pandas` for a block that starts at replicate 0."""
    quantities = list(
        dict.fromkeys(quantity for name in block.results for quantity in block.get_quantities(name))
    )
    quantities = quantities or [0]  # If every replicate raised, each still gets one row.
    has_string_label = any(isinstance(quantity, str) for quantity in quantities)
    replicate_count, quantity_count = len(block.replicate_range), len(quantities)
    quantity_array = np.array(quantities, object if has_string_label else int)
    columns = {
        **key._asdict(),
        "replicate": np.arange(replicate_count).repeat(quantity_count),
        "quantity": np.tile(quantity_array, replicate_count),
        "ok": block.compute_ok_mask().repeat(quantity_count),
    }
    for name, values in block.results.items():
        has_missing = block.errors or values.shape[1] < quantity_count
        dtype = np.result_type(values, np.float32) if has_missing else values.dtype
        table = np.full((replicate_count, quantity_count), math.nan if has_missing else 0, dtype)
        table[:, find_label_indices(block.get_quantities(name), quantities)] = values
        if block.errors:
            table[list(block.errors)] = math.nan
        columns[name] = table.ravel()
    return columns
