"""Identify user-defined code by what it traces to, so that no cached program outlives a change.

While the package traces a program, each user-defined function or method call is recorded as a
`Probe`. A later call of the package traces those probes again, which takes a few milliseconds
each. If one differs, the code gets a new version number. That number is part of the pytree
structure, and so of the key of every cache.
"""

import contextlib
import contextvars
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax

from synthbench_jax.introspection import code_fingerprint, dependency_walk
from synthbench_jax.introspection.random_generators import RandomGenerators
from synthbench_jax.introspection.tracing import (
    Probe,
    bypass_trace_caches,
    isolate_arrays,
    select_narrowed_arrays,
)

_PACKAGE_CODE = sentinel("_PACKAGE_CODE")
_CALLER: contextvars.ContextVar[Any] = contextvars.ContextVar("caller", default=None)
"""What is being traced: `_PACKAGE_CODE`, the `CodeVersion` of user-defined code, or None."""


class _Monitor:
    """The recorded calls of one function, or of the components that have one pytree structure."""

    def __init__(self, code: Any) -> None:
        self.code, self.number = code, 0
        self.arrays: list[np.ndarray] = []
        self.probes: dict[Hashable, tuple[Probe, bytes]] = {}


# Each cache key holds its monitor, so a version number restarts only once no cache can serve it.
_MONITORS: weakref.WeakValueDictionary[Hashable, _Monitor] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class CodeVersion:
    """One state of a user-defined function or class.

    Attributes:
        digests: The result of `code_fingerprint.compute_digests` for the code and its dependencies.
            They are valid in other processes, so metadata stores them.
        holds_tracers: Whether the code has closed over a traced value.
        number: How many times a probe has differed in this process.
        monitor: The recorded calls. It is None after unpickling, or if `holds_tracers`.
    """

    digests: tuple[str, ...]
    holds_tracers: bool = False
    number: int = 0
    monitor: _Monitor | None = dataclasses.field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return CodeVersion, (self.digests, self.holds_tracers)

    def __repr__(self) -> str:
        return "CodeVersion"

    def call(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call user-defined code, and record the call if the package is tracing a program.

        Raises:
            ValueError: If the code draws from a generator outside JAX.
            RuntimeError: If the code has changed since this version was taken.
        """
        if self.monitor is None or not is_tracing_package():
            return function(*args, **kwargs)
        with _CALLER.set(self), isolate_arrays(self.monitor.arrays):
            probe = self._record_probe(name, Probe.from_call(function, args, kwargs), args)
            with bypass_trace_caches(probe.bypasses_caches):
                return function(*args, **kwargs)

    def _record_probe(self, name: str, probe: Probe, args: Any) -> Probe:
        """Return the probe that is recorded for this call, after checking and storing a new one."""
        monitor = self.monitor
        assert monitor is not None
        key, is_comparable = (name, _get_feature_count(args)), _is_default_context()
        recorded = monitor.probes.get(key)
        if self.number != monitor.number or (is_comparable and _has_changed(recorded)):
            raise RuntimeError(
                f"{name}, or a value that it reads, has changed since the call that generated this "
                "data. Generate the data again, or read its metadata before the change."
            )
        if recorded:
            return recorded[0]
        generators = RandomGenerators(monitor.code)
        with generators.preserve_state():
            # Code that seeds a generator before it draws gives the same pair both times.
            digest, state = probe.compute_digest(), generators.serialize_state()
            is_deterministic = (digest, state) == (
                probe.compute_digest(),
                generators.serialize_state(),
            )
        if not is_deterministic:
            raise ValueError(
                f"{name} draws from a generator outside JAX, or reads a value that changes between "
                "calls. JAX runs its Python code once, so one such value would serve every "
                "replicate. Draw the value beforehand. For a new draw in each replicate, use the "
                "`key` of a subclass's draw_function, sample or apply, or an Outcome's `noise`."
            )
        if digest and is_comparable and probe.is_repeatable:
            monitor.probes[key] = probe, digest
        return probe


def get_current_version(code: Any, key: Hashable) -> CodeVersion:
    """Return the version of a function or class as it is now.

    Args:
        code: The function or class.
        key: A value that is equal for the uses of `code` that share compiled programs.
    """
    dependencies = dependency_walk.list_dependencies(code)
    digests = code_fingerprint.compute_digests(dependencies)
    values = [value for _, value in dependencies]
    if any(isinstance(value, jax.core.Tracer) for value in values):
        return CodeVersion(digests, holds_tracers=True)
    monitor = _MONITORS.setdefault(key, _Monitor(code))
    monitor.arrays = select_narrowed_arrays(values)
    if monitor.probes and _is_default_context():
        with _CALLER.set(CodeVersion(digests)), isolate_arrays(monitor.arrays):
            if any(map(_has_changed, list(monitor.probes.values()))):
                monitor.number, monitor.probes = monitor.number + 1, {}
    return CodeVersion(digests, False, monitor.number, monitor)


def get_calling_version() -> CodeVersion | None:
    """Return the version of the user-defined code that the package is tracing, if there is any."""
    caller = _CALLER.get()
    return caller if isinstance(caller, CodeVersion) else None


def is_tracing_package() -> bool:
    """Return whether the caller is package code inside `trace_package`."""
    return _CALLER.get() is _PACKAGE_CODE


@contextlib.contextmanager
def trace_package() -> Iterator[None]:
    """Mark a block that traces package code on components whose versions are current."""
    with _CALLER.set(_PACKAGE_CODE), bypass_trace_caches(False):
        yield


def _has_changed(recorded: tuple[Probe, bytes] | None) -> bool:
    """Return whether a `recorded` (probe, digest) pair now traces to a different digest."""
    return recorded is not None and recorded[0].compute_digest() != recorded[1]


def _get_feature_count(args: Any) -> int | None:
    """Infer n_features from a call's `args`. Code may read other values for another n_features."""
    for argument in args:
        if isinstance(argument, jax.Array | np.ndarray) and argument.ndim == 2:
            return argument.shape[1]
        if type(count := getattr(argument, "__dict__", {}).get("n_features", argument)) is int:
            return count
    return None


def _is_default_context() -> bool:
    """Return False under a mesh, `disable_jit` or constant folding, which each alter a trace."""
    if jax.config.jax_disable_jit or not jax.sharding.get_abstract_mesh().empty:  # type: ignore[attr-defined]
        return False
    return _detect_constant_staging.eval_shape() is not None


@jax.jit
def _detect_constant_staging() -> Any:
    """Return None if operations on constants are evaluated eagerly instead of being traced."""
    result = lax.neg(np.float32(1))
    return result if isinstance(result, jax.core.Tracer) else None
