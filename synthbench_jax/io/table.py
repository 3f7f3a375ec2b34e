"""The observed columns of a dataset as one table, and the names under which a file stores them."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from synthbench_jax import validation
from synthbench_jax.data.column_names import check_feature_names, make_feature_names
from synthbench_jax.data.dataframes import get_non_feature_columns
from synthbench_jax.data.dataset import Dataset

TARGET_COLUMN = "__y__"
IS_TEST_COLUMN = "__test__"
FEATURE_PREFIX = "feature_"


@dataclasses.dataclass(frozen=True)
class ColumnLayout:
    """The names and order of a table's columns: first the features, then the other columns.

    Attributes:
        feature_count: The number of feature columns.
        custom_names: The features' names, or None for `feature_0`, `feature_1` and so on.
        other_names: The names of the other columns. The first is the target's, `__y__`.
    """

    feature_count: int
    custom_names: tuple[str, ...] | None = None
    other_names: tuple[str, ...] = (TARGET_COLUMN,)

    @classmethod
    def from_header(cls, header: Sequence[str]) -> Self:
        """Infer the layout of a file without a content record from its `feature_<index>` names."""
        indices = [
            int(name.removeprefix(FEATURE_PREFIX))
            for name in header
            if re.fullmatch(r"feature_\d{1,7}", name)
        ]
        return cls(min(max(indices, default=0), len(header)) + 1)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read the layout from the `shape`, `names` and `others` of a file's content record."""
        other_names = validation.check_list("others", record.get("others", [TARGET_COLUMN]))
        custom_names = record.get("names")
        if custom_names is not None:
            custom_names = check_feature_names(custom_names)
        feature_count = record["shape"][1]
        if custom_names and len(custom_names) != feature_count:
            raise ValueError(f"Expected {feature_count} feature names, got {len(custom_names)}.")
        if other_names[:1] != [TARGET_COLUMN] or not all(
            isinstance(name, str) and re.fullmatch("__.+__", name) for name in other_names
        ):
            raise ValueError(
                f"'others' must list names of the form '__name__', starting with "
                f"{TARGET_COLUMN!r}, got {validation.format_value(other_names)}."
            )
        return cls(feature_count, custom_names, tuple(other_names))

    def to_record(self) -> dict[str, Any]:
        """Return the `names` and `others` of a content record, omitting either if it is default."""
        record = {}
        if self.custom_names:
            record["names"] = self.custom_names
        if len(self.other_names) > 1:
            record["others"] = self.other_names
        return record

    @property
    def column_names(self) -> list[str]:
        """The names of all columns, in order."""
        return [*(self.custom_names or make_feature_names(self.feature_count)), *self.other_names]

    def find_column_indices(self, header: Sequence[str], source: object) -> list[int]:
        """Return the index in `header` of each of `column_names`.

        Raises:
            ValueError: If the file `source` lacks a column, repeats one, or has extra features.
        """
        if self.custom_names is None and self.feature_count:
            header_feature_count = self.from_header(header).feature_count
            if header_feature_count > self.feature_count:
                raise ValueError(
                    f"{source} has a column feature_{header_feature_count - 1}, but was saved "
                    f"with {self.feature_count} features."
                )
        indices_by_name: dict[str, list[int]] = {}
        for index, name in enumerate(header):
            indices_by_name.setdefault(name, []).append(index)
        for name in self.column_names:
            if len(indices_by_name.get(name, [])) != 1:
                quantifier = "more than one" if name in indices_by_name else "no"
                raise ValueError(
                    f"{source} has {quantifier} column {validation.format_value(name)}. "
                    f"Its header is {validation.format_value(list(header))}."
                )
        return [indices_by_name[name][0] for name in self.column_names]


@dataclasses.dataclass(frozen=True)
class Table:
    """The observed values of a dataset. Test rows follow the training rows.

    Attributes:
        X: The (n, p) features.
        non_feature_columns: The (n,) non-feature columns by name, such as `__y__` and `__event__`.
        custom_names: The features' names, or None for `feature_0`, `feature_1` and so on.
    """

    X: np.ndarray
    non_feature_columns: dict[str, np.ndarray]
    custom_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for values in self.non_feature_columns.values():
            if self.X.ndim != 2 or values.shape != self.X.shape[:1] or not len(self.X):
                raise ValueError(
                    f"X must be (n, p) and y (n,), got {self.X.shape} and {values.shape}."
                )
            if self.X.dtype.kind not in "fiub" or values.dtype.kind not in "fiub":
                raise TypeError(
                    f"X and y must have numeric dtypes, got {self.X.dtype} and {values.dtype}."
                )
        names = self.custom_names
        if names is not None and len(check_feature_names(names)) != self.X.shape[1]:
            raise ValueError(f"X has {self.X.shape[1]} columns, but {len(names)} names.")

    @classmethod
    def from_dataset(cls, data: Any, *, batched: bool = False) -> Self:
        """Build the table of a `Dataset` or `BenchResult`.

        If `batched` is true, the arrays of `data` have a leading replicate axis, and the table
        contains all rows of one replicate before those of the next.
        """
        splits = [data] if data.test is None else [data, data.test]

        def concatenate_rows(arrays: Sequence[Any]) -> np.ndarray:
            if len(arrays) > 1:
                rows = np.concatenate(arrays, axis=1 if batched else 0)
            else:
                rows = np.asarray(arrays[0])
            return rows.reshape(math.prod(rows.shape[:2]), *rows.shape[2:]) if batched else rows

        split_columns = list(map(get_non_feature_columns, splits))
        columns = {
            name: concatenate_rows([arrays[name] for arrays in split_columns])
            for name in split_columns[0]
        }
        if len(splits) > 1:
            is_test = [np.full(np.shape(split.y), split is not data) for split in splits]
            columns[IS_TEST_COLUMN] = concatenate_rows(is_test)
        return cls(concatenate_rows([split.X for split in splits]), columns, data.feature_names)

    def to_dataset(self, n_replicates: int | None = None) -> Dataset:
        """Convert to a `Dataset`, with a leading axis of `n_replicates` unless that is None."""
        batch_shape = () if n_replicates is None else (n_replicates,)
        X = self.X.reshape(*batch_shape, len(self.X) // (n_replicates or 1), self.X.shape[1])
        columns = {
            name[2:-2]: values.reshape(*batch_shape, -1)
            for name, values in self.non_feature_columns.items()
        }
        is_test = columns.pop("test", np.zeros(X.shape[:-1], bool))
        train_count = X.shape[-2] - int(np.count_nonzero(is_test)) // (n_replicates or 1)

        def select_rows(rows: slice, test: Dataset | None = None) -> Dataset:
            extras = {name: values[..., rows] for name, values in columns.items()}
            y = extras.pop("y")
            return Dataset(
                X[..., rows, :], y, extras=extras, test=test, feature_names=self.custom_names
            )

        test = (
            select_rows(slice(train_count, None))
            if IS_TEST_COLUMN in self.non_feature_columns
            else None
        )
        return select_rows(slice(train_count), test)

    @property
    def layout(self) -> ColumnLayout:
        """The names and order of the columns."""
        return ColumnLayout(self.X.shape[1], self.custom_names, tuple(self.non_feature_columns))

    def describe_columns(self) -> dict[str, Any]:
        """Return the shape of X, the dtypes and the column names, as a content record has them."""
        dtypes = [values.dtype.name for values in (self.X, *self.non_feature_columns.values())]
        return {"shape": self.X.shape, "dtypes": dtypes, **self.layout.to_record()}

    def check_integers_fit_float64(self) -> None:
        """Raise ValueError if an integer would be rounded by text readers, which parse float64."""
        for values in (self.X, *self.non_feature_columns.values()):
            if values.dtype.kind in "iu" and max(-int(values.min()), int(values.max())) > 2**53:
                raise ValueError(
                    "Integers beyond 2**53 do not round-trip through CSV or JSON. Use Parquet."
                )
