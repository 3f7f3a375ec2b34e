"""Draw the values of a graph's nodes, each from its own random stream."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeGuard

import jax.numpy as jnp
from jax import Array

from synthbench_jax.components.base import is_built_in
from synthbench_jax.components.static_function import Function
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.outcome_model import sample_outcome
from synthbench_jax.dgps.traced_options import list_conditions
from synthbench_jax.dist import Bernoulli, Categorical, Normal, Uniform
from synthbench_jax.dist.base import Distribution
from synthbench_jax.dist.survival import HazardDistribution
from synthbench_jax.dist.two_tailed import TwoTailedDistribution
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.graph import Graph, name_node_in_errors
from synthbench_jax.graphs.layout import Layout
from synthbench_jax.graphs.names import get_stream_name
from synthbench_jax.graphs.node import UnitNumber
from synthbench_jax.graphs.node_functions import call_node_function
from synthbench_jax.jax_utils.batching import map_rows
from synthbench_jax.jax_utils.xla_workarounds import store_in_memory
from synthbench_jax.outcomes import Noise, Outcome
from synthbench_jax.outcomes.function_options import has_function
from synthbench_jax.sampling.keys import derive_stream_key

_ALWAYS_FINITE_TYPES = (Assignment, UnitNumber, Bernoulli, Categorical, Normal, Uniform)


class NodeSample(NamedTuple):
    """The values of one node.

    Attributes:
        values: One float for each of the m units of its level. It is NaN where it is invalid.
        compute_mean: Returns the mean of each value given the node's parents.
        extras: The outcome's further observed columns by name, such as "event".
        truth: The outcome's hidden columns by name.
        source: The distribution or the array that the node's value gave.
        is_missing: Where a NaN is a missing value and so is valid, or None if it never is.
    """

    values: Array
    compute_mean: Callable[[], Array]
    extras: Mapping[str, Array] = frozendict()
    truth: Mapping[str, Array] = frozendict()
    source: Any = None
    is_missing: Array | None = None


@dataclasses.dataclass
class NodeSampler:
    """Draws nodes on demand, and remembers them. Every version of a graph gets the same noise.

    Attributes:
        layout: The units of each level.
        key: The key of the rows and groups.
        index_key: The key of the nodes whose level is an index, which test rows share.
        arrays: The parameters, and the drawn or solved arrays of each node, by name.
        dtype: The dtype of the values.
        first_row: The index of the first row, if the layout is one tile of a dataset.
        samples: The nodes that have been drawn so far, by version and name.
    """

    layout: Layout
    key: Array
    index_key: Array
    arrays: dict[str, Any]
    dtype: str
    first_row: Array | int = 0
    samples: dict[tuple[Graph, str], NodeSample] = dataclasses.field(default_factory=dict)

    def sample_nodes(self, graph: Graph, names: Iterable[str]) -> None:
        """Add the nodes called `names`, and their ancestors, to `samples`."""
        for name in graph.list_ancestors(names):
            if (graph, name) in self.samples:
                continue
            if (source := graph.sources.get(name)) is not None:
                self.sample_nodes(source, [name])
                self.samples[graph, name] = self.samples[source, name]
                continue
            with name_node_in_errors(name):
                sample = self._sample_node(graph, name)
            self.samples[graph, name] = sample._replace(values=store_in_memory(sample.values))

    def stack_parents(self, graph: Graph, name: str) -> Array:
        """Return the (m, p) values of a node's parents, which have been drawn."""
        columns = [self._get_input(graph, name, parent) for parent in graph.list_parents(name)]
        if not columns:
            return jnp.zeros((self.layout.count_units(graph.nodes[name].level), 0), self.dtype)
        return jnp.stack(columns).T

    def evaluate_value(self, graph: Graph, name: str) -> tuple[Any, Array | None]:
        """Return the distribution or the array of a node's `value`, and where it wrote NaN."""
        node = graph.nodes[name]
        if has_function(node.value):
            function, X = node.value.get_random_function(), self.stack_parents(graph, name)
            evaluate = functools.partial(function.evaluate_rows, self._get_arrays(graph, name))
            return map_rows(evaluate, X, function.estimate_elements_per_row(X.shape[1])), None
        if isinstance(node.value, UnitNumber):
            return self.layout.number_units(name), None
        inputs = [self._get_input(graph, name, input_name) for input_name in node.inputs.names]
        if isinstance(node.value, Assignment):
            key = self._derive_key(graph, name)
            return self.layout.assign_arms(node.value, key, node.level, inputs), None
        if isinstance(node.value, Function):
            return call_node_function(
                functools.partial(node.inputs.call_function, node.value), inputs
            )
        return node.value, None

    def broadcast_values(self, graph: Graph, name: str, values: Any) -> Array:
        """Return `values` as one float for each unit of a node's level."""
        unit_count = self.layout.count_units(graph.nodes[name].level)
        return jnp.broadcast_to(jnp.asarray(values).astype(self.dtype), (unit_count,))

    def find_invalid_nodes(self, graph: Graph) -> Array:
        """Return each row's first invalid node, as an index into `graph.order` or its length.

        NaN is invalid unless it is missing, and infinity is invalid in an observed node. The
        indices are floats, whose minimum XLA computes faster than that of integers.
        """
        ranks = {name: rank for rank, name in enumerate(graph.order)}
        first_ranks = jnp.full(self.layout.count_units(None), len(ranks), jnp.float32)
        for (version, name), sample in self.samples.items():
            node = version.nodes[name]
            if type(node.value) in _ALWAYS_FINITE_TYPES and node.correlation is None:
                continue
            is_invalid = jnp.isnan(sample.values)
            if sample.is_missing is not None:
                is_invalid &= ~sample.is_missing
            if not node.hidden:
                is_invalid |= jnp.isinf(sample.values)
            is_invalid = self.layout.expand(is_invalid, node.level, None)
            first_ranks = jnp.where(is_invalid, jnp.minimum(first_ranks, ranks[name]), first_ranks)
        return first_ranks

    def _get_input(self, graph: Graph, name: str, input_name: str) -> Array:
        """Return a parameter, or a parent's value for each unit of the node called `name`."""
        if input_name not in graph.nodes:
            return self.arrays[input_name]
        values = self.samples[graph, input_name].values
        return self.layout.expand(values, graph.nodes[input_name].level, graph.nodes[name].level)

    def _get_arrays(self, graph: Graph, name: str) -> dict[str, Any]:
        """Return the arrays of a node's drawn function and solved outcome, which may be none."""
        if name in graph.array_names and graph.array_names[name] not in self.arrays:
            raise ValueError(
                "params has no values for this intervention. Call dgp.calibrate(key, params)."
            )
        return self.arrays.get(graph.array_names.get(name, name), {})

    def _derive_key(self, graph: Graph, name: str) -> Array:
        """Return the key of a node's noise, which depends only on its name."""
        is_by_index = graph.nodes[name].level in graph.hierarchy.groups_by_index
        return derive_stream_key(self.index_key if is_by_index else self.key, get_stream_name(name))

    def _make_noise(self, graph: Graph, name: str) -> Noise:
        """Return the source of a node's random numbers, with its correlation."""
        node = graph.nodes[name]
        unit_count = self.layout.count_units(node.level)
        noise = Noise(self._derive_key(graph, name), unit_count, self.dtype, self.first_row)
        if node.correlation is None:
            return noise
        within = graph.select_correlation_groups(node)
        return self.layout.correlate_noise(noise, node.correlation, node.level, within)

    def _sample_node(self, graph: Graph, name: str) -> NodeSample:
        """Draw a node whose parents have been drawn."""
        (source, is_missing), node = self.evaluate_value(graph, name), graph.nodes[name]
        if not isinstance(source, Distribution):
            values = self.broadcast_values(graph, name, source)
            if (outcome := node.effective_outcome) is not None:
                return self._sample_outcome(graph, name, outcome, values)
            is_missing = self._add_missing_parents(graph, name, is_missing)
            return NodeSample(values, lambda: values, source=source, is_missing=is_missing)
        noise = self._make_noise(graph, name)
        # A distribution that the user built has been checked already.
        conditions = list_conditions(source) if isinstance(node.value, Function) else []
        if node.correlation is not None:
            conditions.append(jnp.isfinite(noise.normal()))
        if node.correlation is None and _is_faster_from_uniforms(source):
            sf = noise.uniform()  # Small values are the precise ones, and they give rare events.
            values = source.quantile_from_cdf_sf(1 - sf, sf)
        else:
            values = source.from_normal(noise.normal())
        values = self.broadcast_values(graph, name, values)
        return NodeSample(_mask_invalid(values, conditions), lambda: source.mean, source=source)

    def _add_missing_parents(
        self, graph: Graph, name: str, is_missing: Array | None
    ) -> Array | None:
        """Return where a node wrote NaN or has a missing parent, or None if neither can happen."""
        masks = [] if is_missing is None else [is_missing]
        for parent in graph.list_parents(name):
            if self.samples[graph, parent].is_missing is not None:
                masks.append(jnp.isnan(self._get_input(graph, name, parent)))
        return functools.reduce(jnp.logical_or, masks) if masks else None

    def _sample_outcome(self, graph: Graph, name: str, outcome: Outcome, f: Array) -> NodeSample:
        """Draw a node from its outcome, given its (m,) scores `f`."""
        X, noise = self.stack_parents(graph, name), self._make_noise(graph, name)
        params = Params(self._get_arrays(graph, name), X.shape[1])
        data = sample_outcome(outcome, params, X, f, noise)
        conditions = [jnp.isfinite(f), jnp.asarray(outcome.is_representable(params, data))]
        if graph.nodes[name].correlation is not None:
            conditions.append(jnp.isfinite(noise.normal()))
        values = _mask_invalid(self.broadcast_values(graph, name, data.y), conditions)
        return NodeSample(
            values, lambda: outcome.conditional(params, f, X).mean, data.extras, data.truth
        )


def _is_faster_from_uniforms(distribution: Distribution) -> TypeGuard[TwoTailedDistribution]:
    """Return whether a distribution's quantile function is cheaper than its `from_normal`."""
    is_simple = isinstance(distribution, Bernoulli | Uniform | HazardDistribution)
    return is_simple and is_built_in(distribution)


def _mask_invalid(values: Array, conditions: Iterable[Array]) -> Array:
    """Return the (m,) `values`, with NaN where a condition on one unit or on all is False."""
    for condition in conditions:
        is_by_unit = condition.shape[:1] == values.shape
        is_valid = condition.reshape(len(values) if is_by_unit else 1, -1).all(axis=1)
        values = jnp.where(is_valid, values, jnp.nan)
    return values
