"""Create, validate and match the names of feature columns."""

import itertools
from collections.abc import Sequence
from typing import Any

from synthbench_jax import validation


def make_feature_names(column_count: int) -> list[str]:
    """Return the default names of `column_count` columns: feature_0, feature_1, ..."""
    return [f"feature_{j}" for j in range(column_count)]


def check_feature_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return feature `names` as a tuple, or raise if any is repeated or reserved by files."""
    names = tuple(validation.check_list("The features' names", names))
    for name in names:
        if (
            not isinstance(name, str)
            or not name.strip()
            or name.startswith("__")
            or name == "replicate"
        ):
            raise ValueError(
                f"A feature cannot be called {validation.format_value(name)}. Use a non-empty "
                "string other than 'replicate' that does not begin with two underscores."
            )
    if len(set(names)) < len(names):
        raise ValueError(f"The features' names must differ, got {validation.format_value(names)}.")
    return names


def make_proxy_names(names: Sequence[str], source_columns: Sequence[int]) -> list[str]:
    """Return unused names for appended proxy columns, one for each index in `source_columns`."""
    used_names = set(names)
    if used_names == set(make_feature_names(len(names))):
        return make_feature_names(len(names) + len(source_columns))[len(names) :]
    new_names = []
    for j in source_columns:
        candidates = (f"{names[j]}_proxy{i if i > 1 else ''}" for i in itertools.count(1))
        new_names.append(next(name for name in candidates if name not in used_names))
        used_names.add(new_names[-1])
    return new_names


def get_string_index(value: object) -> tuple[str, ...] | None:
    """Return the index of a pandas Series or DataFrame if it is all strings, and otherwise None."""
    labels = tuple(value.index) if hasattr(value, "iloc") else ()  # type: ignore[attr-defined]
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def reorder_columns_by_name(X: Any, names: Sequence[str] | None) -> Any:
    """Reorder the columns of a DataFrame whose labels are exactly `names`. Otherwise return `X`."""
    return X[list(names)] if names and set(getattr(X, "columns", ())) == set(names) else X


def find_label_indices(
    argument_name: str, labels: Sequence[str], names: Sequence[str]
) -> list[int]:
    """Return the index of each of `names` in `labels`, or raise unless they are a permutation."""
    if sorted(labels) != sorted(names):
        raise ValueError(
            f"{argument_name} is labelled {validation.format_value(list(labels))}, but the "
            f"columns are {validation.format_value(list(names))}. Use those names, or pass an "
            "unlabelled array."
        )
    return [labels.index(name) for name in names]


def list_feature_names(data: Any) -> list[str]:
    """Return the names of the columns of `data.X`, which are the default ones if it has none."""
    return list(data.feature_names or make_feature_names(data.X.shape[-1]))


def list_column_names(data: Any) -> list[str]:
    """Return every name that `get_named_column` accepts for a dataset, a result or a batch."""
    names = *list_feature_names(data), data.target_name or "y", *data.extras, *data.truth
    return list(dict.fromkeys([*names, "y"]))


def get_named_column(data: Any, name: str) -> Any:
    """Return the feature, the target, the extra or the hidden value of `data` called `name`."""
    if not isinstance(name, str):
        raise TypeError(
            f"A column's name must be a string, got {validation.format_value(name)}. For rows, "
            "index data.X and data.y. For one dataset of a batch, use jax.tree.map."
        )
    if name in (feature_names := list_feature_names(data)):
        return data.X[..., feature_names.index(name)]
    for columns in (data.extras, data.truth, dict.fromkeys([data.target_name, "y"], data.y)):
        if name in columns:
            return columns[name]
    hint = validation.format_suggestion(name, list_column_names(data))
    raise validation.UnknownKeyError(
        f"The data has no column {validation.format_value(name)}. "
        + validation.truncate_text(hint, 400)
    )
