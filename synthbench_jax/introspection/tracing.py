"""Trace user-defined code so that no JAX cache supplies a value from an earlier trace."""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from synthbench_jax.introspection import jaxpr_analysis
from synthbench_jax.introspection.code_fingerprint import serialize_array
from synthbench_jax.jax_utils.jax_settings import Settings, apply_settings, get_settings

_CACHE_KEY = jax.make_user_context()
_NARROWED_DTYPES = tuple(map(np.dtype, ("float64", "int64", "uint64", "complex128")))
_LIBRARY_DIRECTORIES = (
    jax.__path__[0] + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_PRIMITIVE_TYPES = (bool, int, float, complex, str, type, np.generic, np.dtype)


def bypass_trace_caches(bypass: bool) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which JAX runs every function again, or uses its caches as usual."""
    return _CACHE_KEY(object() if bypass else None)


def has_cached_user_code(jaxpr: Jaxpr) -> bool:
    """Return whether `jaxpr` contains user-defined code that JAX may have served from a cache.

    JAX caches the trace of a `jax.jit` helper, a loop body or a branch by function identity.
    """
    _, *nested = jaxpr_analysis.iterate_jaxprs(jaxpr)
    filenames = (inner.debug_info.func_filename or "" for inner in nested)
    return not all(filename.startswith(_LIBRARY_DIRECTORIES) for filename in filenames)


def select_narrowed_arrays(values: Iterable[object]) -> list[np.ndarray]:
    """Return the NumPy arrays among `values` that JAX converts to 32 bits unless x64 is enabled."""
    return [x for x in values if type(x) is np.ndarray and x.dtype in _NARROWED_DTYPES]


@contextlib.contextmanager
def isolate_arrays(arrays: Sequence[np.ndarray]) -> Iterator[None]:
    """Make a trace in this block convert `arrays` anew, and share the copies with no later trace.

    JAX reuses its copy of an array while any trace holds that copy, even after the array was
    edited in place or x64 was switched. It then gives old values, or fails to lower.
    """
    _evict_converted_copies(arrays)
    try:
        yield
    finally:
        _evict_converted_copies(arrays)


def _evict_converted_copies(arrays: Sequence[np.ndarray]) -> None:
    """Make JAX discard its cached 32-bit copy of each of the NumPy `arrays`."""
    # JAX has no API for this. It tracks each (array, copy) pair with weak references, and drops
    # the pair in the callback of the copy's reference.
    if tracked := [array for array in arrays if weakref.getweakrefcount(array)]:
        jaxpr = jax.make_jaxpr(lambda: tracked)()
        for copy in (*jaxpr.consts, *(x.val for x in jaxpr.outvars if isinstance(x, Literal))):
            for reference in weakref.getweakrefs(copy):
                if reference.__callback__:
                    reference.__callback__(reference)


@dataclasses.dataclass
class Probe:
    """One call of user-defined code, on abstract arguments, that can be traced again.

    Attributes:
        function: The user-defined code.
        structure: The pytree structure of `(args, kwargs)`.
        leaves: The flattened arguments, with a `ShapeDtypeStruct` for each array.
        settings: The JAX settings that were active at the call.
        bypasses_caches: Whether the code has been seen to contain traces that JAX caches.
    """

    function: Callable[..., Any]
    structure: Any
    leaves: list[Any]
    settings: Settings
    bypasses_caches: bool = False

    @classmethod
    def from_call(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> Self:
        """Build the probe of `function(*args, **kwargs)`."""
        leaves, structure = jax.tree.flatten((args, kwargs))
        return cls(function, structure, list(map(_to_abstract, leaves)), get_settings())

    @property
    def is_repeatable(self) -> bool:
        """Whether it can outlive the enclosing trace. An opaque argument may hold tracers."""
        return all(isinstance(x, (jax.ShapeDtypeStruct, *_PRIMITIVE_TYPES)) for x in self.leaves)

    def compute_digest(self) -> bytes | None:
        """Trace the call, and return a digest of what it computes, or None if it raises."""
        try:
            with apply_settings(self.settings), bypass_trace_caches(self.bypasses_caches):
                jaxpr, constant_outputs = self._trace_call()
        except Exception:  # The real call, which follows, reports the error.
            return None
        if not self.bypasses_caches and has_cached_user_code(jaxpr):
            self.bypasses_caches = True
            return self.compute_digest()
        return jaxpr_analysis.compute_digest(jaxpr, constant_outputs)

    def _trace_call(self) -> tuple[Jaxpr, list[object]]:
        """Trace the call, and return its jaxpr and descriptions of its constant outputs."""
        constant_outputs: list[object] = []

        def call_with_arrays(*arrays: Any) -> list[Any]:
            remaining = iter(arrays)
            leaves = [next(remaining) if _is_abstract(x) else x for x in self.leaves]
            args, kwargs = self.structure.unflatten(leaves)
            outputs, structure = jax.tree.flatten(self.function(*args, **kwargs))
            constant_outputs.extend([structure, *map(_describe_output, outputs)])
            return [x for x in outputs if isinstance(x, jax.core.Tracer)]

        return jax.make_jaxpr(call_with_arrays)(
            *filter(_is_abstract, self.leaves)
        ), constant_outputs


def _is_abstract(leaf: object) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _to_abstract(leaf: Any) -> Any:
    """Return the `ShapeDtypeStruct` of an array, and any other `leaf` unchanged."""
    if not isinstance(leaf, jax.Array | np.ndarray):
        return leaf
    weak_type = getattr(leaf, "weak_type", False)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=weak_type)


def _describe_output(leaf: object) -> object:
    """Describe an output for a digest: None if it is traced, and otherwise its value or type."""
    if isinstance(leaf, jax.core.Tracer):
        return None
    if isinstance(leaf, jax.Array | np.ndarray):
        return serialize_array(leaf)
    return leaf if isinstance(leaf, _PRIMITIVE_TYPES) else type(leaf)
