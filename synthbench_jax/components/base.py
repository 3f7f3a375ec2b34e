"""`Component`, the base class of every configurable object: an immutable pytree of its fields."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax.components import fields, serialization
from synthbench_jax.components.static_function import (
    Function,
    is_function,
    list_leaves_and_functions,
)
from synthbench_jax.components.static_values import PresetLevel, StaticString
from synthbench_jax.introspection.code_versions import (
    CodeVersion,
    get_calling_version,
    get_current_version,
    is_tracing_package,
)
from synthbench_jax.jax_utils import pytrees

_PACKAGE_PREFIX = "synthbench_jax."
_PRIMITIVE_TYPES = frozenset([type(None), bool, int, float, str])


class Component:
    """The base class of DGPs, feature distributions, outcomes, distributions and corruptors.

    A subclass declares its options as annotated fields, like a dataclass. Instances are immutable
    pytrees that compare by value. Fields annotated `int`, `str`, `bool`, `Literal` or an `Enum` are
    static, and the others contain leaves, so they can be traced, stacked and differentiated.

    Declare a subclass with `key="name"` to register it, which specs and `replay` require.

    Attributes:
        key: The name under which the class is registered, or None.
        code_digest: The version of a user-defined class's code, or None for a built-in class. It
            keeps an outdated compiled program from being reused.
    """

    # Stored digests include the name of this field.
    code_digest: CodeVersion | None = fields.declare_derived(None)

    # `__init_subclass__` sets these. At run time, an annotation would add them to
    # `__dataclass_fields__`, which `dependency_walk` reads to compute stored digests.
    if TYPE_CHECKING:
        key: ClassVar[str | None]
        registry: ClassVar[dict[str, Any]]
        __signature__: ClassVar[inspect.Signature]
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, key: str | None = None, kind: str | None = None) -> None:
        """Turn a subclass's annotations into fields, and register it as a pytree.

        Args:
            key: The name under which specs refer to the class. None leaves it unregistered.
            kind: For a base class, the name of the new registry that its subclasses share.
        """
        fields.check_final_overrides(cls)
        declared = fields.declare_fields(cls)
        dynamic_names = [field.name for field in declared if fields.is_dynamic(field)]
        static_names = [field.name for field in declared if not fields.is_dynamic(field)]
        pytrees.register_class(cls, dynamic_names, static_names)
        cls.__signature__, cls.key = fields.build_signature(declared), key
        cls.__replace__ = cls.replace  # type: ignore[attr-defined]
        if not cls.__module__.startswith(_PACKAGE_PREFIX):
            cls.__getattribute__ = _get_monitored_attribute  # type: ignore[method-assign, assignment]
        if kind is not None:
            cls.registry, serialization.BASE_CLASSES_BY_KIND[kind] = {}, cls
        if key is not None:
            existing = cls.registry.get(key)
            if existing is not None and existing.__module__.startswith(_PACKAGE_PREFIX):
                raise ValueError(f"key={key!r} belongs to {existing.__name__}. Choose another.")
            cls.registry[key] = cls

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        attributes, spec = vars(self), _get_constructor_spec(type(self))  # type: ignore[arg-type]
        arguments = dict(zip(spec.positional_names, args, strict=False), **kwargs)
        has_valid_names = spec.required_names <= arguments.keys() <= spec.allowed_names
        if len(arguments) < len(args) + len(kwargs) or not has_valid_names:
            _raise_argument_error(type(self), args, kwargs)
        attributes.update(spec.defaults)
        for name, value in arguments.items():
            attributes[name] = serialization.decode_value(value, self.__dataclass_fields__[name])
        self.validate()
        for name, value in attributes.items():
            if type(value) not in _PRIMITIVE_TYPES:
                if name in spec.dynamic_names:
                    attributes[name] = _wrap_static_values(value)
                else:
                    attributes[name] = _convert_lists_to_tuples(value)
            elif type(value) is str and name in spec.dynamic_names:
                attributes[name] = StaticString(value)
        if not is_built_in(self):
            dynamic_values = {name: attributes[name] for name in spec.dynamic_names}
            _check_traceable_leaves(dynamic_values)
            attributes.update(jax.tree.map(_copy_if_mutable, dynamic_values))
            # A component that user-defined code builds, such as an outcome's distribution, shares
            # that code's version.
            attributes["code_digest"] = get_calling_version() or get_class_version(self)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        pytrees.reject_assignment(self, name)

    def validate(self) -> None:
        """Check the fields, and store their normalised values with `set`.

        Override this to raise on invalid options, and call `super().validate()`. It runs in the
        constructor and in `replace`. It never runs when JAX rebuilds a component from leaves, which
        may be gradients or placeholders.
        """

    def set(self, **values: object) -> None:
        """Store field values in place. Only `validate` may call this.

        Args:
            **values: The new values, by field name.
        """
        vars(self).update(values)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some options changed.

        An option that took its value from a default or a preset is recomputed.

        Args:
            **changes: New values, by the names of the constructor's parameters.

        Returns:
            A new component of the same class.

        Raises:
            TypeError: If a name is not an option, or a value has the wrong type.
            ValueError: If a value is invalid.
        """
        outdated = {*self._get_dependent_options(changes)}
        unchanged_names = self.__signature__.parameters.keys() - outdated
        unchanged = {name: vars(self)[name] for name in unchanged_names}
        return type(self)(**{**unchanged, **changes})

    def _get_dependent_options(self, changes: Collection[str]) -> Iterable[str]:
        """Return the options that `replace` must reset, since they depend on `changes`."""
        return ()

    def get_params(self) -> dict[str, Any]:
        """Return the constructor's arguments, so that `type(self)(**params)` equals this component.

        Returns:
            The options by name. A keyword-only option is included only if it differs from its
            default. A nested component that has a `key` is given as its spec, which is a dict.
        """
        return serialization.get_options(self, for_storage=False)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Component):
            return False
        return _get_comparison_key(self) == _get_comparison_key(other)

    def __hash__(self) -> int:
        return hash(_get_comparison_key(self))

    def __repr__(self) -> str:
        arguments = ", ".join(
            f"{name}={_format_field(value, self.__dataclass_fields__[name])}"
            for name, parameter in self.__signature__.parameters.items()
            if (value := vars(self)[name]) is not None
            and not (isinstance(value, int | float | str) and _is_unset(parameter, value))
        )
        return f"{type(self).__name__}({arguments})"


def is_built_in(component: Component) -> bool:
    """Return whether the class of `component` is defined in this package, not by the user."""
    return type(component).__module__.startswith(_PACKAGE_PREFIX)


def get_dynamic_fields(component: Component) -> dict[str, Any]:
    """Return the fields of `component` that contain pytree leaves, by name."""
    spec = _get_constructor_spec(type(component))  # type: ignore[arg-type]
    return {name: vars(component)[name] for name in spec.dynamic_names}


def get_class_version(
    component: Component, get_version: Callable[[Any, Hashable], CodeVersion] = get_current_version
) -> CodeVersion:
    """Return the current version of the user-defined class of `component`.

    Each pytree structure has a separate version, since static fields can determine what the code
    reads. `get_version` may be a memoised `get_current_version`.
    """
    structure = jax.tree.structure(pytrees.replace_fields(component, code_digest=None))
    return get_version(type(component), structure)


def _get_monitored_attribute(component: Component, name: str) -> Any:
    """Implement `__getattribute__` for a user-defined component.

    While the package traces a program, each user-defined method or property is called through
    `CodeVersion.call`, which records it so that a later change is detected.
    """
    if name.startswith("__") or not is_tracing_package():
        return object.__getattribute__(component, name)
    member, attributes = getattr(type(component), name, None), vars(component)
    code = member.fget if isinstance(member, property) else member
    version = attributes.get("code_digest")
    is_method = callable(code) and inspect.isroutine(code) and name not in attributes
    if not (version and is_method) or str(code.__module__).startswith(_PACKAGE_PREFIX):
        return object.__getattribute__(component, name)

    def call_member(instance: Component, /, *args: Any, **kwargs: Any) -> Any:
        value = object.__getattribute__(instance, name)
        return value if isinstance(member, property) else value(*args, **kwargs)

    def call_monitored(*args: Any, **kwargs: Any) -> Any:
        label = f"{type(component).__name__}.{name}"
        return version.call(label, call_member, (component, *args), kwargs)

    return call_monitored() if isinstance(member, property) else call_monitored


def _copy_if_mutable(leaf: object) -> object:
    """Return a copy of a NumPy array, and any other `leaf` unchanged."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


fields.declare_fields(Component)


class _ConstructorSpec(NamedTuple):
    """A class's constructor, precomputed since `Signature.bind` takes longer than a small run."""

    positional_names: list[str]
    required_names: set[str]
    allowed_names: set[str]
    defaults: dict[str, object]
    dynamic_names: set[str]


@functools.lru_cache(maxsize=256)
def _get_constructor_spec(cls: Any) -> _ConstructorSpec:
    """Return the parameter names, defaults and dynamic fields of the component class `cls`."""
    parameters, declared = cls.__signature__.parameters, dataclasses.fields(cls)
    return _ConstructorSpec(
        [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY],
        {name for name, p in parameters.items() if p.default is p.empty},
        set(parameters),
        {field.name: parameters.get(field.name, field).default for field in declared},
        {field.name for field in declared if fields.is_dynamic(field)},
    )


def _raise_argument_error(
    cls: type[Component], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Raise a `TypeError` that explains why `cls(*args, **kwargs)` does not match its signature."""
    name, allowed_names = cls.__name__, list(cls.__signature__.parameters)
    for keyword in kwargs:
        if keyword not in allowed_names:
            raise TypeError(
                f"{name} got an unexpected keyword argument {validation.format_value(keyword)}. "
                + validation.format_suggestion(keyword, allowed_names)
            )
    try:
        cls.__signature__.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}: {error}. It takes {allowed_names}.") from None


def _check_traceable_leaves(values: dict[str, object]) -> None:
    """Raise unless every leaf in the fields `values` is a number or an array."""
    for name, value in values.items():
        for leaf in jax.tree.leaves(value):
            if not isinstance(leaf, int | float | complex) and not hasattr(leaf, "shape"):
                raise TypeError(
                    f"{name} holds a {type(leaf).__name__}, which JAX cannot trace. Use numbers, "
                    "arrays, strings, functions or components, or tuples or dicts of those."
                )


def _format_field(value: Any, field: dataclasses.Field[Any]) -> str:
    """Format a field for a repr. User data shows only its shape, since a repr can be stored."""
    return f"<{np.shape(value)}>" if field.metadata.get("store_as_digest") else repr(value)


def _is_unset(parameter: Any, value: object) -> bool:
    """Return whether `parameter` is keyword-only and `value` is its default."""
    return parameter.kind is parameter.KEYWORD_ONLY and value == parameter.default


def _get_comparison_key(component: Component) -> tuple[object, ...]:
    """Return a hashable tuple of the pytree structure and each leaf's shape and bytes."""
    leaves, structure = jax.tree.flatten(component)
    return structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)


def _convert_lists_to_tuples(value: object) -> object:
    """Recursively convert lists to tuples, so that a static value read from JSON is hashable."""
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _is_already_wrapped(value: object) -> bool:
    """Return whether `value` is known to contain no bare string or function, without flattening."""
    return isinstance(value, (Component, float, int, PresetLevel, StaticString))


def _wrap_static_values(value: object) -> object:
    """Wrap each string and callable in the pytree `value` as a static node, which is not traced."""

    def wrap_leaf(leaf: Any) -> object:
        if isinstance(leaf, str):
            return StaticString(leaf)
        return Function.from_callable(leaf) if callable(leaf) else leaf

    if _is_already_wrapped(value) or (
        type(value) is tuple and all(map(_is_already_wrapped, value))
    ):
        return value
    leaves = list_leaves_and_functions(value)
    if any(isinstance(leaf, str) or callable(leaf) for leaf in leaves):
        return jax.tree.map(wrap_leaf, value, is_leaf=is_function)
    return value
