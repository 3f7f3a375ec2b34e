"""Fast random draws whose values do not depend on JAX's version or flags.

The generator is Philox. `jax.random` uses one of every four words that Philox computes. Using all
four, and both halves of each Box-Muller pair, makes a normal draw several times cheaper.

A value depends on its row and its index along the last axis, never on the shape. So a larger
matrix extends a smaller one. The last axis should be the long one.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.numerics.functions import cospi_sinpi
from synthbench_jax.sampling.keys import get_key_words, hash_stream_name
from synthbench_jax.sampling.philox import Words, philox


def _to_unit_interval(high: Array, low: Array, dtype: DTypeLike) -> Array:
    """Map the top 31 bits of `high` to (0, 1]. For float64, `low` supplies further bits."""
    offset = 0.5 if dtype == np.float32 else (low.astype(dtype) + 0.5) * 2.0**-32
    return ((high >> 1).astype(jnp.int32).astype(dtype) + offset) * 2.0**-31


def _select_lane(words: Words, lane: Array) -> Array:
    """Select elementwise from the four arrays `words`, by the index `lane` in 0..3."""
    a, b, c, d = words
    return jnp.where(lane < 2, jnp.where(lane == 0, a, b), jnp.where(lane == 2, c, d))


def _convert_to_bits(high: Words, low: Words, lane: Array, dtype: DTypeLike) -> Array:
    """Return the Philox word of each lane. `low` and `dtype` are unused."""
    return _select_lane(high, lane)


def _convert_to_uniforms(high: Words, low: Words, lane: Array, dtype: DTypeLike) -> Array:
    """Convert the Philox word of each lane to a uniform value strictly between 0 and 1."""
    below_one = 1 - float(np.finfo(dtype).epsneg)
    values = _to_unit_interval(_select_lane(high, lane), _select_lane(low, lane), dtype)
    return jnp.minimum(values, below_one)


def _convert_to_normals(high: Words, low: Words, lane: Array, dtype: DTypeLike) -> Array:
    """Convert each counter's four Philox words to four normal values, by two Box-Muller pairs."""

    def select_pair_member(i: int) -> Words:
        return [jnp.where(lane < 2, words[i], words[i + 2]) for words in (high, low)]

    radius_words, angle_words = select_pair_member(0), select_pair_member(1)
    radius = jnp.sqrt(-2 * jnp.log(_to_unit_interval(radius_words[0], radius_words[1], dtype)))
    # The lowest bit is not part of the radius, so it can select the half circle.
    radius = jnp.where(radius_words[0] & 1, radius, -radius)
    cos, sin = cospi_sinpi(_to_unit_interval(angle_words[0], angle_words[1], dtype) - 0.5)
    return radius * jnp.where(lane & 1, sin, cos)


@component_jit(3, 4, 5)
def _draw_array(
    key: Array,
    name_hash: Array | np.uint32,
    first: Array | int,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    convert: Callable[..., Array],
) -> Array:
    """Draw a random array, with one Philox counter for every four values along the last axis.

    Args:
        key: The (2,) uint32 key data.
        name_hash: The hash of the stream's name, which is part of each counter.
        first: The index of the first value along the last axis, a multiple of 4.
        shape: The shape of the result.
        dtype: The dtype of the result.
        convert: One of the `_convert_to_*` functions, which sets the distribution.
    """
    row_count, length = math.prod(shape[:-1]), shape[-1] if shape else 1
    counters_per_row = max(1, -(-length // 4))
    if length >= 2**31 or row_count * counters_per_row >= 2**32:
        gigabytes = row_count * length * np.dtype(dtype).itemsize / 1e9
        raise MemoryError(
            f"A random array of shape {shape} would take {gigabytes:,.1f} GB, which is too large."
        )

    def compute_values(key: Array, name_hash: Array, counter_offset: Array) -> Array:
        # All four lanes have the same counter, so the compiler computes Philox once for them.
        grid_shape = (row_count * counters_per_row, 4)
        counter_index, lane = (lax.broadcasted_iota(jnp.uint32, grid_shape, i) for i in (0, 1))
        row = lax.div(counter_index, np.uint32(counters_per_row))
        column = lax.rem(counter_index, np.uint32(counters_per_row))
        counter = [column + counter_offset, row, jnp.full_like(counter_index, name_hash)]
        high = low = philox(key, [*counter, jnp.full_like(counter_index, 1)])
        if dtype == np.float64:
            low = philox(key, [*counter, jnp.full_like(counter_index, 2)])
        return convert(high, low, lane, dtype)

    values = call_without_fusion(compute_values, key, name_hash, jnp.uint32(first) >> 2)
    return values.reshape(row_count, 4 * counters_per_row)[:, :length].reshape(shape)


def draw_bits(key: Array, shape: Sequence[int], *, name: str = "") -> Array:
    """Draw uniform uint32 values of the given `shape`, from the stream called `name`."""
    return _draw_array(
        get_key_words(key),
        hash_stream_name(f"bits/{name}"),
        0,
        tuple(shape),
        np.uint32,
        _convert_to_bits,
    )


def uniform(
    key: Array,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    name: str = "",
    first: Array | int = 0,
) -> Array:
    """Draw independent U(0, 1) values, which are never exactly 0 or 1.

    A value depends on `key`, `name`, its row and its index along the last axis. So a larger matrix
    extends a smaller one, and no value depends on JAX's version or PRNG flags. The draw is fastest
    when the last axis is the longest.

    Args:
        key: One JAX key, typed or legacy.
        shape: The shape of the result. It must be static under `jax.jit`.
        dtype: "float32", or "float64" if JAX's x64 mode is enabled.
        name: The name of the stream. Different names give independent draws from one key.
        first: The index at which the last axis starts within a longer draw. It must be a multiple
            of 4, and may be traced.

    Returns:
        An array of the given `shape` and `dtype`.

    Raises:
        TypeError: If `key` is not a single JAX key.
        ValueError: If `dtype` is not supported.
        MemoryError: If `shape` exceeds the range of the generator's 32-bit counters.
    """
    name_hash = hash_stream_name(f"uniform/{name}")
    return _draw_array(
        get_key_words(key),
        name_hash,
        first,
        tuple(shape),
        _check_float_dtype(dtype),
        _convert_to_uniforms,
    )


def normal(
    key: Array,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    name: str = "",
    first: Array | int = 0,
) -> Array:
    """Draw independent standard normal values.

    A value depends on `key`, `name`, its row and its index along the last axis. So a larger matrix
    extends a smaller one, and no value depends on JAX's version or PRNG flags. The draw is fastest
    when the last axis is the longest.

    Args:
        key: One JAX key, typed or legacy.
        shape: The shape of the result. It must be static under `jax.jit`.
        dtype: "float32", or "float64" if JAX's x64 mode is enabled.
        name: The name of the stream. Different names give independent draws from one key.
        first: The index at which the last axis starts within a longer draw. It must be a multiple
            of 4, and may be traced.

    Returns:
        An array of the given `shape` and `dtype`.

    Raises:
        TypeError: If `key` is not a single JAX key.
        ValueError: If `dtype` is not supported.
        MemoryError: If `shape` exceeds the range of the generator's 32-bit counters.
    """
    name_hash = hash_stream_name(f"normal/{name}")
    return _draw_array(
        get_key_words(key),
        name_hash,
        first,
        tuple(shape),
        _check_float_dtype(dtype),
        _convert_to_normals,
    )


def _check_float_dtype(dtype: DTypeLike) -> np.dtype:
    """Return `dtype` as a NumPy dtype, or raise unless it is float32, or float64 under x64."""
    allowed = ["float32", "float64"] if jax.enable_x64.value else ["float32"]
    return np.dtype(
        validation.check_choice("dtype (float64 needs x64)", np.dtype(dtype).name, allowed)
    )
