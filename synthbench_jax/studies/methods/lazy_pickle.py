"""Send a method or a DGP to a worker, with the same code and globals that it has in the caller.

Pickle sends a function from a user's module by name, and the worker's copy of that module may
have other attributes or other code. So the worker compares fingerprints, and if they differ it
loads a second pickle that contains the caller's modules by value.
"""

import contextlib
import dataclasses
import functools
import importlib
import pickle
import secrets
import sys
from typing import Any

from synthbench_jax.introspection import code_fingerprint, dependency_walk
from synthbench_jax.introspection.code_fingerprint import Fingerprint
lazy from synthbench_jax.studies.methods.pickling import serialize_value

_PROCESS_TOKEN = secrets.token_hex(8)
_MAX_BY_VALUE_BYTES = 2**24  # The by-value pickle is sent with every task.


class LazyPickle:
    """A callable that returns `value`. Its pickled copy unpickles `value` when it is first called.

    Unpickling can initialise JAX or fail, so a worker does it only for values that a method uses.

    Args:
        value: The object to send.
        label: A description of `value` for error messages, such as "data.dgp".
    """

    def __init__(self, value: object, label: str) -> None:
        self._value = value
        self._label = label

    def __call__(self) -> Any:
        """Return the value."""
        return self._value

    @functools.cached_property
    def _payload(self) -> _Payload:
        """The pickles of the value, or the error that pickling raised."""
        modules = dependency_walk.find_user_modules(self._value)
        payload = _Payload(self._label, secrets.token_hex(8), _PROCESS_TOKEN, modules.used)
        try:
            payload.by_reference = serialize_value(self._value)
        except Exception as error:
            payload.pickling_error = repr(error)
            return payload
        if modules.used:
            payload.expected_fingerprint = code_fingerprint.compute_fingerprint(self._value, "")
            with contextlib.suppress(Exception):  # It is needed only if the fingerprints differ.
                imported_modules = [sys.modules[name] for name in modules.imported]
                payload.by_value = serialize_value(
                    (self._value, imported_modules), modules.used, _MAX_BY_VALUE_BYTES
                )
        return payload

    def __reduce__(self) -> tuple[Any, ...]:
        return _Payload, tuple(vars(self._payload).values())


@dataclasses.dataclass(eq=False)
class _Payload:
    """The form of a `LazyPickle` in a worker. Calling it returns the unpickled value.

    Attributes:
        label: A description of the value, for error messages.
        token: A random identifier of the `LazyPickle`. Payloads with the same token are equal.
        sender_token: The `_PROCESS_TOKEN` of the process that pickled the value.
        user_packages: The names of the user's top-level packages that the value depends on.
        pickling_error: The repr of the exception, if the value could not be pickled.
        by_reference: The pickle that refers to the user's modules by name.
        by_value: The pickle that contains those modules, if they could be pickled.
        expected_fingerprint: The value's fingerprint in the sender, if it has `user_packages`.
    """

    label: str
    token: str
    sender_token: str
    user_packages: list[str]
    pickling_error: str | None = None
    by_reference: bytes = b""
    by_value: bytes | None = None
    expected_fingerprint: Fingerprint | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Payload) and self.token == other.token

    def __hash__(self) -> int:
        return hash(self.token)

    def __call__(self) -> Any:
        return _load_payload(self)


@functools.lru_cache(maxsize=8)
def _load_payload(payload: _Payload) -> Any:
    """Unpickle the value so that it matches the sender's, or raise `TypeError` if none does."""
    value, error = _load_by_reference(payload)
    if error and payload.by_value:
        value, imported_modules = pickle.loads(payload.by_value)
        for module in imported_modules:  # A function imports these by name when it runs.
            vars(sys.modules.setdefault(module.__name__, module)).update(vars(module))
        return value
    if error and payload.expected_fingerprint:
        # Earlier calls in this worker may have changed the modules, so import them again.
        for name in list(sys.modules):
            if name.partition(".")[0] in payload.user_packages:
                del sys.modules[name]
        importlib.invalidate_caches()
        value, error = _load_by_reference(payload)
    if error:
        raise TypeError(
            f"{payload.label} cannot be sent to a worker: {error}. Open files, create locks and "
            "load large data inside the function, or pass n_jobs=1."
        )
    return value


def _load_by_reference(payload: _Payload) -> tuple[Any, str | None]:
    """Unpickle the value with this worker's modules, and return (value, None) or (None, error)."""
    if payload.pickling_error:
        return None, payload.pickling_error
    try:
        value = pickle.loads(payload.by_reference)
    except Exception as error:
        return None, repr(error)
    if payload.expected_fingerprint is None or payload.sender_token == _PROCESS_TOKEN:
        return value, None
    actual_fingerprint = code_fingerprint.compute_fingerprint(value, "")
    changed_paths = code_fingerprint.find_differences(
        payload.expected_fingerprint, actual_fingerprint
    )
    if not changed_paths:
        return value, None
    path = changed_paths[0].lstrip(" →")
    return None, f"`{path}` differs in the worker, and its module cannot be pickled"
