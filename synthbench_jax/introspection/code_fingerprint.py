"""Hash user-defined code and its dependencies, and report which of them have changed."""

import dis
import functools
import hashlib
import inspect
import re
import sys
import types
from typing import Any, NotRequired, TypedDict

import jax
import numpy as np

from synthbench_jax.introspection import dependency_walk

_MEMBER_PATH = re.compile(r"(.*)(\.\w+|\['[^']*'\])")


class Fingerprint(TypedDict):
    """The digests of some code and its dependencies, by dependency path. Checkpoints store it.

    Attributes:
        python: The cache tag of the interpreter, such as "cpython-315".
        values: The digest of each value.
        bytecode: The digest of each function's bytecode, compared under the same `python`.
        source: The digest of each function's source code, compared under another `python`.
        state: The paths that the code itself changes as it runs, such as a counter.
        state_members: The attributes and dict entries that the code itself adds to those paths, or
            removes from them.
    """

    python: str
    values: dict[str, str]
    bytecode: dict[str, str]
    source: dict[str, str]
    state: list[str]
    state_members: NotRequired[list[str]]


def compute_fingerprint(root: object, name: str) -> Fingerprint:
    """Return the fingerprint of `root` and its dependencies, with paths that start with `name`."""
    return _hash_dependencies(dependency_walk.list_dependencies(root, name))


def compute_digests(dependencies: dependency_walk.Children) -> tuple[str, ...]:
    """Return a digest of the result of `list_dependencies` that uses each function's bytecode.

    A second digest uses source code instead, if every function's source is available.
    """
    fingerprint = _hash_dependencies(dependencies)
    has_source = fingerprint["source"].keys() == fingerprint["bytecode"].keys()
    code_digests = [fingerprint["bytecode"]]
    if has_source:
        code_digests.append(fingerprint["source"])
    value_digests = sorted(fingerprint["values"].items())
    texts = (repr([value_digests, sorted(digests.items())]) for digests in code_digests)
    return tuple(hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts)


def _hash_dependencies(dependencies: dependency_walk.Children) -> Fingerprint:
    """Build a fingerprint from the (path, description) pairs of `list_dependencies`."""
    fingerprint = Fingerprint(python=_get_python_tag(), values={}, bytecode={}, source={}, state=[])

    def update_digest(digests: dict[str, str], path: str, data: bytes) -> None:
        digests[path] = hashlib.sha256(digests.get(path, "").encode() + data).hexdigest()[:16]

    for path, description in dependencies:
        if isinstance(description, types.CodeType):
            update_digest(fingerprint["values"], path, b"code")
            update_digest(fingerprint["bytecode"], path, _serialize_bytecode(description))
            if source := _get_source_code(description):
                update_digest(fingerprint["source"], path, source.encode())
        elif isinstance(description, dependency_walk.GENERATOR_TYPES):
            # Its state is irrelevant, since it is reseeded before each call.
            update_digest(fingerprint["values"], path, type(description).__name__.encode())
        elif isinstance(description, str | list):
            update_digest(fingerprint["values"], path, _encode_text(str(description)))
        else:
            update_digest(fingerprint["values"], path, serialize_array(description))
    return fingerprint


def find_differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Return the paths in both fingerprints whose digests differ, except those of mutable state.

    They are followed by the members of state values that were added or removed other than by
    running the code. Any other path that is in only one fingerprint is ignored.
    """
    members = _find_unshared_members(old, new) if "state_members" in old else set()
    return _find_changed_paths(old, new) + sorted(members - {*old.get("state_members", ())})


def record_state(before: Fingerprint, after: Fingerprint) -> None:
    """Add to `before` the paths that the code changed by running, so they do not count as edits."""
    before["state"] += _find_changed_paths(before, after)
    members = {*before.get("state_members", ()), *_find_unshared_members(before, after)}
    before["state_members"] = sorted(members)


def _find_changed_paths(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Return the paths in both fingerprints whose digests differ, except `old`'s state paths."""

    def is_unchanged(path: str) -> bool:
        if old["values"][path] != new["values"][path]:
            return False
        if path not in new["bytecode"] or old["python"] == new["python"]:
            return old["bytecode"].get(path) == new["bytecode"].get(path)
        return path in new["source"] and old["source"].get(path) == new["source"][path]

    comparable_paths = old["values"].keys() - old["state"]
    return [path for path in new["values"] if path in comparable_paths and not is_unchanged(path)]


def _find_unshared_members(old: Fingerprint, new: Fingerprint) -> set[str]:
    """Return the paths that are in only one fingerprint, and name a member of a state value.

    A state value is one that the code mutates when it runs, such as a cache.
    """
    matches = map(_MEMBER_PATH.fullmatch, old["values"].keys() ^ new["values"].keys())
    state = set(old["state"])
    return {match[0] for match in matches if match and match[1] in state}


def _get_python_tag() -> str:
    return str(sys.implementation.cache_tag)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def serialize_array(value: Any) -> bytes:
    """Return bytes that identify the dtype, shape and contents of any library's array."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, jax.core.Tracer):
        return repr(id(value)).encode()
    if np.ma.isMA(value):
        return serialize_array(value.data) + serialize_array(np.ma.getmaskarray(value))
    try:
        array = np.asarray(value)
    except TypeError, RuntimeError:  # A tensor on a GPU, or one that records gradients.
        array = np.array(value.tolist() if hasattr(value, "tolist") else type(value).__name__)
    contents = _encode_text(repr(array.tolist())) if array.dtype.kind in "OT" else array.tobytes()
    return f"{array.dtype}{array.shape}".encode() + contents


@functools.lru_cache(maxsize=1024)
def _serialize_bytecode(code: types.CodeType) -> bytes:
    """Return the normalised instructions of `code` as bytes, for hashing."""
    return repr(_normalize_instructions(code)).encode()


def _normalize_instructions(code: types.CodeType) -> list[object]:
    """Return the parameters and instructions of `code`, without its name, docstring or position."""

    def normalize_constant(value: object) -> object:
        if isinstance(value, types.CodeType):
            return _normalize_instructions(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value

    def get_argument(instruction: dis.Instruction) -> object:
        if instruction.opcode in dis.hasconst:
            return normalize_constant(code.co_consts[instruction.arg or 0])
        return normalize_constant(instruction.argval)

    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    instructions = [
        (instruction.opname, get_argument(instruction))
        for instruction in dis.get_instructions(code)
    ]
    return [parameter_names, code.co_exceptiontable, *instructions]


@functools.lru_cache(maxsize=1024)
def _get_source_code(code: types.CodeType) -> str | None:
    """Return the source code of a code object, or None if it is unavailable."""
    try:
        return inspect.getsource(code)
    except Exception:  # It may have no file, or one that no longer parses.
        return None
