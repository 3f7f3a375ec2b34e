"""Find the user-defined functions and classes in a pytree, and read or refresh their versions."""

import functools
from collections.abc import Iterator
from typing import Any

import jax

from synthbench_jax.components.base import (
    Component,
    get_class_version,
    get_dynamic_fields,
    is_built_in,
)
from synthbench_jax.components.static_function import Function, is_function
from synthbench_jax.introspection.code_versions import CodeVersion, get_current_version
from synthbench_jax.jax_utils import pytrees


def is_user_defined(node: object) -> bool:
    """Return whether a pytree node is a `Function` or a component of a user-defined class."""
    return is_function(node) or (isinstance(node, Component) and not is_built_in(node))


def has_user_code(tree: object) -> bool:
    """Return whether a pytree contains a user-defined function or component."""
    return any(map(is_user_defined, jax.tree.leaves(tree, is_leaf=is_user_defined)))


def _iterate_user_code(tree: object) -> Iterator[Any]:
    """Yield each user-defined function and component in a pytree, children before parents."""
    for node in filter(is_user_defined, jax.tree.leaves(tree, is_leaf=is_user_defined)):
        if isinstance(node, Component):
            yield from _iterate_user_code(list(get_dynamic_fields(node).values()))
        yield node


def collect_code_digests(tree: object) -> dict[str, list[str]]:
    """Return the code digests of each registered user-defined class in a pytree, by its key."""
    return {
        node.key: list(node.code_digest.digests)
        for node in _iterate_user_code(tree)
        if isinstance(node, Component) and node.key and node.code_digest
    }


def list_code_versions(tree: object) -> list[CodeVersion]:
    """Return the version of each user-defined function and component in a pytree."""
    nodes = _iterate_user_code(tree)
    return [node.version if is_function(node) else node.code_digest for node in nodes]


def refresh_code_versions(tree: Any) -> Any:
    """Return a copy of a pytree in which all user-defined code has its current version."""
    # Computing a version traces the code, so code that occurs several times is memoised.
    refresh_function = functools.cache(Function.from_callable)
    get_version = functools.cache(get_current_version)

    def refresh_node(node: Any) -> Any:
        if is_function(node):
            return refresh_function(node)
        if not is_user_defined(node):
            return node
        children = {name: refresh_tree(value) for name, value in get_dynamic_fields(node).items()}
        node = pytrees.replace_fields(node, **children)
        return pytrees.replace_fields(node, code_digest=get_class_version(node, get_version))

    def refresh_tree(subtree: Any) -> Any:
        return jax.tree.map(refresh_node, subtree, is_leaf=is_user_defined)

    return refresh_tree(tree)
