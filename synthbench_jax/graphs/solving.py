"""Draw the random functions of a graph's nodes, and solve the targets of their outcomes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.params import Params
from synthbench_jax.dgps.hook_checks import require_row_wise_conditional
from synthbench_jax.dgps.params_checks import cast_floats
from synthbench_jax.features import Resampled
from synthbench_jax.graphs.graph import Graph, name_node_in_errors
from synthbench_jax.graphs.names import INVALID_NODE, get_stream_name
from synthbench_jax.graphs.node import Node
from synthbench_jax.graphs.node_types import NodeType
from synthbench_jax.graphs.sampling import NodeSampler
from synthbench_jax.outcomes import CalibrationSample, function_options
from synthbench_jax.outcomes.function_options import FunctionOption, has_function
from synthbench_jax.sampling.keys import derive_stream_key

_SCALING_ROW_COUNT = 4096  # A random function is scaled to this many rows of its parents.


def get_outcome_functions(node: Node) -> dict[str, FunctionOption | None]:
    """Return the options of a node's outcome that are functions of its parents, by name."""
    outcome = node.effective_outcome
    return {} if outcome is None else dict(outcome.functions_by_option)


def list_families(node: Node) -> list[Any]:
    """Return the DGPs that supply functions to a node or to its outcome."""
    return list(filter(has_function, [node.value, *get_outcome_functions(node).values()]))


def has_arrays(node: Node) -> bool:
    """Return whether a node has a function family or an outcome, and so arrays in `params`."""
    return node.outcome is not None or has_function(node.value)


def needs_calibration_sample(node: Node) -> bool:
    """Return whether a node's arrays depend on the distribution of its parents."""
    outcome = node.effective_outcome
    solves_targets = outcome is not None and outcome.needs_calibration_sample()
    return solves_targets or any(family.is_drawn for family in list_families(node))


def is_fixed(node: Node) -> bool:
    """Return whether a node has the same functions for every key."""
    return all(map(function_options.is_fixed_function, list_families(node)))


def check_solvable(original: Graph, intervened: Graph, *, is_original_fixed: bool) -> None:
    """Raise unless every node's arrays can be solved for a population that does not depend on n."""
    for graph, name in iterate_solved_nodes(original, intervened):
        node = graph.nodes[name]
        if is_original_fixed and not is_fixed(node):
            raise ValueError(
                f"Node {name!r}: an intervention cannot add a random function to a graph that has "
                "none. Give that function's DGP a random_state."
            )
        if needs_calibration_sample(node) and (cause := graph.find_size_dependence([name])):
            option = "count" if cause in graph.hierarchy.groups else "size"
            raise ValueError(
                f"Node {name!r} is calibrated to its population, but it depends on {cause!r}, "
                f"whose range changes with n_samples. Define those groups by {option}=, or give "
                "the node a fixed function and an intercept."
            )


def iterate_solved_nodes(original: Graph, intervened: Graph) -> Iterator[tuple[Graph, str]]:
    """Yield each node that has arrays, in the version that defines it and after its ancestors."""
    yield from ((original, name) for name in original.order if has_arrays(original.nodes[name]))
    for graph in intervened.iterate_versions():
        for name in graph.order:
            if name in graph.array_names and has_arrays(graph.nodes[name]):
                yield graph, name


def solve_node(
    sampler: NodeSampler, graph: Graph, name: str, key: Array, *, is_new_function: bool
) -> Array:
    """Add a node's arrays to `sampler.arrays`, and return whether the solved ones are finite.

    Args:
        sampler: The sampler of the calibration sample. The node's ancestors have been solved.
        graph: The version of the graph that defines the node.
        name: The node's name.
        key: The key of the random functions.
        is_new_function: If False, functions that have been drawn already are kept.
    """
    node, array_name = graph.nodes[name], graph.array_names.get(name, name)
    parents = graph.list_parents(name)
    X = jnp.zeros((1, len(parents)), sampler.dtype)
    if needs_calibration_sample(node):
        sampler.sample_nodes(graph, parents)
        X = sampler.stack_parents(graph, name)

    def build_sample() -> CalibrationSample:
        sampler.sample_nodes(graph, parents)
        scores, _ = sampler.evaluate_value(graph, name)
        scores = sampler.broadcast_values(graph, name, scores)
        return CalibrationSample(scores, X=sampler.stack_parents(graph, name))

    with name_node_in_errors(name):
        if is_new_function or array_name not in sampler.arrays:
            function_key = derive_stream_key(key, f"function/{get_stream_name(name)}")
            sampler.arrays[array_name] = _draw_functions(node, function_key, X)
        if (outcome := node.effective_outcome) is None:
            return jnp.array(True)
        params = Params(sampler.arrays[array_name], len(parents))
        solved = outcome.solve_targets(params, functools.cache(build_sample), sampler.dtype)
        sampler.arrays[array_name] = {**params.arrays, **cast_floats(dict(solved), sampler.dtype)}
        params = Params(sampler.arrays[array_name], len(parents))
        require_row_wise_conditional(outcome, params, sampler.dtype)
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(solved)], bool).all()


def _draw_functions(node: Node, key: Array, X: Array) -> dict[str, Any]:
    """Return the arrays of a node's functions, scaled to the (m, p) sample of its parents."""
    options, (row_count, p), dtype = get_outcome_functions(node), X.shape, X.dtype.name
    if not p:
        if any(map(callable, options.values())):
            raise ValueError("its outcome has a function of the parents, but it has none.")
        return {}
    features = Resampled(X[:: -(-row_count // _SCALING_ROW_COUNT) | 1])
    arrays = function_options.draw_functions(options, key, p, features, dtype)
    if has_function(node.value):
        arrays |= node.value.get_random_function().draw_arrays(key, p, features, dtype)
    return arrays


def describe_invalid_node(
    graph: Graph, name: str, types: Mapping[str, NodeType], params: Params
) -> str:
    """Return the likely cause of an invalid value in the node called `name`, and its fix."""
    while name in graph.sources:
        graph = graph.sources[name]
    node, node_type = graph.nodes[name], types[name]
    incomplete_names = [x for x in graph.list_parents(name) if types[x].may_be_missing]
    if node_type.is_random and incomplete_names:
        return (
            f"Its parent {incomplete_names[0]!r} can be missing, and a distribution cannot be "
            "drawn given NaN. Let it depend on the complete node, which can be hidden."
        )
    if (outcome := node.effective_outcome) is not None:
        node_params = Params(params.arrays.get(graph.array_names.get(name, name), {}), 0)
        dtype = params.arrays[INVALID_NODE].dtype.name
        cause = outcome.describe_calibration_failure(dtype, lambda: node_params)
        return f"Either its score is not finite in some row, or it {cause}"
    if not node_type.is_random:
        return (
            "Its function gives NaN or infinity in some row, as the log of a negative number or an "
            "index out of range does. Only a hidden node may be infinite. Write a missing value "
            "as jnp.nan."
        )
    cause = (
        "In some row, a parameter of its distribution is NaN or out of range, such as a negative "
        "scale, a probability above 1, shares that do not sum to 1 or an element at an index out "
        "of range. Or the value is infinite. Keep a parameter in range with a link function, "
        "such as jnp.exp or logits=."
    )
    if node.correlation is not None:
        cause += f" Or {node.correlation!r} is not positive definite for the size of a group."
    return cause
