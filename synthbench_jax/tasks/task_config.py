"""Draw the properties of a task that do not depend on its DGP: columns, classes and noise."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax.data.params import Arrays
from synthbench_jax.numerics.functions import normalise_weights
from synthbench_jax.sampling import samplers

_MAX_LEVELS = 8  # A categorical column's codes then fit in one uint32, at four bits each.
_BALANCED_PROPORTION = 0.4  # This proportion of the rows is divided equally among the classes.


@dataclasses.dataclass(frozen=True)
class TaskRanges:
    """The options of a `TaskPrior`, as arrays where they may be traced."""

    n_features: tuple[int, int]
    n_classes: tuple[int, int] | None
    snr: Array
    categorical: Array
    missing: Array

    def is_valid(self) -> Array:
        """Return whether the options are in range, which `validate` cannot tell if traced."""
        proportions = jnp.append(self.missing, self.categorical)
        are_proportions_valid = ((proportions >= 0) & (proportions <= 1)).all()
        return are_proportions_valid & (self.missing < 1).all() & (self.snr > 0).all()

    def draw_task(
        self, key: Array, source_count: int, has_fixed_function: Array, fixed_class_count: Array
    ) -> Arrays:
        """Draw the arrays that describe one task.

        Args:
            key: A PRNG key.
            source_count: The number of source columns, from which the task takes its own.
            has_fixed_function: Whether the function is fixed. All active columns are then relevant.
            fixed_class_count: The number of classes that the DGP dictates, or 0.

        Returns:
            Arrays by name. Column j of the task is source `sources[j]`, and `levels` and `codes`
            are indexed by source.
        """
        (min_columns, P), dtype = self.n_features, self.snr.dtype
        u = samplers.uniform(key, (6,), dtype)
        per_column = samplers.uniform(key, (3 + _MAX_LEVELS, source_count), dtype, name="columns")
        active_count = _convert_to_integer(u[0], min_columns, P)
        is_active = jnp.arange(P, dtype=jnp.int32) < active_count
        sources = jnp.argsort(jnp.where(is_active, per_column[0, :P], 2)).astype(jnp.int32)
        levels = _convert_to_integer(per_column[1] ** 2, 2, _MAX_LEVELS)
        levels = jnp.where(per_column[2] < self.categorical, levels, 0)
        codes = _rank_prefix(per_column[3:].T, levels[:, None]).astype(jnp.uint32)
        shifts = 4 * jnp.arange(_MAX_LEVELS, dtype=jnp.uint32)[None]
        snr = self.snr[0] * (self.snr[1] / self.snr[0]) ** u[2]
        min_relevant = jnp.where(has_fixed_function, active_count, jnp.minimum(active_count, 2))
        task = {
            "feature_mask": is_active,
            "sources": sources,
            "n_relevant": _convert_to_integer(u[1], min_relevant, active_count),
            "levels": levels,
            "codes": (codes << shifts).sum(axis=1, dtype=jnp.uint32),
            "n_levels": jnp.where(is_active, levels[sources], 0),
            "snr": snr,
            "noise_std": lax.rsqrt(1 + snr),
            "missing_rate": self.missing[0] + u[3] * (self.missing[1] - self.missing[0]),
        }
        if self.n_classes is None:
            return task
        K, random_class_count = self.n_classes[1], _convert_to_integer(u[4], *self.n_classes)
        class_count = jnp.where(fixed_class_count > 0, fixed_class_count, random_class_count)
        class_mask = jnp.arange(K, dtype=jnp.int32) < class_count
        per_class = samplers.uniform(key, (2, K), dtype, name="classes")
        imbalanced = normalise_weights(jnp.where(class_mask, jnp.exp(4 * u[5] * per_class[0]), 0))
        balanced = normalise_weights(class_mask.astype(dtype))
        proportions = _BALANCED_PROPORTION * balanced + (1 - _BALANCED_PROPORTION) * imbalanced
        labels = _rank_prefix(per_class[1], class_count)
        return {**task, "class_mask": class_mask, "shares": proportions, "labels": labels}


def bin_columns(z: Array, levels: Array, codes: Array | None) -> Array:
    """Cut each standardised column of z (c, n) into `levels` bins of equal width, unless that is 0.

    A value becomes its bin's standardised midpoint, or its bin's code if `codes` is given.
    """
    count = levels[:, None].astype(z.dtype)
    bin_index = jnp.clip(jnp.floor((z * 12**-0.5 + 0.5) * count), 0, jnp.maximum(count - 1, 0))
    if codes is None:
        values = (bin_index - (count - 1) / 2) * lax.rsqrt(jnp.maximum(count**2 - 1, 1) / 12)
    else:
        shift = 4 * bin_index.astype(jnp.int32).astype(jnp.uint32)
        values = (codes[:, None] >> shift & 15).astype(jnp.int32).astype(z.dtype)
    return jnp.where(count > 0, values, z)


def _convert_to_integer(u: Array, low: int | Array, high: int | Array) -> Array:
    """Map uniform values u in (0, 1) to integers from `low` to `high`, inclusive."""
    return jnp.minimum(low + (u * jnp.asarray(high - low + 1, u.dtype)).astype(jnp.int32), high)


def _rank_prefix(u: Array, count: Array) -> Array:
    """Rank the first `count` values along a short last axis. The others keep their index.

    For uniform u, that is a random permutation of those first `count` indices.
    """
    index = lax.broadcasted_iota(jnp.int32, u.shape, u.ndim - 1)
    score = jnp.where(index < count, u, 2)
    value, other = score[..., None], score[..., None, :]
    is_before = jnp.where(index[..., None, :] < index[..., None], other <= value, other < value)
    return is_before.sum(axis=-1, dtype=jnp.int32)
