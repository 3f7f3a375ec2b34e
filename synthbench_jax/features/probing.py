"""Find the columns that a function of X depends on, by evaluating it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.features import marginals
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.sampling import samplers
from synthbench_jax.sampling.keys import derive_fixed_key

_PAIR_COUNT = 2**11
_MIN_TABLE_PAIR_COUNT = 2**14
_GAUSSIAN_TAIL_SCALE = 4  # Rows with this standard deviation find a dependence in the tails.
_PERTURBED_ROW_COUNT = 256
_PERTURBATION = 2.0**-10  # As a proportion of the difference between two rows.
_MAX_ROUNDING_ERROR = 32  # In units of the dtype's epsilon times max(1, |f|).


class _RowPairs(NamedTuple):
    """Rows (n, p), rows (n, p) that supply replacement values, and each pair's weight (n,)."""

    rows: Array
    replacements: Array
    weights: Array


def probe_importances(
    function: Callable[[Array], Array], features: FeatureLaw, n_features: int, dtype: str
) -> Array:
    """Return the mean squared change in `function` when one column at a time is resampled, (p,).

    It is exactly 0 for a column that changes the function by no more than its rounding error.
    """
    build_pairs = _build_gaussian_pairs if features.gaussian else _build_weighted_pairs
    rows, replacements, weights = build_pairs(features, n_features, dtype)
    pair_count, perturbed_count = len(rows), _PERTURBED_ROW_COUNT
    perturbed = rows[:perturbed_count] + _PERTURBATION * (
        replacements[:perturbed_count] - rows[:perturbed_count]
    )
    rows = jnp.concatenate([rows, rows[:perturbed_count]])
    replacements = jnp.concatenate([replacements, perturbed])
    columns = jnp.arange(n_features, dtype=jnp.int32)

    def probe_column(baseline: Array, column: Array) -> tuple[Array, tuple[Array, Array]]:
        values = function(jnp.where(columns[None] == column, replacements, rows)).astype(dtype)
        # The baseline comes from this loop too, so that an ignored column gives the same bits.
        baseline = jnp.where(column < 0, values, baseline)
        is_equal = (values == baseline) | (jnp.isnan(values) & jnp.isnan(baseline))
        changes = jnp.where(is_equal, 0, jnp.abs(values - baseline))
        changes, perturbation_changes = jnp.split(changes, [pair_count])

        # Rounding error is small, and a small step in the input changes it as much as a large one.
        magnitudes = jnp.fmax(jnp.abs(baseline[:pair_count]), 1)
        is_small = (changes / magnitudes <= _MAX_ROUNDING_ERROR * jnp.finfo(dtype).eps).all()
        is_rounding = is_small & (4 * perturbation_changes.sum() > changes[:perturbed_count].sum())
        is_read = (changes != 0).any() & ~is_rounding
        return baseline, (is_read, jnp.nan_to_num(weights * changes * changes, posinf=0).sum())

    indices = jnp.arange(-1, n_features, dtype=jnp.int32)
    initial_baseline = mesh_control_flow.cast_carry(
        jnp.zeros(len(rows), dtype), lambda baseline: probe_column(baseline, indices[0])
    )
    is_read, mean_squares = (
        values[1:] for values in lax.scan(probe_column, initial_baseline, indices)[1]
    )
    minimum = 1e-9 * mean_squares.max() + 1e-30
    return jnp.where(is_read, jnp.maximum(mean_squares, minimum), 0)


def _build_gaussian_pairs(features: FeatureLaw, n_features: int, dtype: str) -> _RowPairs:
    """Pair random rows, and append the same pairs with a larger scale and a weight of 0."""
    shape = features.n_normals(n_features), 2 * _PAIR_COUNT
    Z = samplers.normal(derive_fixed_key("probes"), shape, dtype, name="features")
    halves = jnp.split(features.from_normals(Z.T), 2)
    mean = halves[0].mean(axis=0, keepdims=True)
    rows, replacements = (
        jnp.concatenate([X, mean + _GAUSSIAN_TAIL_SCALE * (X - mean)]) for X in halves
    )
    weights = jnp.pad(jnp.full(_PAIR_COUNT, 1 / _PAIR_COUNT, dtype), (0, _PAIR_COUNT))
    return _RowPairs(rows, replacements, weights)


def _build_weighted_pairs(features: FeatureLaw, n_features: int, dtype: str) -> _RowPairs:
    """Pair weighted rows that include rare values. Every value is in its column's support."""
    rows, weights = marginals.draw_weighted_rows(features, n_features, dtype)
    if features.get_population(dtype) is None:
        extreme_rows = marginals.draw_extreme_rows(features, n_features, _PAIR_COUNT, dtype)
        rows, weights = jnp.concatenate([rows, extreme_rows]), jnp.pad(weights, (0, _PAIR_COUNT))
    else:
        repeat_count = -(-_MIN_TABLE_PAIR_COUNT // len(rows))
        rows, weights = jnp.tile(rows, (repeat_count, 1)), jnp.tile(weights, repeat_count)
    partners = np.random.default_rng(0).permutation(len(rows)).astype(np.int32)
    weights = weights * weights[partners]
    return _RowPairs(rows, rows[partners], weights / weights.sum())
