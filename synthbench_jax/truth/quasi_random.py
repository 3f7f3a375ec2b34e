"""Randomised quasi-Monte Carlo samples, which need far fewer evaluations than random ones."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
lazy from scipy.stats import qmc

from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.numerics.functions import normal_quantile
from synthbench_jax.sampling import samplers

_MAX_DIMENSIONS = 256  # Beyond these, a few thousand Sobol points are no better than random ones.


@functools.cache
def _compute_generators(dimension_count: int, point_count: int) -> np.ndarray:
    """Return the Sobol points with indices 1, 2, 4, ... below `point_count`, as uint32 fractions.

    Every other point of the sequence is an XOR of these.
    """
    points = qmc.Sobol(dimension_count, scramble=False, bits=32).random(point_count)
    return (points[2 ** np.arange(point_count.bit_length() - 1)] * 2**32).astype(np.uint32)


def generate_sobol_sequence(dimension_count: int, point_count: int) -> Array:
    """Return the first `point_count` Sobol points, a power of two, as uint32 fractions.

    The shape is (min(`dimension_count`, 256), `point_count`).
    """
    indices = jnp.arange(point_count, dtype=jnp.uint32)[None]
    generators = _compute_generators(min(dimension_count, _MAX_DIMENSIONS), point_count)
    terms = (generator[:, None] * (indices >> bit & 1) for bit, generator in enumerate(generators))
    return functools.reduce(jnp.bitwise_xor, terms)


def draw_normals(key: Array, sequence: Array, dimension_count: int, dtype: DTypeLike) -> Array:
    """Return standard normals, (`dimension_count`, n), from a Sobol `sequence` of n points.

    The key selects a random digital shift of the sequence. Any dimensions that the sequence lacks
    are pseudo-random.
    """

    def transform_to_normals(sequence: Array, shifts: Array) -> Array:
        top_bits = ((sequence ^ shifts) >> 9).astype(jnp.int32)
        return normal_quantile((top_bits.astype(dtype) + 0.5) * 2.0**-23)

    shifts = samplers.draw_bits(key, (len(sequence),))[:, None]
    quasi_normals = call_without_fusion(transform_to_normals, sequence, shifts)
    if dimension_count == len(sequence):
        return quasi_normals
    remaining_shape = (dimension_count - len(sequence), sequence.shape[1])
    return jnp.concatenate([quasi_normals, samplers.normal(key, remaining_shape, dtype)])
