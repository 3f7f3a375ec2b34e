"""Validate the options of a `GraphDGP`, and convert them to their normal forms."""

import collections
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from synthbench_jax import validation
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.graph import (
    Counterfactual,
    Graph,
    name_node_in_errors,
)
from synthbench_jax.graphs.groups import Groups, Hierarchy
from synthbench_jax.graphs.names import check_named_values, require_distinct_names
from synthbench_jax.graphs.node import Node
from synthbench_jax.introspection.loop_variables import find_loop_variable

MAX_NODE_COUNT = 500


def check_nodes(nodes: Any) -> Mapping[str, Node]:
    """Return the option `nodes` with each value as a `Node`."""
    nodes = check_named_values("nodes", nodes)
    if len(nodes) > MAX_NODE_COUNT:
        raise ValueError(
            f"A graph can have at most {MAX_NODE_COUNT} nodes, got {len(nodes):,}. Write repeated "
            "measures as one node with Groups(index=...), or use a DGP with n_features."
        )
    for name, value in nodes.items():
        with name_node_in_errors(name):
            nodes[name] = value if isinstance(value, Node) else Node(value)
    _check_loop_variables(nodes)
    return nodes


def _check_loop_variables(nodes: Mapping[str, Node]) -> None:
    """Raise if two nodes' functions were defined in one loop, and both read its variable."""
    first_uses: dict[object, tuple[str, types.FunctionType]] = {}
    checked_code = set()
    for name, node in nodes.items():
        function = getattr(node.value, "function", None)
        if not isinstance(function, types.FunctionType):
            continue
        other_name, other = first_uses.setdefault(id(function.__code__), (name, function))
        if other is function or id(function.__code__) in checked_code:
            continue
        checked_code.add(id(function.__code__))
        if variable := find_loop_variable(function):
            raise ValueError(
                f"The nodes {other_name!r} and {name!r} share the loop variable {variable!r}, so "
                "both would use its last value. Give each function its own copy, as in "
                f"`lambda x, {variable}={variable}: ...`."
            )


def check_groups(groups: Any) -> Mapping[str, Groups]:
    """Return the option `groups`, or raise unless they are nested and some row count fits them."""
    groups = check_named_values("groups", groups)
    if reserved_names := groups.keys() & {"y", "test", "event"}:
        raise ValueError(f"Groups cannot be called {min(reserved_names)!r}. Choose another name.")
    Hierarchy.from_groups(groups).compute_valid_sizes()
    return groups


def check_parameters(parameters: Any) -> Mapping[str, Any]:
    """Return the option `parameters` with each value as a float, an array or a distribution."""
    parameters = check_named_values("parameters", parameters)
    for name, value in parameters.items():
        label = f"The parameter {name!r}"
        if isinstance(value, Distribution) or hasattr(value, "ppf"):
            require_distribution(label, value)
        elif isinstance(value, list | tuple) or np.ndim(value):
            parameters[name] = validation.check_real_array(label, value)
        else:
            parameters[name] = validation.check_real(label, value)
    return parameters


def check_original_graph(graph: Graph, nodes: Mapping[str, Node], target: Any) -> None:
    """Raise unless the graph of the user's `nodes` is valid, has `target` and uses every name."""
    hierarchy = graph.hierarchy
    require_distinct_names(
        {
            "node": list(nodes),
            "group": list(hierarchy.groups),
            "index": [group.index for group in hierarchy.groups.values() if group.index],
            "parameter": list(graph.parameter_names),
        }
    )
    if not isinstance(target, str) or target not in nodes:
        hint = validation.truncate_text(validation.format_suggestion(target, list(nodes)), 400)
        raise ValueError(
            f"target={validation.format_value(target)} must name the node that is y. {hint}"
        )
    graph.check_structure()


def require_used_parameters(original: Graph, intervened: Graph) -> None:
    """Raise if no node of any version of the graph reads one of the parameters."""
    nodes = [
        x for graph in (original, *intervened.iterate_versions()) for x in graph.nodes.values()
    ]
    used_names = {name for node in nodes for name in node.inputs.names}
    if unused_names := [name for name in original.parameter_names if name not in used_names]:
        raise ValueError(
            f"No node reads the parameter {unused_names[0]!r}, so it would have no effect. Make it "
            "an argument of a node's function, or remove it."
        )


def check_interventions(original: Graph, interventions: Any) -> Mapping[str, Any]:
    """Return the option `interventions` with each value as a `Node` or a `Counterfactual`."""
    interventions = validation.check_required_keys("interventions", interventions or {}, ())
    checked: dict[str, Any] = {}
    for name, value in interventions.items():
        if name not in original.node_names:
            hint = validation.format_suggestion(name, original.node_names)
            raise ValueError(
                f"Cannot intervene on {validation.format_value(name)}, which is not a node. "
                "To change a parameter, call replace(parameters=...). "
                + validation.truncate_text(hint, 400)
            )
        if isinstance(value, Counterfactual):
            value = Counterfactual(check_interventions(original, value.interventions))
        elif not isinstance(value, Node):
            has_level = isinstance(value, Assignment) and value.level is not None
            with name_node_in_errors(name):
                value = Node(value, level=None if has_level else original.nodes[name].level)
        checked[name] = value
    return collections.OrderedDict(sorted(checked.items()))
