"""The base class of feature distributions."""

from typing import ClassVar, final

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from synthbench_jax.components.base import Component
from synthbench_jax.components.jit import component_jit
from synthbench_jax.data.column_names import reorder_columns_by_name
from synthbench_jax.dist.parameters import broadcast_floats
from synthbench_jax.numerics.functions import compute_mean_and_std
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import derive_fixed_key

_MOMENT_ROW_COUNT = 2048


class FeatureLaw(Component, kind="features"):
    """The distribution of a row of X, as a transform of independent standard normal values.

    Every feature distribution starts from the same normal values, so conditions keep their common
    random numbers.

    A subclass passes `key="name"` in its class statement, declares its options as annotated fields,
    and defines `from_normals`. It may also set `names`, `independent` and `symmetric`, and override
    `n_normals`, `fixed_width`, `check`, `moments` and `find_discrete_columns`.
    """

    independent: ClassVar[bool] = False
    """Whether the columns are independent. Sobol indices require this, or Gaussian features."""
    symmetric: ClassVar[bool] = False
    """Whether -X has the same distribution as X, which some closed forms use."""
    gaussian: ClassVar[bool] = False
    """Whether this is a built-in Gaussian class. Random functions standardise any other columns."""
    names: ClassVar[tuple[str, ...] | None] = None
    """The column names, which also fix `n_features`. A field or a property may define them."""
    dummies: ClassVar[tuple[range, ...]] = ()
    """The index ranges of indicator columns, one range for each categorical variable."""

    def from_normals(self, Z: Array) -> Array:
        """Transform standard normal values into rows. Every subclass defines this.

        It receives all the rows of a dataset at once, so it may use the row index. Calibration
        calls it too, so it must accept any row count.

        Args:
            Z: Independent N(0, 1) values, (n, `n_normals(p)`).

        Returns:
            The rows, (n, p).
        """
        raise NotImplementedError(f"{type(self).__name__} must define from_normals(Z).")

    def compute_normal_scores(self, Z: Array) -> Array:
        """Compute the standard normal scores whose tails produce this distribution's rare rows.

        Args:
            Z: Independent N(0, 1) values, (`n_normals(p)`, n).

        Returns:
            A linear function of `Z`, with the same shape. The default is `Z`.
        """
        return Z

    def n_normals(self, n_features: int) -> int:
        """Count the normal values that `from_normals` needs for one row.

        Args:
            n_features: The number of columns, p.

        Returns:
            The number of columns of `Z`. The default is `n_features`.
        """
        return n_features

    def fixed_width(self) -> int | None:
        """Get the number of columns, if this distribution fixes it.

        Returns:
            The required `n_features`, or None if any is allowed. By default `names` decides.
        """
        return None if self.names is None else len(self.names)

    def check(self, n_features: int, dtype: str) -> None:
        """Check that this distribution can produce the requested columns.

        Args:
            n_features: The requested number of columns.
            dtype: The requested precision, "float32" or "float64".

        Raises:
            ValueError: If it cannot. The default only compares `n_features` with `fixed_width()`.
        """
        if self.fixed_width() not in (None, n_features):
            raise ValueError(
                f"{type(self).__name__} has {self.fixed_width()} columns, but "
                f"n_features={n_features}. Omit n_features."
            )

    def find_discrete_columns(self, n_features: int) -> tuple[int, ...]:
        """Find the columns that arithmetic corruptors skip by default.

        Args:
            n_features: The number of columns, p.

        Returns:
            The column indices. By default they are the dummy columns of categorical variables.
        """
        return tuple(index for group in self.dummies for index in group)

    def get_population(self, dtype: DTypeLike) -> Array | None:
        """Get every possible row, if there are finitely many and they are equally likely.

        Args:
            dtype: The dtype of the result.

        Returns:
            The (N, p) rows, over which population quantities are exact averages, or None.
        """
        return None

    def log_density(self, X: Array) -> Array:
        """Compute the log density for `log_prob`, which has already checked its argument.

        Args:
            X: The rows, (n, p).

        Returns:
            The log density of each row, (n,).

        Raises:
            ValueError: If the distribution has no density, which is the default.
        """
        raise ValueError(f"{type(self).__name__} has no density, so log_prob is undefined.")

    @final
    def log_prob(self, X: ArrayLike) -> Array:
        """Evaluate the log density, for example to get the density ratio under covariate shift.

        Args:
            X: Rows (n, p), or one row (p,). A DataFrame's columns are matched to `names`.

        Returns:
            The log density of each row, (n,), or () for one row.

        Raises:
            ValueError: If `X` has the wrong shape, or if the distribution has no density. The
                Gaussian classes and copulas with continuous marginals have one.
        """
        if not isinstance(X, Array):
            X = np.asarray(reorder_columns_by_name(X, self.names), float)
        (rows,) = broadcast_floats(X)
        if rows.ndim not in (1, 2):
            raise ValueError(f"X must have shape (n, p), got {rows.shape}.")
        self.check(rows.shape[-1], rows.dtype.name)
        return _compute_log_density(self, jnp.atleast_2d(rows)).reshape(rows.shape[:-1])

    def moments(self, n_features: int, dtype: DTypeLike) -> tuple[Array, Array]:
        """Compute the column moments by which a random function standardises its inputs.

        They may be approximate. The default estimates them from 2,048 fixed rows.

        Args:
            n_features: The number of columns, p.
            dtype: The dtype of the results.

        Returns:
            The means and the standard deviations, each (p,).
        """
        shape = self.n_normals(n_features), _MOMENT_ROW_COUNT
        Z = samplers.normal(derive_fixed_key("moments"), shape, dtype)
        mean, std = compute_mean_and_std(jnp.asarray(self.from_normals(Z.T), dtype).T)
        return mean[:, 0], std[:, 0]


@component_jit()
def _compute_log_density(features: FeatureLaw, X: Array) -> Array:
    """Run `features.log_density(X)` as a compiled program."""
    return features.log_density(X)
