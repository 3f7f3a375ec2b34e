"""Features that are resampled from the rows of a user's table."""

from typing import override

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_derived, declare_option
from synthbench_jax.data.column_schema import find_indicator_columns
from synthbench_jax.features import precision
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.numerics.functions import compute_mean_and_std, normal_cdf
from synthbench_jax.validation import NumericArray

# A row index comes from 32 random bits. One float32 normal value cannot supply that many uniformly.
_BITS_PER_NORMAL = (11, 11, 10)


class Resampled(FeatureLaw, key="resampled"):
    """Features whose rows are drawn with replacement from a table.

    Population quantities are exact averages over the table. Metadata stores only the table's digest
    and column names, so replay needs `replay(metadata, table=...)`.

    Args:
        table: An (N, p) array or DataFrame of numbers or booleans, with no missing values.
        names: The p column names. It is keyword-only. The default is a DataFrame's column names if
            they are all strings, and otherwise None.
    """

    table: NumericArray = declare_option(store_as_digest=True)
    names: tuple[str, ...] | None = declare_option(None, static=True, position=KEYWORD_ONLY)  # type: ignore[misc]
    indicator_columns: tuple[int, ...] = declare_derived(())
    rounding_faults: tuple[precision.RoundingFault, ...] = declare_derived(())

    @override
    def validate(self) -> None:
        table, names = self.table, self.names
        if (
            hasattr(table, "columns")
            and names is None
            and all(isinstance(name, str) for name in table.columns)
        ):
            names = tuple(table.columns)
        if not validation.is_traced(table):
            table = validation.check_real_table("table", table)
            self.set(indicator_columns=find_indicator_columns(np.asarray(table)))
            faults = precision.find_table_faults(np.asarray(table, np.float64), self.table)
            self.set(rounding_faults=faults)
        if names is not None and len(names) != table.shape[1]:
            raise ValueError(
                f"table has {table.shape[1]} columns, but names has {len(names)} entries."
            )
        self.set(table=table, names=names)

    @override
    def find_discrete_columns(self, n_features: int) -> tuple[int, ...]:
        return self.indicator_columns

    @override
    def fixed_width(self) -> int:
        return self.table.shape[-1]

    @override
    def check(self, n_features: int, dtype: str) -> None:
        super().check(n_features, dtype)
        precision.require_representable(self.rounding_faults, self.names, dtype)

    @override
    def n_normals(self, n_features: int) -> int:
        return len(_BITS_PER_NORMAL)

    @override
    def from_normals(self, Z: Array) -> Array:
        random_bits = jnp.zeros(len(Z), jnp.uint32)
        for z, bit_count in zip(Z.T, _BITS_PER_NORMAL, strict=True):
            digit = jnp.clip(normal_cdf(z) * 2**bit_count, 0, 2**bit_count - 1).astype(jnp.uint32)
            random_bits = random_bits << bit_count | digit
        row_indices = lax.mulhi(random_bits, np.uint32(len(self.table))).astype(jnp.int32)
        return self.get_population(Z.dtype).at[row_indices].get(mode="promise_in_bounds")

    @override
    def get_population(self, dtype: DTypeLike) -> Array:
        return jnp.asarray(self.table, dtype)

    @override
    def moments(self, n_features: int, dtype: DTypeLike) -> tuple[Array, Array]:
        mean, std = compute_mean_and_std(self.get_population(dtype).T)
        return mean[:, 0], std[:, 0]
