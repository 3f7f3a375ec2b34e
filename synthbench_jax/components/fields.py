"""Derive a component's dataclass fields and constructor signature from its annotations."""

import annotationlib
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

KEYWORD_ONLY = 99
"""The position of an option that can only be passed by keyword."""
_STATIC_TYPES = (int, str, bool, typing.Literal, type(None), ...)


def declare_option(
    default: object = dataclasses.MISSING,
    *,
    static: bool = False,
    position: int = 0,
    store_as_lists: bool = False,
    store_as_digest: bool = False,
) -> Any:
    """Declare a component field that is a constructor option.

    Args:
        default: The default value. Without one, the option is required.
        static: Whether the value is part of the pytree structure instead of containing leaves.
        position: The sort key among the constructor's parameters, or `KEYWORD_ONLY`. A field
            that is declared by a bare annotation has 0.
        store_as_lists: Whether a spec stores the value as nested lists, which `validate` must
            then accept.
        store_as_digest: Whether the value is the user's data, of which a spec stores only a
            digest.
    """
    metadata = {
        "pytree_node": not static,
        "position": position,
        "store_as_lists": store_as_lists,
        "store_as_digest": store_as_digest,
    }
    return dataclasses.field(default=default, metadata=metadata)


def declare_derived(default: object) -> Any:
    """Declare a static field that `validate` computes from the options, before they are traced."""
    return dataclasses.field(default=default, init=False, metadata={"pytree_node": False})


def declare_fields(cls: type) -> tuple[dataclasses.Field[Any], ...]:
    """Turn the annotations of `cls` into dataclass fields, and return them with inherited ones."""
    inherited = getattr(cls, "__dataclass_fields__", {})
    annotations = {
        name: _evaluate_annotation(cls, annotation)
        for name, annotation in _get_annotations(cls).items()
    }
    for name, annotation in annotations.items():
        if _is_class_variable(annotation):
            continue
        _check_field_name(cls, name)
        default = vars(cls).get(name, dataclasses.MISSING)
        if isinstance(default, dataclasses.Field):
            continue
        metadata = {"pytree_node": not is_static_type(annotation)}
        if name in inherited and inherited[name].metadata:
            # Overriding only the default keeps the field's position and other settings.
            metadata = dict(inherited[name].metadata)
        if type(default).__hash__ is None:  # A dataclass requires a factory for an array default.
            factory = functools.partial(copy.copy, default)
            setattr(cls, name, dataclasses.field(default_factory=factory, metadata=metadata))
        else:
            setattr(cls, name, dataclasses.field(default=default, metadata=metadata))
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=True)
    all_fields = dataclasses.fields(cls)
    for field in all_fields:
        field.type = annotations.get(field.name, field.type)
    return all_fields


def _is_class_variable(annotation: object) -> bool:
    """Return whether an annotation, which may be a string, is a `ClassVar`."""
    if isinstance(annotation, str):
        return "ClassVar" in annotation
    return typing.ClassVar in (annotation, typing.get_origin(annotation))


def _get_annotations(cls: type) -> dict[str, object]:
    """Return the annotations that `cls` itself declares. Undefined names are forward references."""
    return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)


def _evaluate_annotation(cls: type, annotation: object) -> object:
    """Evaluate a string annotation in the module of `cls`. Return it unchanged if that fails."""
    if isinstance(annotation, str) and "ClassVar" not in annotation:
        module_globals = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        scope = {**vars(typing), **module_globals}
        with contextlib.suppress(NameError, AttributeError, TypeError, SyntaxError):
            return annotationlib.ForwardRef(annotation).evaluate(globals=scope)
    return annotation


def resolve_type_alias(alias: typing.TypeAliasType) -> object:
    """Return the value of a type alias, or `Any` if it refers to an undefined name."""
    try:
        return alias.__value__
    except NameError, ImportError:
        return Any


def iterate_types(annotation: object, skipped: tuple[object, ...] = ()) -> Iterator[object]:
    """Yield the types that an annotation mentions, expanding aliases, unions and tuples.

    `skipped` has the enclosing aliases and their type parameters, which ends recursive aliases.
    """
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in skipped:
        return
    if isinstance(alias := origin or annotation, typing.TypeAliasType):
        bound_parameters = alias.__type_params__ if arguments else ()
        yield from iterate_types(
            resolve_type_alias(alias), (*skipped, annotation, *bound_parameters)
        )
    elif origin not in (typing.Union, typing.Annotated, typing.Final, tuple):
        yield origin or annotation
    if origin is not typing.Literal:
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from iterate_types(argument, skipped)


def is_static_type(annotation: object) -> bool:
    """Return whether a type is int, str, bool, a Literal, an Enum, or tuples or unions of those."""
    return all(
        x in _STATIC_TYPES or isinstance(x, enum.EnumType) for x in iterate_types(annotation)
    )


def _check_field_name(cls: type, name: str) -> None:
    """Raise if a base of `cls` uses `name` for a method, a property or a non-option field."""
    for base in cls.__mro__[1:]:
        fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
        if name in {field.name for field in fields if field.init}:
            return
        is_method = isinstance(vars(base).get(name), types.FunctionType | property | classmethod)
        if is_method or name in ("key", "registry", *(field.name for field in fields)):
            raise TypeError(
                f"{cls.__name__} cannot have a field called {name!r}, since {base.__name__} uses "
                "that name. Choose another."
            )


def check_final_overrides(cls: type) -> None:
    """Raise if `cls` overrides a `@final` method, since the package would ignore the override."""
    definitions = collections.defaultdict(list)
    for base in cls.__mro__:
        for name, value in vars(base).items():
            definitions[name].append((base, getattr(value, "fget", value)))
    for name in definitions.keys() - _get_annotations(cls).keys():  # Fields are checked later.
        _, *overridden = definitions[name]
        for base, method in overridden:
            if inspect.isfunction(method) and getattr(method, "__final__", False):
                raise TypeError(
                    f"{cls.__name__} cannot override {base.__name__}.{name}, since data and "
                    "truth would then disagree. Change the function in `evaluate`, the features "
                    "with a FeatureLaw, the targets with an Outcome, a corruptor in `apply`, or "
                    "subclass DGP."
                )


def build_signature(fields: tuple[dataclasses.Field[Any], ...]) -> inspect.Signature:
    """Return the constructor signature for `fields`: by position, with required options first."""
    parameters = []
    for field in sorted(fields, key=lambda field: field.metadata.get("position", 0)):
        if not field.init:
            continue
        is_keyword_only = field.metadata.get("position") == KEYWORD_ONLY
        kind = Parameter.KEYWORD_ONLY if is_keyword_only else Parameter.POSITIONAL_OR_KEYWORD
        default = field.default_factory() if callable(field.default_factory) else field.default
        default = Parameter.empty if default is dataclasses.MISSING else default
        parameters.append(Parameter(field.name, kind, default=default, annotation=field.type))
    return inspect.Signature(sorted(parameters, key=lambda p: (p.kind, p.default is not p.empty)))


def is_dynamic(field: dataclasses.Field[Any]) -> bool:
    """Return whether `field` contains pytree leaves, instead of being part of the structure."""
    return field.metadata.get("pytree_node", True)
