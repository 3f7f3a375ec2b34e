"""The `Dataset` container that DGPs and corruptors return."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

import jax
from jax import Array
from jax.typing import ArrayLike
lazy import pandas as pd

from synthbench_jax.data.column_names import get_named_column, list_column_names
from synthbench_jax.data.column_schema import ColumnSchema
from synthbench_jax.data.dataframes import build_dataframe
from synthbench_jax.data.params import Params, format_arrays
from synthbench_jax.data.row_count import RowCount
from synthbench_jax.jax_utils import pytrees

ROW_FIELDS = ("X", "y", "signal", "X_clean", "y_clean")
"""The fields that are a single array with one row for each sample."""
ARRAY_FIELDS = (*ROW_FIELDS, "extras", "truth", "params", "test")
"""The fields that contain arrays. Results, batches and file writers iterate over these."""
_STATIC_FIELDS = ("n_classes", "feature_names", "column_schema", "target_name")
_CONTEXT_FIELDS = ("dgp", "training", "rows")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class OnDemand:
    """A static placeholder for `Dataset.dgp`, whose `get` is called when the DGP is read."""

    get: Callable[[], object]


class Dataset:
    """One dataset with its ground truth, as an immutable pytree.

    `X, y = data` unpacks it, and `data["age"]` is a column by name. Under `jax.vmap`, every array
    gains a leading axis. A user-defined DGP builds one in `sample`, where only `X` is required.

    Args:
        X: (n, p) features.
        y: (n,) targets or class labels.
        signal: The noise-free function values, (n,) or (n, K).
        params: The true function.
        X_clean: (n, p) features before corruption. None means the same as `X`.
        y_clean: (n,) targets before corruption. None means the same as `y`.
        n_classes: The number of classes K, if `y` contains class labels.
        extras: Further observed columns by name, such as an event indicator.
        truth: Unobserved values by name, of any shape.
        test: A `Dataset` of test rows from the same function.
        feature_names: The names of the p columns.
        target_name: The name of y. If it is set, `to_pandas` names every column plainly.
        column_schema: Which columns are discrete. The package sets this.
        dgp: The DGP that generated the rows. A study sets this.
        training: The training rows, if these are test rows. A pipeline sets this for corruptors.
        rows: The number of valid rows, if the arrays are padded. The package sets this.

    Attributes:
        X: (n, p) features, including any columns that a corruptor appended.
        y: (n,) targets, or int32 class labels.
        signal: The noise-free f(X_clean): (n,), or (n, K) under softmax, or None.
        params: The true function.
        extras: Further observed columns by name. Each is also an attribute, such as `data.event`.
        truth: Unobserved values by name, of any shape.
        n_classes: The number of classes K, or None unless `y` contains class labels. It is static.
        feature_names: The names of the columns, or None. It is static.
        target_name: The name of y, or None. It is static.
        column_schema: Which columns are discrete, or None if the columns are standardised. It is
            static.
    """

    X: Array
    y: Array
    signal: Array
    params: Params
    extras: dict[str, Array]
    truth: dict[str, Array]
    n_classes: int | None
    feature_names: tuple[str, ...] | None
    target_name: str | None = None
    column_schema: ColumnSchema | None

    def __init__(
        self,
        X: ArrayLike | None,
        y: ArrayLike | None = None,
        signal: ArrayLike | None = None,
        params: Params | None = None,
        X_clean: ArrayLike | None = None,
        y_clean: ArrayLike | None = None,
        n_classes: int | None = None,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        truth: Mapping[str, ArrayLike] | None = None,
        test: Dataset | None = None,
        feature_names: tuple[str, ...] | None = None,
        target_name: str | None = None,
        column_schema: ColumnSchema | None = None,
        dgp: object = None,
        training: Dataset | None = None,
        rows: RowCount | None = None,
    ) -> None:
        arguments = locals()
        # A program that returns one array twice copies it, so a duplicate of a field is None.
        vars(self).update(
            {name: arguments[name] for name in (*ARRAY_FIELDS, *_STATIC_FIELDS, *_CONTEXT_FIELDS)},
            extras=dict(extras or {}),
            truth=dict(truth or {}),
            test=test and pytrees.replace_fields(test, params=None),
        )

    @property
    def X_clean(self) -> Array:
        """The (n, p) features before corruption. Without corruption, it is `X` itself."""
        return self.X if vars(self)["X_clean"] is None else vars(self)["X_clean"]

    @property
    def y_clean(self) -> Array:
        """The (n,) targets before corruption. Without corruption, it is `y` itself."""
        return self.y if vars(self)["y_clean"] is None else vars(self)["y_clean"]

    @property
    def test(self) -> Dataset | None:
        """A `Dataset` of `n_test` new rows with the same `params`, or None without `n_test`."""
        return (test := vars(self)["test"]) and pytrees.replace_fields(test, params=self.params)

    @property
    def dgp(self) -> Any:
        """The DGP of these rows if a study or `replace` has set it, and otherwise None."""
        dgp = vars(self)["dgp"]
        return dgp.get() if isinstance(dgp, OnDemand) else dgp

    @property
    def training(self) -> Dataset:
        """The training rows if a corruptor receives test rows, and otherwise this dataset."""
        return vars(self)["training"] or self

    @property
    def rows(self) -> RowCount:
        """The number of valid rows. Only built-in corruptors receive arrays with padding."""
        return vars(self)["rows"] or RowCount(len(self.y if self.X is None else self.X))

    def __getattr__(self, name: str) -> Array:
        extras = {**get_padding_masks(vars(self).get("params")), **(vars(self).get("extras") or {})}
        if name not in extras:
            raise AttributeError(f"Dataset has no {name!r}. Its extras are {list(extras)}.")
        return extras[name]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        pytrees.reject_assignment(self, name)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.X, self.y))

    def __getitem__(self, name: str) -> Array:
        """Select a column by name.

        Args:
            name: The name of a feature, of y, or of a value in `extras` or `truth`.

        Returns:
            The (n,) column, with any leading axes of a batch.

        Raises:
            KeyError: If there is no such column.
        """
        return get_named_column(self, name)

    def __contains__(self, name: object) -> bool:
        return name in list_column_names(self)

    def __getstate__(self) -> dict[str, Any]:
        # Stored digests of code that references a `Dataset` include the names in its state.
        return {k: x for k, x in vars(self).items() if k != "target_name" or x is not None}

    def to_pandas(self) -> pd.DataFrame:
        """Copy the observed training rows into a pandas DataFrame.

        Returns:
            A DataFrame with n rows. Its columns are the features, `__y__`, and each extra with the
            shape of `y`, such as `__event__`. Data from a `GraphDGP` has its own names, such as
            `y`, `event` and `site`.

        Raises:
            ValueError: If `X` is not (n, p), as in a batch of datasets.
        """
        return build_dataframe(self)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        Replacing `X` or `y` does not change `X_clean` or `y_clean`.

        Args:
            **changes: New values, by the names of the constructor's parameters.

        Returns:
            A new `Dataset`.
        """
        clean_fields = {
            f"{name}_clean": getattr(self, f"{name}_clean") for name in "Xy" if name in changes
        }
        return type(self)(**{**vars(self), **clean_fields, **changes})

    __replace__ = replace

    def __repr__(self) -> str:
        arrays = {"X": self.X, "y": self.y, "signal": self.signal, **self.extras}
        return f"Dataset({format_arrays(arrays)})"


pytrees.register_class(Dataset, (*ARRAY_FIELDS, *_CONTEXT_FIELDS), _STATIC_FIELDS)


def get_padding_masks(params: Params | None) -> dict[str, Array]:
    """Return those of `feature_mask` and `class_mask` that `params` has. They exclude padding."""
    arrays = getattr(params, "arrays", {})
    return {name: arrays[name] for name in ("feature_mask", "class_mask") if name in arrays}


def get_stored_fields(data: Dataset) -> dict[str, Any]:
    """Return the array fields of `data` by name, omitting those that are stored as None."""
    return {name: value for name in ARRAY_FIELDS if (value := vars(data)[name]) is not None}


def attach_dgps(data: Dataset, dgp: object, test_dgp: object) -> Dataset:
    """Return a copy of `data` whose `dgp` is `dgp`, and whose test rows' `dgp` is `test_dgp`."""
    test = vars(data)["test"]
    return pytrees.replace_fields(
        data, dgp=dgp, test=test and pytrees.replace_fields(test, dgp=test_dgp)
    )
