"""Define the two kinds of method, JAX and host, and derive the keys and seeds that they receive."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.sampling.keys import (
    Seed,
    fold_in,
    get_key_words,
    hash_stream_name,
    replicate_key,
)
from synthbench_jax.validation import format_value

type Method = Callable[[Any, Dataset], Mapping[str, Any]]

_SEEDS_PER_CALL = 1024


@dataclasses.dataclass(frozen=True)
class HostMethod:
    """A function that `host` has marked as ordinary Python. Calling it calls the function.

    Attributes:
        function: The user's function of `(seed, data)`.
    """

    function: Method

    def __call__(self, seed: int, data: Dataset) -> Mapping[str, Any]:
        """Return `function(seed, data)`."""
        return self.function(seed, data)


def host(fn: Method) -> HostMethod:
    """Mark a method as ordinary Python, so that `simulate` runs it through joblib without tracing.

    Use it for a method that calls NumPy, SciPy, scikit-learn or any other library outside JAX.
    The global random generators, and any generator that `fn` shares between calls, are seeded for
    each call. The results therefore do not depend on `n_jobs`.

    Args:
        fn: A function `fn(seed, data)` that returns a dict of numbers or arrays for one
            replicate. `seed` is an int below `2**32`. `data` is a `Dataset` of NumPy arrays,
            which are copies that `fn` may modify.

    Returns:
        A callable with the signature of `fn`, to pass as a method to `simulate` or
        `solve_sample_size`. A method that is already marked is returned unchanged.

    Raises:
        TypeError: If `fn` is not callable.
    """
    if not callable(fn):
        raise TypeError(f"host takes a function of (seed, data), got {format_value(fn)}.")
    return fn if isinstance(fn, HostMethod) else HostMethod(fn)


def add_missing_test_note(error: Exception, data: Dataset) -> None:
    """Add a note about `n_test` to a method's error, if a `data.test` of None may be its cause."""
    if data.test is None and "NoneType" in str(error):
        error.add_note("data.test is None unless you pass n_test.")


def method_key(key: Array, name: str) -> Array:
    """Return the key that `simulate` passes to a method, to reproduce one call outside a study.

    A host method's seed is `int(jax.random.key_data(method_key(key, name))[0])`.

    Args:
        key: The replicate's key, from `replicate_key(random_state, replicate)`.
        name: The method's name, which is its key in the `methods` dict of `simulate`.

    Returns:
        A scalar typed key of JAX's default kind (threefry2x32), for use with `jax.random`.
    """
    return derive_method_key(key, hash_method_name(name))


def hash_method_name(name: str) -> np.uint32:
    """Return the hash that identifies a method's random stream in a compiled program."""
    return hash_stream_name(f"method/{name}")


def derive_method_key(key: Array, name_hash: Array | np.uint32) -> Array:
    """Return a method's key from a replicate's `key` and the hash of the method's name."""
    # The result is JAX's default kind of key, because some `jax.random` samplers accept no other.
    key_data = get_key_words(fold_in(key, name_hash))
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def compute_host_seeds(seed: Seed, method_name: str, replicates: range) -> np.ndarray:
    """Return the uint32 seed that a host method receives for each of `replicates`."""
    name_hash = hash_method_name(method_name)
    chunks = [
        _compute_seed_chunk(seed, name_hash, np.uint32(first_replicate))
        for first_replicate in replicates[::_SEEDS_PER_CALL]
    ]
    return np.concatenate(chunks)[: len(replicates)]


@jax.jit
def _compute_seed_chunk(seed: Seed, name_hash: Array, first_replicate: Array) -> Array:
    """Return a host method's seeds for `_SEEDS_PER_CALL` replicates from `first_replicate` on."""

    def compute_seed(replicate: Array) -> Array:
        return get_key_words(derive_method_key(replicate_key(seed, replicate), name_hash))[0]

    return jax.vmap(compute_seed)(first_replicate + jnp.arange(_SEEDS_PER_CALL, dtype=jnp.uint32))
