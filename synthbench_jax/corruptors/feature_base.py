"""The base class of feature corruptors: severity presets, column selection and random streams."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, final, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.base import is_built_in
from synthbench_jax.components.fields import declare_option
from synthbench_jax.components.jit import component_jit
from synthbench_jax.components.static_values import PresetLevel, StaticString, select_by_level
from synthbench_jax.corruptors.base import Corruptor
from synthbench_jax.corruptors.columns import bind_columns, normalize_column_index
from synthbench_jax.data.column_names import make_proxy_names
from synthbench_jax.data.dataset import Dataset, get_padding_masks
from synthbench_jax.dgps.traced_options import compute_validity, mask_dataset
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.sampling.keys import call_with_compatible_key, derive_stream_key, get_key_words
lazy from synthbench_jax.user_data.corrupt import corrupt_features


class BaseCorruptor(Corruptor, kind="corruptor"):
    """The base class of feature corruptors: pure functions `corruptor(key, data)` that change X.

    A subclass passes `key="name"` in its class statement, declares its options as annotated
    fields, and implements `apply`. It may also set `presets` and override `retained`.

    In the shapes below, X has n rows and p columns, of which c are selected for corruption.

    Args:
        severity: "low", "medium" (the default) or "high". It selects the preset value of each
            option that is None.
        columns: The columns to corrupt, by index or by name. A negative index counts from the end.
            The default, None, selects all continuous columns, and also the discrete ones if
            `any_dtype` is True. It never selects a graph's assignments and times.
    """

    presets: ClassVar[dict[str, tuple[Any, Any, Any]]] = {}
    """The low, medium and high values of each option that has a preset, by option name."""
    appends: ClassVar[bool] = False
    """Whether the result of `apply` is appended to X, instead of replacing the selected columns."""
    any_dtype: ClassVar[bool] = False
    """Whether `apply` only sets values to NaN, and so also suits text, dates and categories."""
    reads_target: ClassVar[bool] = False
    """Whether a built-in corruptor reads `data.y`. A user-defined one always receives it."""

    severity: str = declare_option("medium", position=-1)
    columns: tuple[int | str, ...] | None = declare_option(None, static=True, position=1)

    @override
    def validate(self) -> None:
        level = PresetLevel.from_value("severity", self.severity)
        # A user-defined subclass may branch on the severity, so there it stays static.
        self.set(severity=level if is_built_in(self) else StaticString(level))
        unset_names = [name for name in self.presets if vars(self)[name] is None]
        self.fill_defaults(
            {name: select_by_level(self.presets[name], level) for name in unset_names}
        )
        if self.columns is not None:
            columns = list(map(_check_column, validation.check_list("columns", self.columns)))
            self.set(columns=tuple(columns))
            _require_distinct_columns(columns, columns)

    def apply(self, key: Array, X: Array, data: Dataset) -> Array:
        """Corrupt the selected columns. Every subclass implements this method.

        Args:
            key: A random key from this corruptor's stream.
            X: The selected columns of `data.X`, shape (n, c), as floats.
            data: The dataset before this step. If it holds test rows, `data.training` holds the
                training rows as they were before this step.

        Returns:
            The corrupted values, shape (n, c).
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(key, X, data).")

    def retained(self, before: Array, after: Array) -> Array:
        """Estimate the fraction of each selected column's information that survives corruption.

        The result enters `feature_retention` and `effective_feature_importances` in the metadata.

        Args:
            before: The selected columns before corruption, shape (n, c).
            after: The result of `apply`, shape (n, c).

        Returns:
            Fractions between 0 and 1, shape (c,). The default implementation returns ones.
        """
        return jnp.ones(before.shape[1], before.dtype)

    @final
    def __call__(self, key: Array, data: Dataset) -> Dataset:
        """Corrupt a dataset's features. This is a pure function that JAX can transform.

        Args:
            key: A random key. The corruptor derives a separate stream from it, so the same key may
                be passed to the DGP and to other kinds of corruptor.
            data: A dataset whose X has shape (n, p).

        Returns:
            A copy of `data` with a corrupted X, of shape (n, p), or wider if it adds columns.

        Raises:
            TypeError: If `data` is not a `Dataset`.
            ValueError: If X is not two-dimensional, or `columns` does not match its columns.
        """
        if not isinstance(data, Dataset):
            raise TypeError(
                f"data must be a Dataset, got {type(data).__name__}. "
                "Wrap an array as Dataset(X), or call corrupt(X, metadata, random_state)."
            )
        if np.ndim(data.X) != 2:
            raise ValueError(
                f"X must have shape (n, p), got {np.shape(data.X)}. Use jax.vmap for a batch."
            )
        corruptor, names = self, data.feature_names
        if data.column_schema is not None:
            corruptor = bind_columns(self, data.column_schema, names or (), np.shape(data.X)[1])
        if names is not None and self.appends:
            names = (*names, *make_proxy_names(names, corruptor.select_columns(len(names))))
        feature_mask = get_padding_masks(data.params).get("feature_mask")
        if feature_mask is not None and self.appends:
            raise ValueError(
                f"{type(self).__name__} adds columns, which would lie beyond a task's padding. "
                "It cannot be applied to data from a TaskPrior."
            )
        X = corruptor.canonicalize()._corrupt(get_key_words(key), data)
        if feature_mask is not None:
            X = jnp.where(feature_mask[None], X, 0)
        return mask_dataset(data.replace(X=X, feature_names=names), compute_validity(self))

    @final
    def corrupt(
        self, X: Any, metadata: dict[str, Any], random_state: int, *, y: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Corrupt your own array or DataFrame. No argument is modified.

        Args:
            X: An array, a pandas or Polars DataFrame, or a PyArrow table, of shape (n, p).
            metadata: The metadata that describes X, or `{}`. Pass the metadata from each call to
                the next, so that two calls with the same seed make different draws.
            random_state: The seed.
            y: The targets, shape (n,). They are needed only if the corruption depends on them, as
                with `pivot_col="y"`.

        Returns:
            The corrupted data, of the same type as X, and a copy of `metadata` that records this
            step and has updated importances.

        Raises:
            TypeError: If a selected column has a dtype that the corruptor does not support.
            ValueError: If `columns`, `metadata` or `y` does not match X.
        """
        return corrupt_features(self, X, metadata, random_state, y)

    def adapt_to_schema(self, find_column: Callable[[int | str], int], has_target: bool) -> Self:
        """Adapt the options to a DataFrame or to other data that has a column schema.

        Args:
            find_column: A function that returns the index of a column, given its name or index.
            has_target: Whether the data has a target, to which the name "y" could refer.

        Returns:
            A corruptor whose options refer to columns by index.
        """
        if self.columns is None:
            return self
        return self.replace(columns=[find_column(column) for column in self.columns])

    def with_dummies(self, groups: tuple[tuple[int, ...], ...]) -> Self:
        """Adapt the corruptor to data with dummy-coded categorical variables.

        Args:
            groups: For each categorical variable, the indices of its dummy columns.

        Returns:
            The adapted corruptor. The default implementation returns `self`.
        """
        return self

    def canonicalize(self) -> Self:
        """Return the form that is compiled, in which presets and explicit values are equivalent."""
        severity = StaticString("medium") if is_built_in(self) else self.severity
        return replace_fields(self, severity=severity, left_out=())

    def select_columns(self, column_count: int) -> list[int]:
        """List the columns to corrupt.

        Args:
            column_count: The number of columns in X.

        Returns:
            The c column indices, each from 0 to `column_count - 1`.

        Raises:
            ValueError: If `columns` has a name, an index out of range, or the same column twice.
        """
        if self.columns is None:
            return list(range(column_count))
        indices = [normalize_column_index("columns", j, column_count) for j in self.columns]
        _require_distinct_columns(indices, list(self.columns))
        return indices

    def extract_columns(self, X: Array, indices: list[int]) -> Array:
        """Extract columns from a matrix, without a copy if all are selected in order.

        Args:
            X: A matrix of shape (n, p).
            indices: The indices of c columns.

        Returns:
            Those columns, shape (n, c).
        """
        return X if indices == list(range(X.shape[1])) else X.T[np.array(indices, np.int32)].T

    @override
    def get_params(self) -> dict[str, Any]:
        columns = None if self.columns is None else list(self.columns)
        return {**super().get_params(), "columns": columns}

    def get_training_columns(self, X: Array, data: Dataset) -> Array:
        """Get the selected columns of the training rows, whose statistics also apply to test rows.

        Args:
            X: The selected columns that `apply` received, shape (n, c).
            data: The dataset that `apply` received.

        Returns:
            An array of shape (number of training rows, c), with NaN in any padding rows.
        """
        if data.training is not data:
            X = self.extract_columns(data.training.X, self.select_columns(data.X.shape[1])).astype(
                X.dtype
            )
        return data.training.rows.mask_padding(X.T, jnp.nan).T

    @component_jit()
    def _corrupt(self, key: Array, data: Dataset) -> Array:
        """Return the corrupted X, computed in (p, n) layout so that loops over rows vectorise."""

        def corrupt_transposed(columns: Array) -> Array:
            return self._corrupt_selected_columns(key, data.replace(X=columns.T)).T

        return call_without_fusion(corrupt_transposed, data.X.T).T

    def _corrupt_selected_columns(self, key: Array, data: Dataset) -> Array:
        """Return `data.X` with the result of `apply` in the selected columns, or appended to it."""
        X = data.X if jnp.issubdtype(data.X.dtype, jnp.floating) else data.X.astype(jnp.float32)
        indices = self.select_columns(X.shape[1])
        if not indices:
            return X
        compute_dtype = jnp.float64 if X.dtype.itemsize == 8 else jnp.float32
        before = self.extract_columns(X, indices).astype(compute_dtype)
        stream_key = derive_stream_key(key, f"corruptor/{self.stream_name}")
        after = call_with_compatible_key(lambda key: self.apply(key, before, data), stream_key)
        if jnp.shape(after) != before.shape:
            raise ValueError(
                f"{type(self).__name__}.apply must return shape {before.shape}, "
                f"got {jnp.shape(after)}."
            )
        after = after.astype(X.dtype)
        if self.appends:
            return jnp.concatenate([X.T, after.T]).T
        if indices == list(range(X.shape[1])):
            return after
        return X.T.at[np.array(indices, np.int32)].set(after.T, unique_indices=True).T


def _check_column(column: Any) -> int | str:
    """Return one entry of the `columns` option as a built-in `str` or `int`."""
    if isinstance(column, str):
        return str(column)
    return validation.check_integer("each index in columns", column, None)


def _require_distinct_columns(identifiers: list[Any], columns: list[Any]) -> None:
    """Raise `ValueError`, quoting the option `columns`, if `identifiers` has a duplicate."""
    if len(set(identifiers)) < len(identifiers):
        raise ValueError(f"columns must name each column at most once, got {columns}.")
