"""Store a user-defined function in a component's field, as part of the pytree structure."""

import dataclasses
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax

from synthbench_jax.introspection import dependency_walk
from synthbench_jax.introspection.code_versions import CodeVersion, get_current_version

_FUNCTIONS_BY_DIGEST: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""The functions that have been passed to components in this process, for replay."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Function:
    """A callable with its version, as a static pytree node.

    The version changes with what the callable computes, so no outdated program is reused. Stored
    digests include the name of this class.
    """

    function: Callable[..., Any]
    version: CodeVersion

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> Self:
        """Wrap `function` with its current version."""
        function = function.function if isinstance(function, Function) else function
        version = get_current_version(function, _make_monitor_key(function))
        if type(function).__weakrefoffset__:
            _FUNCTIONS_BY_DIGEST[version.digests[0]] = function
        return cls(function, version)

    @property
    def digests(self) -> tuple[str, ...]:
        """The digests of the function's code and its dependencies."""
        return self.version.digests

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Function) or self.version != other.version:
            return False
        # Equal functions with separate monitors must not share programs: only one has the probes.
        monitors = {self.version.monitor, other.version.monitor} - {None}
        return len(monitors) <= 1 and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.version)

    def __getstate__(self) -> dict[str, Any]:
        # Stored digests of code that references a `Function` include these three names.
        holds_tracers = self.version.holds_tracers
        return {"function": self.function, "digests": self.digests, "holds_tracers": holds_tracers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = CodeVersion(state["digests"], state["holds_tracers"])
        vars(self).update(function=state["function"], version=version)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, and record the call so that a later change is detected."""
        return self.version.call(f"The function {self.name}", self.function, args, kwargs)

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The name of the function, as "module:qualname"."""
        named_object = self.function if hasattr(self.function, "__name__") else type(self.function)
        qualname = getattr(named_object, "__qualname__", named_object.__name__)
        return f"{getattr(named_object, '__module__', '')}:{qualname}"

    @classmethod
    def find_by_digest(cls, name: str, digests: Sequence[str]) -> Self:
        """Return the user-defined or JAX function that has this `name` and one of `digests`.

        It imports nothing, so reading a spec never runs code.

        Raises:
            ValueError: If this process has no such function.
        """
        module, _, path = name.partition(":")
        candidates = [_FUNCTIONS_BY_DIGEST.get(digest) for digest in digests]
        if module in sys.modules and (
            module.startswith("jax.") or dependency_walk.is_user_module(module)
        ):
            owner: Any = sys.modules[module]
            for attribute in path.split("."):
                owner = getattr(owner, "__dict__", {}).get(attribute)
            candidates.append(owner)
        for candidate in map(cls.from_callable, filter(callable, candidates)):
            if candidate.name == name and set(candidate.digests) & set(digests):
                return candidate
        raise ValueError(
            f"This needs the function {name:.100}, and code is never stored. It is not defined in "
            "this process, or has changed. Define or import it as it was, or build the DGP with "
            "it, and then replay. If it is imported with `lazy import`, use it once first."
        )


def _make_monitor_key(function: Callable[..., Any]) -> Hashable:
    """Return `function` if it is hashable, and otherwise its id."""
    try:
        hash(function)
    except TypeError:
        return id(function)
    return function


def is_function(node: object) -> bool:
    """Return whether a pytree node is a `Function`."""
    return type(node) is Function


def list_leaves_and_functions(tree: object) -> list[Any]:
    """Return the leaves and the `Function` nodes of a pytree, in order."""
    return jax.tree.leaves(tree, is_leaf=is_function)


def has_captured_tracers(tree: object) -> bool:
    """Return whether any function in a pytree has closed over a traced value."""
    return any(
        node.version.holds_tracers for node in list_leaves_and_functions(tree) if is_function(node)
    )
