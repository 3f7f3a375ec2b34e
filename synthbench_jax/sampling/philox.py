"""Philox-4x32-10 (Salmon et al., 2011), as in `jax.random`."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

type Words = Sequence[Array]


def philox(key: Array, counter: Words) -> Words:
    """Return four random uint32 arrays, from a (2,) uint32 `key` and four counter arrays."""
    k0, k1 = (jnp.asarray(key[i]) for i in (0, 1))
    c0, c1, c2, c3 = counter
    m0, m1 = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
    for _ in range(10):
        c0, c1, c2, c3 = (
            lax.mulhi(m1, c2) ^ c1 ^ k0,
            m1 * c2,
            lax.mulhi(m0, c0) ^ c3 ^ k1,
            m0 * c0,
        )
        k0, k1 = k0 + np.uint32(0x9E3779B9), k1 + np.uint32(0xBB67AE85)
    return c0, c1, c2, c3
