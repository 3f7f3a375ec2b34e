"""Pickle a user's code for a worker, including the newer syntax that cloudpickle cannot handle."""

import annotationlib
import contextlib
import functools
import io
import random
import sys
import types
import typing
from collections.abc import Collection
from typing import Any, NoReturn, override

import cloudpickle
import numpy as np

from synthbench_jax.components.fields import resolve_type_alias

_GLOBAL_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
_CACHED_FUNCTION_TYPE = type(functools.cache(len))


def serialize_value(
    value: object, packages: Collection[str] = (), max_bytes: int | None = None
) -> bytes:
    """Pickle `value`. Code in `__main__` and in the named `packages` is pickled by value.

    Raises:
        OverflowError: If the pickle would be longer than `max_bytes`.
    """
    buffer = _LimitedBuffer(max_bytes)
    with contextlib.ExitStack() as stack:
        for name in set(packages) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(buffer, {"__main__", *packages}).dump(value)
    return buffer.getvalue()


class _LimitedBuffer(io.BytesIO):
    """An in-memory file that raises `OverflowError` instead of growing beyond `max_bytes`."""

    def __init__(self, max_bytes: int | None) -> None:
        self._max_bytes = max_bytes

    @override
    def write(self, data: Any, /) -> int:
        if self._max_bytes and self.tell() + memoryview(data).nbytes > self._max_bytes:
            raise OverflowError(f"The pickle is longer than max_bytes={self._max_bytes}.")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    """Extends cloudpickle to lazy imports, type aliases, sentinels and cached functions."""

    def __init__(self, file: io.BytesIO, by_value_packages: Collection[str]) -> None:
        super().__init__(file)
        self._by_value_packages = by_value_packages
        self._visited_aliases: set[typing.TypeAliasType] = set()

    @override
    def reducer_override(self, obj: Any) -> Any:
        for index, generator in enumerate(_GLOBAL_GENERATORS):
            # SciPy's distributions reference NumPy's global generator, and a copy would diverge.
            if obj is generator:
                return _get_global_generator, (index,)
        if (
            type(obj) is _CACHED_FUNCTION_TYPE
            and obj.__module__.partition(".")[0] in self._by_value_packages
        ):
            return _rebuild_cached_function, (obj.__wrapped__, obj.cache_parameters())
        if type(obj) is types.LazyImportType:
            try:
                return _return_argument, (obj.resolve(),)
            except ImportError as error:
                return _FailedImport, (str(error),)
        if isinstance(obj, annotationlib.ForwardRef):
            return annotationlib.ForwardRef, (obj.__forward_arg__,)
        if isinstance(obj, typing.TypeAliasType) and obj.__module__ == "__main__":
            return self._reduce_alias(obj)
        if isinstance(obj, sentinel) and obj.__module__ == "__main__":
            return sentinel, (obj.__name__,)
        try:
            return super().reducer_override(obj)
        except NameError, ImportError:  # An annotation uses a name that only a type checker sees.
            if not isinstance(obj, types.FunctionType):
                raise
            return super().reducer_override(_copy_without_annotations(obj))

    def _reduce_alias(self, alias: typing.TypeAliasType) -> tuple[Any, ...]:
        """Return the pickle reduction of a `type` statement's alias.

        A recursive alias, or one that uses an undefined name, is unpickled as an alias of `Any`.
        """
        value = Any if alias in self._visited_aliases else resolve_type_alias(alias)
        self._visited_aliases.add(alias)
        constructor = functools.partial(typing.TypeAliasType, type_params=alias.__type_params__)
        return constructor, (alias.__name__, value)


def _get_global_generator(index: int) -> object:
    """Return this process's global generator: NumPy's for index 0, and `random`'s for index 1."""
    return _GLOBAL_GENERATORS[index]


def _rebuild_cached_function(function: Any, cache_parameters: dict[str, Any]) -> object:
    """Wrap `function` in an empty `functools.lru_cache` with the given parameters."""
    return functools.lru_cache(**cache_parameters)(function)


def _return_argument[T](value: T) -> T:
    """Return `value`. A pickle reduction needs a callable even when it only substitutes a value."""
    return value


def _copy_without_annotations(function: types.FunctionType) -> types.FunctionType:
    """Return a function with the same code, defaults, closure and attributes, but no type hints."""
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


class _FailedImport:
    """Replaces a lazy import that cannot be resolved, and raises `ImportError` only if used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise ImportError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(self._message)
        raise ImportError(self._message)

    def __reduce__(self) -> tuple[Any, ...]:
        return _FailedImport, (self._message,)
