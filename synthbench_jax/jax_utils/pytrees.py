"""Register the package's immutable classes as pytrees, and copy them without validation."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn, dataclass_transform

import jax


def reject_assignment(instance: object, name: str) -> NoReturn:
    """Raise the `AttributeError` for assigning to the attribute `name` of an immutable object."""
    raise AttributeError(f"{type(instance).__name__} is immutable. Use replace({name}=...).")


def create_unchecked[T](cls: type[T], /, **fields: object) -> T:
    """Create an instance of `cls` with the attributes `fields`, bypassing its constructor."""
    instance = object.__new__(cls)
    instance.__dict__.update(fields)
    return instance


def replace_fields[T](instance: T, /, **fields: object) -> T:
    """Return a shallow copy of `instance` with `fields` replaced, without validating them."""
    copy = object.__new__(type(instance))
    copy.__dict__.update(instance.__dict__, **fields)
    return copy


def register_class(cls: Any, dynamic_names: Sequence[str], static_names: Sequence[str]) -> None:
    """Register `cls` as a pytree whose state is the attributes in its `__dict__`.

    Unflattening bypasses the constructor, since the leaves may then be gradients or shapes.

    Args:
        cls: The class to register.
        dynamic_names: The attributes that are children of the pytree node.
        static_names: The attributes that are part of the pytree structure.
    """
    # The functions below read this from the class, since a worker process that unpickles a
    # user-defined class creates it empty and sets its attributes later.
    cls._pytree_fields = tuple(dynamic_names), tuple(static_names)

    def flatten_node(node: object) -> tuple[list[Any], tuple[Any, ...]]:
        fields, (dynamic_names, static_names) = vars(node), cls._pytree_fields
        children = [fields.get(name) for name in dynamic_names]
        return children, tuple([fields.get(name) for name in static_names])

    def flatten_with_keys(node: object) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, static_values = flatten_node(node)
        keys = map(jax.tree_util.GetAttrKey, cls._pytree_fields[0])
        return list(zip(keys, children, strict=True)), static_values

    def unflatten_node(static_values: tuple[Any, ...], children: Any) -> object:
        node, (dynamic_names, static_names) = object.__new__(cls), cls._pytree_fields
        vars(node).update(
            zip((*dynamic_names, *static_names), (*children, *static_values), strict=True)
        )
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten_node, flatten_node)


def declare_static(default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of a `register_dataclass` class that is part of the pytree structure."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(field_specifiers=(declare_static,))
def register_dataclass[T](cls: type[T]) -> type[T]:
    """Turn `cls` into a frozen dataclass with a `replace` method, and register it as a pytree."""
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    static_names = [field.name for field in fields if field.metadata.get("static")]
    dynamic_names = [field.name for field in fields if field.name not in static_names]
    register_class(cls, dynamic_names, static_names)
    cls.replace = dataclasses.replace  # type: ignore[attr-defined]
    return cls
