"""Convert rates and proportions to integer row counts."""

import jax.numpy as jnp
from jax import Array, lax


def _multiply_rate(rate: Array, n: int | Array) -> tuple[Array, Array]:
    """Return the integer and fractional parts of rate × n.

    float32 represents neither 0.29 nor its product with a large n. So a rate that is the nearest
    float32 to a six-digit decimal is treated as that decimal, and multiplied in integers.
    """
    rate = lax.stop_gradient(rate).astype(jnp.float32)
    millionths = jnp.round(rate * 1e6).astype(jnp.int32)
    remainder = rate - millionths.astype(jnp.float32) / 1e6
    remainder = jnp.where(jnp.abs(remainder) <= rate * 2.0**-23, 0, remainder)
    thousands = millionths * (n // 1000 % 1000)
    units = millionths * (n % 1000) + lax.rem(thousands, jnp.int32(1000)) * 1000
    integer_part = millionths * (n // 10**6) + thousands // 1000 + units // 10**6
    fraction = (units % 10**6).astype(jnp.float32) / 1e6 + remainder * jnp.float32(n)
    carry = jnp.floor(fraction)
    return integer_part + carry.astype(jnp.int32), fraction - carry


def round_to_count(rate: Array, n: int | Array) -> Array:
    """Return round(rate × n) as an int32, clipped to [0, n]."""
    integer_part, fraction = _multiply_rate(rate, n)
    return jnp.clip(integer_part + (fraction >= 0.5).astype(jnp.int32), 0, n)


def allocate_counts(proportions: Array, n: int | Array) -> Array:
    """Split `n` rows into (K,) integer counts by the largest remainder method.

    The counts follow the (K,) `proportions` and sum to `n`. A tie goes to the lower index.
    """
    integer_part, fraction = _multiply_rate(proportions, n)
    # Class j precedes class i if its remainder is larger, or is equal and j < i.
    fraction_i, fraction_j = fraction[:, None], fraction[None]
    K = len(proportions)
    j_precedes_i = jnp.where(
        jnp.tri(K, k=-1, dtype=bool), fraction_j >= fraction_i, fraction_j > fraction_i
    )
    rank = j_precedes_i.sum(axis=1, dtype=jnp.int32)
    unallocated = n - integer_part.sum(dtype=jnp.int32)
    return integer_part + unallocated // K + (rank < unallocated % K).astype(jnp.int32)
