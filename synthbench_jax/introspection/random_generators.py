"""Seed, inspect and restore the random generators outside JAX that user-defined code can use."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from synthbench_jax.introspection import dependency_walk


class _GeneratorHandle(NamedTuple):
    """A uniform interface to one random generator of any library."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def _make_handle(generator: Any) -> _GeneratorHandle:
    """Wrap a generator or seed sequence of NumPy or `random`, or either module, in a handle."""
    if generator is random or isinstance(generator, random.Random):
        return _GeneratorHandle(generator.getstate, generator.setstate, generator.seed)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return _GeneratorHandle(
            lambda: generator.get_state(legacy=False),
            generator.set_state,
            lambda seed: generator.seed(divmod(seed, 2**32)),
        )
    if isinstance(generator, np.random.SeedSequence):
        return _GeneratorHandle(
            lambda: generator.n_children_spawned,
            lambda count: _set_spawn_count(generator, count),
            lambda seed: _set_spawn_count(generator, seed >> 33),
        )
    # The pickled state includes the seed sequence, from which `spawn` derives its children.
    bit_generator = getattr(generator, "bit_generator", generator)
    return _GeneratorHandle(
        bit_generator.__getstate__,
        bit_generator.__setstate__,
        lambda seed: bit_generator.__setstate__(type(bit_generator)(seed).__getstate__()),
    )


def _set_spawn_count(sequence: Any, count: int) -> None:
    """Set the read-only `n_children_spawned` of a `SeedSequence`, by reinitialising it."""
    sequence.__init__(**{**sequence.state, "n_children_spawned": count})


class RandomGenerators:
    """The global generators of NumPy, Python and PyTorch, and those that `function` references."""

    def __init__(self, function: object) -> None:
        instances = dependency_walk.find_instances(
            function, (*dependency_walk.GENERATOR_TYPES, np.random.SeedSequence)
        )
        referenced = [x for x in instances if not isinstance(x, random.SystemRandom)]
        # A generator's index determines its seed, so this order must not change.
        referenced.sort(key=lambda x: isinstance(x, np.random.SeedSequence))
        self._handles = [_make_handle(generator) for generator in (np.random, random, *referenced)]
        if torch := sys.modules.get("torch"):
            default = torch.default_generator
            self._handles.append(
                _GeneratorHandle(
                    lambda: default.get_state().numpy(),
                    lambda state: default.set_state(torch.from_numpy(state)),
                    default.manual_seed,
                )
            )

    def seed_all(self, seed: int) -> None:
        """Seed each generator with a different value derived from `seed`, never `seed` itself."""
        for i, handle in enumerate(self._handles, 1):
            handle.seed((i << 32 | seed) * 0x9E3779B97F4A7C15 % 2**64)

    def serialize_state(self) -> bytes:
        """Return the pickled states of all the generators, which any draw changes."""
        return pickle.dumps([handle.get_state() for handle in self._handles])

    @contextlib.contextmanager
    def preserve_state(self) -> Iterator[None]:
        """Restore the state of every generator when the `with` block exits."""
        states = [handle.get_state() for handle in self._handles]
        try:
            yield
        finally:
            for handle, state in zip(self._handles, states, strict=True):
                handle.set_state(state)
