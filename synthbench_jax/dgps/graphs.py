"""Keep a `StructuralDGP`'s adjacency matrix and its parent lists consistent.

The sampler reads `params.order` and `params.parents`, and uses `params.graph` only as a mask.
"""

import graphlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.data.params import Params, merge_arrays

_ARRAYS_IN_NODE_ORDER = ("weights", "functions", "gain", "bias", "noise_share")


def find_repeats(parents: Any) -> Any:
    """Return the (N, k) mask of the entries of `parents` that repeat one in the same row."""
    earlier = np.tri(parents.shape[1], k=-1, dtype=bool)[None]
    return ((parents[:, :, None] == parents[:, None]) & earlier).any(axis=2)


def check_graph(params: Params) -> Array | None:
    """Raise unless the sampler follows every edge of `graph`. If traced, return whether it does."""
    arrays = params.graph, params.order, params.parents
    xp: Any = jnp if validation.is_traced(arrays) else np
    graph, order, parents = map(xp.asarray, arrays)
    graph = graph.astype(bool)
    _require_square(graph, len(order))
    is_earlier = xp.argsort(order)[parents] < xp.arange(len(order))[:, None]
    is_sampled = graph[parents, order[:, None]] & is_earlier & ~find_repeats(parents)
    is_consistent = is_sampled.sum() == graph.sum()
    if xp is jnp:
        return is_consistent
    if not is_consistent:
        raise ValueError(
            "params.graph has edges that params.order and params.parents lack, so the data would "
            "not follow it. Call params = dgp.calibrate(key, params) after editing the graph."
        )
    return None


def _require_square(graph: Any, node_count: int) -> None:
    """Raise unless the adjacency matrix has a row and a column for each node."""
    if graph.shape != (node_count, node_count):
        raise ValueError(
            f"params.graph must have shape {(node_count, node_count)}, for the features, the "
            f"target and the hidden nodes, got {graph.shape}."
        )


def rebuild_parents(params: Params) -> Params:
    """Recompute `order` and `parents` from `params.graph`. Each node keeps its mechanism."""
    graph, old_order = np.asarray(params.graph) != 0, np.asarray(params.order)
    _require_square(graph, len(old_order))
    parents_by_node = {int(node): np.flatnonzero(graph[:, node]).tolist() for node in old_order}
    try:
        order = np.array([*graphlib.TopologicalSorter(parents_by_node).static_order()], np.int32)
    except graphlib.CycleError as error:
        cycle = validation.format_value(error.args[1])
        raise ValueError(f"params.graph has the cycle {cycle}.") from None
    positions = np.argsort(old_order)[order]
    parents = np.asarray(params.parents)[positions]
    for slots, node in zip(parents, order.tolist(), strict=True):
        if len(parents_by_node[node]) > len(slots):
            raise ValueError(
                f"Node {node} has {len(parents_by_node[node])} parents in params.graph, but params "
                f"was drawn with max_parents={len(slots)}."
            )
        # An edge that remains keeps its slot, and so its weight.
        is_kept = np.isin(slots, parents_by_node[node]) & ~find_repeats(slots[None])[0]
        added = np.setdiff1d(parents_by_node[node], slots)
        slots[np.flatnonzero(~is_kept)[: len(added)]] = added
    arrays = {name: np.asarray(params.arrays[name])[positions] for name in _ARRAYS_IN_NODE_ORDER}
    return merge_arrays(params, {**arrays, "graph": graph, "order": order, "parents": parents})
