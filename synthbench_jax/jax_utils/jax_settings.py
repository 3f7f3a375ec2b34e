"""The JAX settings that change what a function traces to."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

_OPTIONS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)

type Settings = tuple[Any, ...]
"""One value for each option. It is hashable, so it can be part of a cache key."""


def get_settings() -> Settings:
    """Return the settings that are in effect in this thread."""
    return tuple([option.value for option in _OPTIONS])


@contextlib.contextmanager
def apply_settings(settings: Settings) -> Iterator[None]:
    """Put `settings` in effect in this thread until the block ends."""
    with contextlib.ExitStack() as stack:
        for option, value in zip(_OPTIONS, settings, strict=True):
            if option.value != value:
                stack.enter_context(option(value))
        yield
