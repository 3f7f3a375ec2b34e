"""Enumerate a function's dependencies: its helpers, closure, globals, defaults and bound arguments.

The walk descends into user-defined code. An installed library's functions and classes are
identified by name only. The paths and descriptions go into stored digests, so their text must
never change.
"""

import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import importlib
import importlib.util
import inspect
import os
import random
import sys
import sysconfig
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np

GENERATOR_TYPES = (
    np.random.Generator,
    np.random.BitGenerator,
    np.random.RandomState,
    random.Random,
)

type Children = list[tuple[str, object]]
"""Values, each with its path or the suffix that extends its parent's path."""
type AccessStep = tuple[bool, Any]
"""One access in `x.a[0]`: `(True, attribute name)` or `(False, constant subscript)`."""

_ATOMIC_TYPES = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    PurePath,
    np.generic,
    np.dtype,
)
_IGNORED_MEMBERS = ("_abc_impl", "__annotate__", "__annotate_func__", "__getattribute__")
_LOAD_CONSTANT_OPNAMES = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_LOAD_VARIABLE_OPNAMES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF")
_MAX_INDEXED_ITEMS = 200  # The items of a longer container share one path.
_MAX_DEPTH = 200
_PACKAGE = __name__.partition(".")[0]

# A digest includes the name of each library method that the code holds, and every subclass of
# `BaseDGP` holds `replace`. These are the names that stored digests have for methods that now
# belong to another class.
_REPLACE_METHOD = "synthbench_jax.BaseDGP.replace"
_STORED_REPLACE_OWNER = type("Composed", (), {"__module__": "synthbench_jax"})
_STORED_METHOD_NAMES = {
    _REPLACE_METHOD: "synthbench_jax.Composed.replace",
    "synthbench_jax.BaseDGP.floors": "synthbench_jax.Composed.floors",
    "synthbench_jax.BaseDGP.marginals": "synthbench_jax.Family.marginals",
    "synthbench_jax.SharedOptions.preset_noise": "synthbench_jax.Options.preset_noise",
    "synthbench_jax.SharedOptions.min_features": "synthbench_jax.Options.min_features",
    "synthbench_jax.BlockDGP.sample": "synthbench_jax.Roomy.sample",
    **{
        f"synthbench_jax.BlockDGP.{method}": f"synthbench_jax.BaseDGP.{method}"
        for method in ("init", "calibrate", "respond", "importances")
    },
}


def list_dependencies(root: object, root_name: str = "") -> list[tuple[str, object]]:
    """Return the path and the description of everything that `root` references, nearest first.

    A description is a string, a list of atomic values, a code object, an array or a random
    generator. Each path starts with `root_name`.
    """
    dependencies = _traverse_dependencies(root, root_name, _Walker.from_root(root))
    return [(path, description) for path, _, description in dependencies]


def find_instances(root: object, classes: type | tuple[type, ...]) -> list[Any]:
    """Return the distinct instances of `classes` that `root` references, nearest first."""
    values = (value for _, value, _ in _traverse_dependencies(root, "", _Walker.from_root(root)))
    return list({id(x): x for x in values if issubclass(type(x), classes)}.values())


class UserModules(NamedTuple):
    """The importable user-defined modules that some code depends on.

    Attributes:
        used: The names of their top-level packages.
        imported: The names of those that a function imports when it runs.
    """

    used: list[str]
    imported: list[str]


def find_user_modules(root: object) -> UserModules:
    """Return the user-defined modules that `root` references, except `__main__`."""
    walker = _Walker.from_root(root)
    _traverse_dependencies(root, "", walker)
    used = (x for x in walker.packages - {"__main__"} if x in sys.modules)
    return UserModules(sorted(used), sorted(walker.imports - {"__main__"}))


def _traverse_dependencies(
    root: object, root_name: str, walker: _Walker
) -> list[tuple[str, object, object]]:
    """Return the path, the value and its description for everything that `root` references."""
    dependencies: list[tuple[str, object, object]] = []
    # This keeps each value alive, so that its id cannot be reused during the walk.
    visited: dict[int, tuple[str, object]] = {}
    queue = collections.deque([(root_name, root, 0)])
    with warnings.catch_warnings(action="ignore"):
        while queue:  # Breadth first, so that adding a deeper alias does not change a path.
            path, value, depth = queue.popleft()
            value = _resolve_lazy_import(value)
            if id(value) in visited or depth > _MAX_DEPTH:
                first_path = visited.get(id(value), [None])[0]
                dependencies.append((path, value, f"the same as {first_path}"))
                continue
            try:
                description, children = walker.describe_value(value)
            except Exception:  # Inspecting an arbitrary object can raise any exception.
                description, children = _get_library_name(type(value)), []
            has_identity = children and not isinstance(value, tuple)
            if has_identity or isinstance(description, GENERATOR_TYPES):
                visited[id(value)] = path, value
            dependencies.append((path, value, description))
            queue += [(path + step, child, depth + 1) for step, child in children]
    return dependencies


def is_user_module(module: str) -> bool:
    """Return whether the module with this name is user-defined, not an installed library."""
    return _Walker("").is_user_module(module)


@functools.cache
def _is_installed(file: str) -> bool:
    """Return whether the source path `file` is in the standard library or in site-packages."""
    directories = PurePath(file).parts
    is_stdlib = file.startswith(("<frozen", sysconfig.get_path("stdlib") + os.sep))
    return is_stdlib or "site-packages" in directories or "dist-packages" in directories


def _resolve_lazy_import(value: object) -> object:
    """Return the target of a lazy import. Any other value, or a failing import, is unchanged."""
    if type(value) is types.LazyImportType:
        with contextlib.suppress(Exception):
            return value.resolve()
    return value


def _resolve_lazy_global(scope: dict[str, Any], name: str, steps: Sequence[AccessStep]) -> None:
    """Resolve the lazy import `scope[name]`, and any submodules that `steps` accesses on it."""
    if type(value := scope[name]) is types.LazyImportType:
        value = scope[name] = _resolve_lazy_import(value)
    with contextlib.suppress(Exception):
        for is_attribute, accessor in steps:
            if not (is_attribute and isinstance(value, types.ModuleType)):
                break
            value = getattr(value, accessor)


def _get_library_name(value: Any) -> str:
    """Return "package.qualname", omitting submodules since a library may move names among them."""
    package = (getattr(value, "__module__", None) or "").partition(".")[0]
    return f"{package}.{getattr(value, '__qualname__', getattr(value, '__name__', ''))}"


def _is_atomic(value_type: type) -> bool:
    """Return whether the repr of an instance of `value_type` describes it completely."""
    return issubclass(value_type, _ATOMIC_TYPES) and not issubclass(value_type, enum.Enum)


@dataclasses.dataclass(frozen=True)
class _Walker:
    """Describes values, and records which user-defined modules it encounters.

    Attributes:
        root_package: The package that defines the root. It counts as user-defined even if it is
            installed.
        packages: The user-defined top-level packages that the walk has entered.
        imports: The user-defined modules that a function imports when it runs.
    """

    root_package: str
    packages: set[str] = dataclasses.field(default_factory=set)
    imports: set[str] = dataclasses.field(default_factory=set)

    @classmethod
    def from_root(cls, root: object) -> Self:
        """Create a walker that treats the package that defines `root` as user-defined."""
        module = getattr(getattr(root, "func", root), "__module__", None) or ""
        return cls(module.partition(".")[0])

    def is_user_module(self, module: str | None, file: str | None = None) -> bool:
        """Return whether `module`, whose source is `file`, is user-defined. Record it if so."""
        package = (module or "").partition(".")[0]
        top_module = sys.modules.get(package)
        file = (
            file
            or getattr(top_module, "__file__", None)
            or next(iter(_get_package_directories(top_module)), None)
        )
        if package == _PACKAGE or not file:
            return package != _PACKAGE and package not in sys.stdlib_module_names
        is_library = package == "jax" or package in sys.stdlib_module_names
        is_root_package = package == self.root_package and not is_library
        if is_user_defined := is_root_package or package == "__main__" or not _is_installed(file):
            self.packages.add(package)
        return is_user_defined

    def describe_value(self, value: Any) -> tuple[object, Children]:
        """Return the description of `value` itself, and the values that it references."""
        if _is_atomic(type(value)):
            return repr(value.item() if isinstance(value, np.generic) else value), []
        if isinstance(value, GENERATOR_TYPES):
            return value, []
        if isinstance(value, types.FunctionType):
            return self._describe_function(value)
        if isinstance(value, types.ModuleType):
            members = _list_members(value) if self.is_user_module(value.__name__) else []
            return value.__name__, members
        if isinstance(value, type):
            if not self.is_user_module(value.__module__):
                return _get_library_name(value), []
            members = _list_members(value)
            return repr([step for step, _ in members]), [(".bases", value.__bases__), *members]
        if type(value) in (list, tuple, set, frozenset):
            return _describe_collection(value)
        if type(value) in (dict, frozendict, types.MappingProxyType):
            return _describe_mapping(value)
        if hasattr(type(value), "__array__"):
            axes = [np.asarray(axis) for axis in getattr(value, "axes", None) or []]
            return value, [(".axes", axes)] if axes else []
        return self._describe_object(value)

    def _describe_function(self, function: types.FunctionType) -> tuple[object, Children]:
        """Return a function's code object, and the defaults, variables and imports that it reads.

        A library's function is described by its name and its closure instead.
        """
        code, scope = function.__code__, function.__globals__
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():
                closure[name] = cell.cell_contents
        if not self.is_user_module(scope.get("__name__"), scope.get("__file__")):
            # A library's wrapper may hold the user's function and its arguments.
            name = _get_library_name(function)
            if name == _REPLACE_METHOD:
                closure = {"__class__": _STORED_REPLACE_OWNER}
            captured = [(f" → {variable}", value) for variable, value in closure.items()]
            return _STORED_METHOD_NAMES.get(name, name), captured
        variable_reads, imports = _find_external_references(code)
        for is_global, name, steps in variable_reads:
            if is_global and name in scope:
                _resolve_lazy_global(scope, name, steps)
        children: Children = [
            (" → defaults", (function.__defaults__, function.__kwdefaults__)),
            *((f".{name}", value) for name, value in vars(function).items()),
        ]
        read_values = dict(
            self._follow_access_steps(f" → {name}", (scope if is_global else closure)[name], steps)
            for is_global, name, steps in variable_reads
            if name in (scope if is_global else closure)
        )
        children += read_values.items()
        referenced_names = {name for inner in iterate_code_objects(code) for name in inner.co_names}
        for target in imports:
            if (module := self._import_user_module(target, scope.get("__package__"))) is not None:
                self.imports.add(module.__name__)
                used_members = [
                    (step, x) for step, x in _list_members(module) if step[1:] in referenced_names
                ]
                children += [(f" → {target}{step}", value) for step, value in used_members]
        return code, children

    def _follow_access_steps(
        self, path: str, value: Any, steps: Sequence[AccessStep]
    ) -> tuple[str, object]:
        """Return the path and the value that `steps` selects from `value`, as far as they are data.

        So code that reads `config.alpha` does not depend on `config.count`.
        """
        for is_attribute, accessor in steps:
            if not is_attribute and type(value) in (dict, frozendict):
                path, value = f"{path}[{accessor!r}]", value.get(accessor)
            elif is_attribute and self._is_data_attribute(value, accessor):
                path, value = f"{path}.{accessor}", getattr(value, accessor, None)
            else:
                break
        return path, value

    def _is_data_attribute(self, value: object, name: str) -> bool:
        """Return whether `value.<name>` is stored data, possibly unset, rather than computed."""
        if isinstance(value, types.ModuleType):
            return self.is_user_module(value.__name__)
        value_type = type(value)
        if (
            isinstance(value, type)
            or hasattr(value_type, "__getattr__")
            or hasattr(value_type, name)
        ):
            return name in getattr(value_type, "__dataclass_fields__", ())
        return True

    def _import_user_module(self, target: str, package: str | None) -> types.ModuleType | None:
        """Import `target`, relative to `package`, if it is user-defined. Otherwise return None."""
        try:
            name = importlib.util.resolve_name(target, package)
            top_package = name.partition(".")[0]
            file = None
            if top_package not in sys.modules:
                file = importlib.util.find_spec(top_package).origin  # type: ignore[union-attr]
            return importlib.import_module(name) if self.is_user_module(top_package, file) else None
        except Exception:  # The function raises the same error if it executes the import.
            return None

    def _describe_object(self, value: Any) -> tuple[object, Children]:
        """Describe any other object by its attribute names, with class and values as children."""
        if hasattr(type(value), "registry") and hasattr(value, "__signature__"):
            # A component. Unset options are omitted, since a later release may add some.
            attributes = {name: getattr(value, name) for name in value.get_params()}
        elif isinstance(value, functools.partial):
            attributes = {"func": value.func, "args": value.args, "keywords": value.keywords}
        elif isinstance(value, property):
            attributes = {"get": value.fget, "set": value.fset}
        elif isinstance(value, types.MethodType):
            attributes = {"func": value.__func__, "self": value.__self__}
        elif isinstance(value, types.BuiltinFunctionType | np.ufunc):
            owner = getattr(value, "__self__", None)
            return value.__name__, [] if inspect.ismodule(owner) else [(".self", owner)]
        elif not self.is_user_module(type(value).__module__) and hasattr(value, "__wrapped__"):
            return "wrapper", [(".wrapped", value.__wrapped__)]
        else:
            attributes = _get_pickled_state(value)
        names = sorted(attributes)
        children = [(f".{name}", attributes[name]) for name in names]
        return repr(names), [(".class", type(value)), *children]


def _get_package_directories(module: object) -> Sequence[str]:
    return getattr(module, "__path__", ())


def _get_pickled_state(value: Any) -> dict[str, object]:
    """Return what pickle would store of `value`, or its attributes if it cannot be pickled."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        reduced = None
    if not isinstance(reduced, tuple):
        return {"name": reduced, **getattr(value, "__dict__", {})}
    _, args, state, items, entries = (*reduced, None, None, None)[:5]
    attributes = state if isinstance(state, dict) else {"state": state}
    return {
        "arguments": args,
        "contents": [*(items or ()), *(entries or ())],
        **{str(name): item for name, item in attributes.items()},
    }


def _list_members(owner: object) -> Children:
    """Return the attributes that a module or class defines, without Python's own bookkeeping."""
    return [
        (f".{name}", value)
        for name, value in sorted(vars(owner).items())
        if (not name.startswith("__") or inspect.isfunction(value)) and name not in _IGNORED_MEMBERS
    ]


def _describe_collection(values: Any) -> tuple[object, Children]:
    """Describe a list, tuple or set by its items if all are atomic, and otherwise as children."""
    is_unordered = isinstance(values, set | frozenset)
    values = sorted(values, key=repr) if is_unordered else values
    if all(map(_is_atomic, set(map(type, values)))):
        return list(values), []
    is_indexed = len(values) <= _MAX_INDEXED_ITEMS
    return str(len(values)), [(f"[{i}]" if is_indexed else "[…]", x) for i, x in enumerate(values)]


def _describe_mapping(entries: Mapping[Any, Any]) -> tuple[object, Children]:
    """Describe a mapping by its sorted keys, with its values as children."""
    if len(entries) > _MAX_INDEXED_ITEMS or not all(map(_is_atomic, map(type, entries))):
        return "dict", [(".keys", list(entries)), (".values", list(entries.values()))]
    keys = sorted(entries, key=repr)
    return repr(keys), [(f"[{key!r}]", entries[key]) for key in keys]


def iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code`, and recursively the code objects of the functions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iterate_code_objects(constant)


@functools.lru_cache(maxsize=1024)
def _find_external_references(
    code: types.CodeType,
) -> tuple[list[tuple[bool, str, tuple[AccessStep, ...]]], list[str]]:
    """Return the global and closure variables that `code` reads, and the modules that it imports.

    Each variable is `(is_global, name, the accesses that follow the read)`.
    """
    variable_reads, imports = set(), set()
    for inner in iterate_code_objects(code):
        instructions = [x for x in dis.get_instructions(inner) if x.opname != "EXTENDED_ARG"]
        for i, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, from_names = instructions[i - 2].argval, instructions[i - 1].argval
                target = "." * level + instruction.argval
                members = [f"{target.removesuffix('.')}.{name}" for name in from_names or ()]
                imports.update([target, *members])
            elif instruction.opname in _LOAD_VARIABLE_OPNAMES:
                is_global = "DEREF" not in instruction.opname
                steps = tuple(_iterate_access_steps(instructions, i + 1))
                variable_reads.add((is_global, instruction.argval, steps))
    return sorted(variable_reads, key=repr), sorted(imports)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_OP" and instruction.argrepr == "[]"


def _iterate_access_steps(instructions: Sequence[dis.Instruction], i: int) -> Iterator[AccessStep]:
    """Yield the consecutive attribute and constant-subscript accesses from `instructions[i]` on."""
    while True:
        opname, argument = instructions[i].opname, instructions[i].argval
        if opname == "LOAD_ATTR":
            yield True, argument
            i += 1
        elif opname in _LOAD_CONSTANT_OPNAMES and _is_subscript(instructions[i + 1]):
            yield False, argument
            i += 2
        else:
            return
