"""Seeds, keys and named streams.

Every key becomes a Philox key, so no draw depends on JAX's global PRNG flags.
"""

import zlib
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.jit import component_jit
from synthbench_jax.jax_utils.xla_workarounds import call_as_shared_kernel
from synthbench_jax.sampling.philox import philox

STREAM_VERSION = 2
"""Incremented whenever a seed's data changes. `metadata.stream_changes` lists the changes."""

MAX_REPLICATES = 2**32


_BYTE_SHIFTS = np.array([[24, 16, 8, 0]], np.uint32)


def _is_concrete_array(value: object) -> bool:
    """Return whether `value` is a NumPy or JAX array that is not traced."""
    return isinstance(value, np.ndarray | Array) and not validation.is_traced(value)


@jax.tree_util.register_pytree_node_class
class Seed(int):
    """A 64-bit seed that behaves as an int, and is a pytree so that a new value never recompiles.

    Its int value is 0 while it is traced or stacked.

    Attributes:
        words: The only leaf: the (2,) uint32 high and low halves.
    """

    words: Any

    @classmethod
    def from_value(cls, value: Any, name: str = "random_state") -> Self:
        """Validate the argument `name` as a seed, and wrap it. A traced integer is accepted."""
        if isinstance(value, cls):
            return value
        if (
            validation.is_traced(value)
            and value.ndim == 0
            and jnp.issubdtype(value.dtype, jnp.integer)
        ):
            high = value >> 32 if value.dtype.itemsize == 8 else jnp.zeros_like(value)
            return cls.tree_unflatten(None, [jnp.stack([high, value]).astype(jnp.uint32)])
        seed = cls(validation.check_integer(name, value, 0, 2**64 - 1))
        seed.words = np.array(divmod(seed, 2**32), np.uint32)
        return seed

    def tree_flatten(self) -> tuple[list[Any], None]:
        """Return `words` as the only leaf."""
        return [self.words], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        """Rebuild a seed from its two words, which may be traced or stacked."""
        (words,) = leaves
        is_valid = _is_concrete_array(words) and words.shape == (2,) and words.dtype == np.uint32
        high, low = words.tolist() if is_valid else (0, 0)
        seed = cls(high << 32 | low)
        seed.words = words
        return seed


@jax.tree_util.register_pytree_node_class
class FunctionSeed(int):
    """The seed that fixes a DGP's true function. It behaves as an int, like `Seed`.

    Attributes:
        seed_bytes: The only leaf: the eight bytes as (8,) floats, since `jax.grad` of a DGP would
            reject an integer leaf.
    """

    seed_bytes: Any

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """Validate `value` as a seed, and wrap it. A traced integer is accepted."""
        if isinstance(value, cls):
            return value
        seed_bytes = Seed.from_value(value).words[:, None] >> _BYTE_SHIFTS & 255
        return cls.tree_unflatten(None, [seed_bytes.ravel().astype(np.float32)])

    @property
    def words(self) -> Array:
        """The high and low halves of the seed, as (2,) uint32."""
        seed_bytes = jnp.asarray(self.seed_bytes).astype(jnp.uint32).reshape(2, 4)
        return (seed_bytes << _BYTE_SHIFTS).sum(axis=1, dtype=jnp.uint32)

    def tree_flatten(self) -> tuple[list[Any], None]:
        """Return `seed_bytes` as the only leaf."""
        return [self.seed_bytes], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        """Rebuild a function seed from its eight bytes, which may be traced or stacked."""
        (seed_bytes,) = leaves
        value = 0
        if _is_concrete_array(seed_bytes) and seed_bytes.shape == (8,):
            value = int.from_bytes(np.asarray(seed_bytes).astype(np.uint8).tobytes())
        seed = cls(value)
        seed.seed_bytes = seed_bytes
        return seed


def get_key_words(key: Any) -> Array:
    """Return the (2,) uint32 data of a typed or legacy JAX key, or raise unless it is one key."""
    dtype = getattr(key, "dtype", None)
    is_typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(key) if is_typed else key
    if getattr(words, "dtype", None) != np.uint32 or words.shape not in ((1,), (2,), (4,)):
        raise TypeError(
            f"key must be one JAX key, such as jax.random.key(0), got {key!r}. "
            "Use jax.vmap to map over several keys."
        )
    if len(words) == 4:
        folded_key = fold_in(fold_in(words[:2], words[2]), words[3])
        return jax.random.key_data(folded_key)
    return jnp.pad(words, (1, 0)) if len(words) == 1 else words


def to_philox_key(key: Array) -> Array:
    """Convert a JAX key of any implementation to a typed Philox key."""
    return jax.random.wrap_key_data(get_key_words(key), impl="philox4x32")


def fold_in(key: Array, number: Array | np.uint32) -> Array:
    """Derive a Philox key from `key` and the integer `number`, like `jax.random.fold_in`."""
    words = get_key_words(key)
    # XLA evaluates the derivation of a constant key while it compiles, which needs no kernel.
    fold = _fold_traced_words if validation.is_traced((words, number)) else _fold_words
    return to_philox_key(fold(words, number))


@component_jit()
def _fold_words(words: Array, number: Array | np.uint32) -> Array:
    """Return the (2,) uint32 key data that is derived from the key data `words` and `number`."""
    zeros = jnp.zeros(2, jnp.uint32)
    first, second, *_ = philox(words, [zeros, zeros, zeros, zeros + jnp.uint32(number)])
    return jnp.where(jnp.arange(2, dtype=jnp.int32) == 0, first, second)


@component_jit()
def _fold_traced_words(words: Array, number: Array | np.uint32) -> Array:
    """Return `_fold_words(words, number)`, from one kernel for all of a program's derivations."""
    return call_as_shared_kernel(_fold_words, words, jnp.uint32(number))


def hash_stream_name(name: str) -> np.uint32:
    """Return the CRC-32 of a stream's name, which is folded into keys and counters."""
    return np.uint32(zlib.crc32(name.encode()))


def derive_stream_key(key: Array, name: str) -> Array:
    """Derive from `key` the key of the independent random stream called `name`."""
    return fold_in(key, hash_stream_name(name))


def derive_fixed_key(name: str) -> Array:
    """Return the key of a stream that no seed affects, for samples that estimate a population."""
    return derive_stream_key(Seed.from_value(0).words, name)


def call_with_compatible_key[T](draw: Callable[[Array], T], key: Array) -> T:
    """Call the user-defined `draw(key)`, and retry with a threefry key if a sampler requires one.

    Some `jax.random` samplers, such as `poisson`, do not support Philox keys.
    """
    try:
        return draw(key)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
    return draw(jax.random.wrap_key_data(get_key_words(key), impl="threefry2x32"))


def replicate_key(random_state: int | Array, replicate: int | Array = 0) -> Array:
    """Return the key from which `run(..., random_state=, replicate=)` generates its dataset.

    Pass it to `dgp(key, ...)` or `pipeline(key, ...)` to get the same dataset under `jax.jit`,
    `jax.vmap` or `jax.grad`.

    Args:
        random_state: The seed: an integer scalar from 0 to 2**64 - 1. It may be traced.
        replicate: The replicate index: an integer scalar from 0 to 2**32 - 1. It may be traced.

    Returns:
        One typed JAX key, of shape ().

    Raises:
        TypeError: If an argument is not an integer.
        ValueError: If an argument that is not traced is out of range.
    """
    if not validation.is_traced(replicate):
        replicate = validation.check_integer("replicate", replicate, 0, MAX_REPLICATES - 1)
    index = np.uint32(replicate) if isinstance(replicate, int) else replicate
    return fold_in(derive_stream_key(Seed.from_value(random_state).words, "replicates"), index)
