"""The package's Philox implementation against JAX's."""

import jax
import jax.numpy as jnp
import numpy as np

from synthbench_jax.sampling.philox import philox


def test_philox_matches_jax_random_bits():
    words, counter = jnp.array([123, 0xDEADBEEF], jnp.uint32), jnp.arange(50, dtype=jnp.uint32)
    key, zero = jax.random.wrap_key_data(words, impl="philox4x32"), jnp.zeros_like(counter)
    a, b, c, d = philox(words, [zero, counter, zero, zero])
    np.testing.assert_array_equal(a ^ b ^ c ^ d, jax.random.bits(key, (50,), jnp.uint32))
