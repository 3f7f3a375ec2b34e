"""The column types that corruptors need for data whose columns are not standardised."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from synthbench_jax import validation


@dataclasses.dataclass(frozen=True)
class ColumnSchema:
    """The types of a dataset's columns. Data with Gaussian features has no schema.

    Attributes:
        discrete: The indices of the columns that hold codes, indicators or counts.
        dummies: For each categorical variable, the indices of its dummy columns in code order.
        design: The indices of the columns that the experimenter sets, such as arms and times.
    """

    discrete: tuple[int, ...] = ()
    dummies: tuple[tuple[int, ...], ...] = ()
    design: tuple[int, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Stored digests of code that references a `Dataset` include the names in this state.
        return {name: value for name, value in vars(self).items() if name != "design" or value}

    def to_json(self) -> dict[str, Any]:
        """Return the schema as the JSON-compatible dict that metadata stores."""
        record = {"discrete": list(self.discrete), "dummies": [list(x) for x in self.dummies]}
        return {**record, "design": list(self.design)} if self.design else record

    @classmethod
    def from_json(cls, record: Any, column_count: int) -> Self:
        """Read the result of `to_json`, for a dataset with `column_count` columns."""
        name = "metadata['column_schema']"

        def read_indices(values: Any) -> tuple[int, ...]:
            return tuple(
                validation.check_integer(f"Each index in {name}", index, 0, column_count - 1)
                for index in validation.check_list(name, values)
            )

        record = validation.check_record(name, record, ["discrete", "dummies"], ["design"])
        groups = validation.check_list(name, record["dummies"])
        return cls(
            read_indices(record["discrete"]),
            tuple(map(read_indices, groups)),
            read_indices(record.get("design", [])),
        )

    def permute(self, new_indices: Sequence[int]) -> Self:
        """Return the schema after each column j has moved to `new_indices[j]`."""
        return type(self)(
            tuple(sorted(new_indices[j] for j in self.discrete)),
            tuple(tuple(new_indices[j] for j in group) for group in self.dummies),
            tuple(sorted(new_indices[j] for j in self.design)),
        )


def find_indicator_columns(table: np.ndarray) -> tuple[int, ...]:
    """Return the indices of the columns of an (n, p) table that hold only 0, 1 and NaN."""

    def is_indicator(values: np.ndarray) -> np.ndarray:
        return ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)

    candidates = np.flatnonzero(is_indicator(table[:16]))  # Most columns then need no full scan.
    return tuple(candidates[is_indicator(table[:, candidates])].tolist())
