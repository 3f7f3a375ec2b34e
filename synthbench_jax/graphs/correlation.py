"""Correlate the normal scores of a node within each group."""

import dataclasses
from typing import override

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from synthbench_jax import validation
from synthbench_jax.features.gaussian import AR1, Equicorrelated, Gaussian
from synthbench_jax.graphs.partition import Partition
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.pytrees import register_dataclass
from synthbench_jax.outcomes import Noise


@register_dataclass
class CorrelatedNoise(Noise):
    """A `Noise` whose default stream has the given (m,) normal `scores`."""

    scores: Array = dataclasses.field(kw_only=True)

    @override
    def normal(self, name: str = "") -> Array:
        return super().normal(name) if name else self.scores

    @override
    def uniform(self, name: str = "") -> Array:
        limits = jnp.finfo(self.dtype)
        if name:
            return super().uniform(name)
        return jnp.clip(ndtr(self.scores), limits.tiny, 1 - limits.epsneg)


def correlate_scores(correlation: Gaussian, z: Array, groups: Partition) -> Array:
    """Give the (m,) independent N(0, 1) values `z` that correlation within each of `groups`."""
    if size := groups.equal_size:
        correlation.check(size, z.dtype.name)
        stds = jnp.sqrt(correlation.compute_variances(size, z.dtype))
        return (correlation.correlate(z.reshape(-1, size).T) / stds[:, None]).T.ravel()
    if not isinstance(correlation, AR1 | Equicorrelated):
        raise ValueError(
            "A Covariance needs groups of one size. With size_cv, use AR1 or Equicorrelated."
        )
    rho = validation.check_scalar("rho", correlation.rho, z.dtype)
    correlate = _correlate_serially if isinstance(correlation, AR1) else _correlate_equally
    return correlate(rho, z, groups)


def _correlate_serially(rho: Array, z: Array, groups: Partition) -> Array:
    """Run the AR(1) recurrence in every group at once, doubling the lag in each step."""
    positions = groups.positions

    def add_lagged_values(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        values, coefficient = state
        lag = 1 << step
        lagged = lax.dynamic_slice_in_dim(jnp.pad(values, (len(z), 0)), len(z) - lag, len(z))
        return values + jnp.where(positions >= lag, coefficient * lagged, 0), coefficient**2

    innovations = jnp.where(positions == 0, z, jnp.sqrt((1 - rho) * (1 + rho)) * z)
    step_count = (groups.max_size - 1).bit_length()
    return mesh_control_flow.fori_loop(0, step_count, add_lagged_values, (innovations, rho))[0]


def _correlate_equally(rho: Array, z: Array, groups: Partition) -> Array:
    """Scale each group's mean and the deviations from it. A `rho` that is too low gives NaN."""
    sizes = jnp.diff(groups.boundaries).astype(z.dtype)
    sums = jax.ops.segment_sum(z, groups.group_index, groups.group_count, indices_are_sorted=True)
    contrast_std, mean_std = jnp.sqrt(1 - rho), jnp.sqrt(1 + (sizes - 1) * rho)
    return contrast_std * z + groups.expand((mean_std - contrast_std) * sums / sizes)
