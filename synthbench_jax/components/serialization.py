"""Convert a component, however nested, to a JSON-compatible spec and back.

A spec is {"key": ..., "params": {...}}. A value in "params" is a JSON value, or a dict with one of
these sets of keys.

    {"key", "params", "kind"}   A component. "kind" is omitted if the field's type implies it.
    {"array", "dtype"}          An array.
    {"function", "digests"}     A function, by name.
    {"digest", "shape"}         The user's table, which is not stored.
    {"unstored"}                The type name of a value that has no JSON form.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeIs

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax.components import fields
from synthbench_jax.components.static_function import Function

type Spec = dict[str, Any]

BASE_CLASSES_BY_KIND: dict[str, type[Serializable]] = {}
"""The base class of each kind of component, which holds the registry of its keys."""


_REPLAY_TABLES: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar(
    "tables", default=()
)


class Serializable(Protocol):
    """What a spec needs of a `Component`, which this module cannot import without a cycle."""

    key: ClassVar[str | None]
    registry: ClassVar[dict[str, Any]]
    __signature__: ClassVar[inspect.Signature]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]


def _is_component(value: object) -> TypeIs[Serializable]:
    """Return whether `value` has the class attributes that every `Component` subclass gets."""
    return hasattr(type(value), "_pytree_fields") and hasattr(type(value), "__signature__")


def to_spec(component: Serializable) -> Spec:
    """Return the spec of `component`. Its "left_out" lists options with a preset or default."""
    spec: Spec = {"key": component.key, "params": get_options(component, for_storage=True)}
    defaulted_options = getattr(component, "left_out", ())
    return {**spec, "left_out": list(defaulted_options)} if defaulted_options else spec


def from_spec(spec: object, kind: type[Serializable], label: str) -> Any:
    """Build a component from the result of `to_spec`.

    Args:
        spec: The spec, which is validated.
        kind: The base class in whose registry the spec's key is looked up.
        label: The name of the spec in error messages.
    """
    spec = validation.check_record(label, spec, ["key"], ["params", "left_out", "kind", "class"])
    key, params = spec["key"], spec.get("params") or {}
    if key is None and "class" in spec:
        raise ValueError(f"{spec['class']!s:.80} has no key='name', which replay needs.")
    if not isinstance(key, str) or key not in kind.registry:
        subject = label if label.endswith("key") else f"key in {label}:"
        raise validation.UnknownKeyError(
            f"Unknown {subject} {validation.format_value(key)}. "
            f"{validation.format_suggestion(key, sorted(kind.registry))} "
            "A user-defined class must be imported first, and not lazily."
        )
    if not isinstance(params, Mapping):
        raise TypeError(
            f"The options of {key!r} must be a dict, got {validation.format_value(params)}."
        )
    defaulted_options = validation.check_list(f"{label}: left_out", spec.get("left_out", []))
    options = {name: value for name, value in params.items() if name not in defaulted_options}
    component = kind.registry[key](**options)
    for name in (name for name in params if name in defaulted_options):
        default = to_json_compatible(getattr(component, name, params[name]))
        if params[name] not in (None, default):
            raise ValueError(
                f"{label} has {name}={validation.format_value(params[name])}, but lists it in "
                f"'left_out', so it would be {validation.format_value(default)}. "
                "Remove it from 'left_out' or from 'params'."
            )
    return component


def get_options(component: Serializable, *, for_storage: bool) -> dict[str, Any]:
    """Return the constructor arguments of `component`, omitting unset keyword-only options.

    If `for_storage`, every value is JSON-compatible. Otherwise arrays, functions and unregistered
    components are returned unchanged.
    """
    options = {}
    for name, parameter in component.__signature__.parameters.items():
        field = component.__dataclass_fields__[name]
        value = _encode_value(getattr(component, name), field, for_storage)
        is_array = isinstance(value, np.ndarray | jax.Array)
        if parameter.kind is not parameter.KEYWORD_ONLY or is_array or value != parameter.default:
            options[name] = value
    return options


def _encode_value(value: Any, field: dataclasses.Field[Any], for_storage: bool) -> Any:
    """Encode a value of `field` for a spec if `for_storage`, and otherwise for `get_params`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    store_as_lists = field.metadata.get("store_as_lists")
    if field.metadata.get("store_as_digest"):
        if not for_storage:
            return value
        return {"digest": _hash_table(value), "shape": list(np.shape(value))}
    if _is_component(value) and (for_storage or value.key):
        spec = {**to_spec(value), "params": get_options(value, for_storage=for_storage)}
        if value.key is None:
            spec["class"] = type(value).__name__
        kind = next(
            (name for name, base in BASE_CLASSES_BY_KIND.items() if isinstance(value, base)), None
        )
        return (
            spec
            if _infer_kind(field.type) is BASE_CLASSES_BY_KIND.get(kind or "")
            else {**spec, "kind": kind}
        )
    if isinstance(value, Function):
        if not for_storage:
            return value.function
        return {"function": value.name, "digests": list(value.digests)}
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _encode_value(item, field, for_storage) for name, item in value.items()}
    if isinstance(value, list | tuple) or (store_as_lists and isinstance(value, Mapping)):
        items = value.items() if isinstance(value, Mapping) else value
        encoded = [_encode_value(item, field, for_storage) for item in items]
        return tuple(encoded) if isinstance(value, tuple) and not for_storage else encoded
    if isinstance(value, np.ndarray | jax.Array) and value.ndim and not store_as_lists:
        return {"array": value.tolist(), "dtype": value.dtype.name} if for_storage else value
    encoded = to_json_compatible(value)
    is_json_compatible = isinstance(encoded, int | float | str | list | None)
    return encoded if is_json_compatible or not for_storage else {"unstored": type(value).__name__}


def decode_value(value: Any, field: dataclasses.Field[Any]) -> Any:
    """Decode any component, array, function or table spec within a value passed for `field`."""
    if type(value) in (list, tuple) and not field.metadata.get("store_as_lists"):
        return type(value)(decode_value(item, field) for item in value)
    if type(value) is not dict:
        return value
    keys, kind = value.keys(), value.get("kind")
    kind = BASE_CLASSES_BY_KIND.get(kind) if isinstance(kind, str) else _infer_kind(field.type)
    if kind and "key" in keys:
        return from_spec(value, kind, field.name)
    if keys == {"array", "dtype"}:
        dtype = validation.check_choice(
            f"The dtype of {field.name}", value["dtype"], validation.DTYPES
        )
        return np.array(value["array"], dtype)
    if keys == {"function", "digests"}:
        digests = validation.check_list(f"The digests of {field.name}", value["digests"])
        return Function.find_by_digest(str(value["function"]), [str(digest) for digest in digests])
    if keys == {"digest", "shape"}:
        return _find_table(value, field.name)
    if keys == {"unstored"}:
        raise ValueError(
            f"{field.name} was a {value['unstored']!s:.80}, which cannot be stored, so this cannot "
            "be replayed. Build the pipeline again, and run it with the same size and seed."
        )
    return {name: decode_value(item, field) for name, item in value.items()}


def _hash_table(table: Any) -> str:
    """Return the digest of a table's values as little-endian float64."""
    return hashlib.sha256(np.ascontiguousarray(table, "<f8").data).hexdigest()[:32]


@contextlib.contextmanager
def provide_tables(tables: Sequence[Any]) -> Iterator[None]:
    """Make the user's `tables` available to specs that are decoded within the `with` block."""
    with _REPLAY_TABLES.set(tuple(validation.check_real_table("table", table) for table in tables)):
        yield


def _find_table(spec: Mapping[str, Any], name: str) -> Any:
    """Return the table from `provide_tables` that has the digest and shape in `spec`, or raise."""
    for table in _REPLAY_TABLES.get():
        if _hash_table(table) == spec["digest"] and list(table.shape) == spec["shape"]:
            return table
    reason = "is not the one that was given" if _REPLAY_TABLES.get() else "is never stored"
    raise ValueError(
        f"This needs a {name} of shape {validation.format_value(spec['shape'])}, "
        f"which {reason}. Call replay(metadata, table=...) with the same values, in the same order."
    )


def _infer_kind(annotation: object) -> type[Serializable] | None:
    """Return the one registered base class that a field's annotation admits, or None."""
    classes = [x for x in fields.iterate_types(annotation) if isinstance(x, type)]
    kinds = {
        base for base in BASE_CLASSES_BY_KIND.values() if any(issubclass(x, base) for x in classes)
    }
    return kinds.pop() if len(kinds) == 1 else None


def to_json_compatible(value: Any) -> Any:
    """Recursively convert arrays, tuples and scalar subclasses in `value` to JSON types."""
    if isinstance(value, Mapping):
        return {name: to_json_compatible(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.tolist()
    for builtin_type in (bool, int, float, str):
        if isinstance(value, builtin_type):
            return builtin_type(value)
    return value
