"""Validate the names of a graph's nodes, groups and parameters."""

import collections
from collections.abc import Mapping
from typing import Any

from synthbench_jax import validation
from synthbench_jax.data.params import Params
from synthbench_jax.sampling.keys import hash_stream_name

INVALID_NODE = "invalid_node"
"""The array of `params` that holds the first invalid node's index in evaluation order, or -1."""

# `params` and stored files give these names other meanings.
_RESERVED_NAMES = frozenset(
    [*dir(Params), *Params.__annotations__, "replicate", "feature_mask", "class_mask", INVALID_NODE]
)


def check_name(label: str, name: object) -> str:
    """Return `name`, or raise unless it can be a function's argument and a column of a file."""
    if not isinstance(name, str) or not name.isidentifier() or "__" in name:
        raise ValueError(
            f"{label} must be a Python identifier without a double underscore, such as 'age', "
            f"got {validation.format_value(name)}."
        )
    if name in _RESERVED_NAMES:
        raise ValueError(f"{label} cannot be {name!r}, which is reserved. Choose another name.")
    return str(name)


def check_name_list(option_name: str, names: Any) -> tuple[str, ...]:
    """Return one name, or a list of distinct names, as a tuple."""
    names = [names] if isinstance(names, str) else names
    return tuple(
        check_name(f"Each name in {option_name}", name)
        for name in validation.check_distinct_list(option_name, names)
    )


def check_named_values(option_name: str, values: object) -> collections.OrderedDict[str, Any]:
    """Return a dict with valid names, or None, as an `OrderedDict`, whose order JAX preserves."""
    values = validation.check_required_keys(option_name, {} if values is None else values, ())
    return collections.OrderedDict(
        (check_name(f"Each name in {option_name}", name), value) for name, value in values.items()
    )


def get_stream_name(name: str) -> str:
    """Return the name of the random stream of a node, a level of groups or a parameter."""
    return f"graph/{name}"


def require_distinct_names(names_by_kind: Mapping[str, list[str]]) -> None:
    """Raise unless all names differ, and so do the hashes that select their random streams."""
    first_uses: dict[int, str] = {}
    for kind, names in names_by_kind.items():
        for name in names:
            stream = int(hash_stream_name(get_stream_name(name)))
            if stream in first_uses:
                raise ValueError(
                    f"The {first_uses[stream]} and the {kind} {name!r} have the same name or "
                    "random stream. Rename one of them."
                )
            first_uses[stream] = f"{kind} {name!r}"
