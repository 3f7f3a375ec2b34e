"""Decide which field of a dataset each node goes to, and assemble the dataset."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from synthbench_jax.data.column_schema import ColumnSchema
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.graphs.graph import Graph
from synthbench_jax.graphs.layout import DatasetLayout
from synthbench_jax.graphs.node_types import NodeType, describe_result
from synthbench_jax.graphs.sampling import NodeSampler

_EVENT = "event"


class Columns(NamedTuple):
    """The columns of a graph's datasets.

    Attributes:
        target: The name of y.
        task: The DGP's `task_type`.
        feature_names: The names of the columns of X.
        schema: The types of the columns of X.
        types: The name and the type of every node.
    """

    target: str
    task: str
    feature_names: tuple[str, ...]
    schema: ColumnSchema
    types: tuple[tuple[str, NodeType], ...]

    @classmethod
    def from_graph(cls, graph: Graph, target: str, types: Mapping[str, NodeType]) -> Self:
        """Arrange the nodes of `graph`, whose types are given."""
        observed = [name for name in graph.node_names if not graph.nodes[name].hidden]
        if target not in observed:
            raise ValueError(f"target={target!r} is hidden, but y is always observed.")
        names = tuple(name for name in observed if name not in (target, _EVENT))
        schema = ColumnSchema(
            discrete=tuple(j for j, name in enumerate(names) if types[name].is_discrete),
            design=tuple(j for j, name in enumerate(names) if types[name].is_design),
        )
        outcome, target_type = graph.nodes[target].effective_outcome, types[target]
        if target_type.class_count:
            task = "classification"
        elif outcome is not None:
            task = outcome.task
        elif _EVENT in observed and target != _EVENT:
            task = "survival"
        else:
            task = "count" if target_type.is_integer else "regression"
        return cls(target, task, names, schema, tuple(types.items()))

    @property
    def target_type(self) -> NodeType:
        """The type of y."""
        return dict(self.types)[self.target]

    def assemble_dataset(
        self, graph: Graph, layout: DatasetLayout, sampler: NodeSampler
    ) -> Dataset:
        """Expand every node, which `sampler` has drawn, to the rows, and put it in its field."""
        types = dict(self.types)

        def expand_to_rows(name: str, values: Array) -> Array:
            return layout.expand(values, graph.nodes[name].level, None)

        def get_column(name: str) -> Array:
            return expand_to_rows(name, sampler.samples[graph, name].values)

        def get_typed_column(name: str) -> Array:
            if not types[name].is_integer:
                return get_column(name)
            source = sampler.samples[graph, name].source
            if source is not None and not describe_result(source).is_integer:
                raise ValueError(
                    f"Node {name!r} had integer values when the graph was built, and no longer "
                    "does. Build the GraphDGP again."
                )
            return get_column(name).astype(jnp.int32)

        extras = {name: layout.number_rows(name) for name in graph.hierarchy.groups}
        truth = {name: get_column(name) for name in graph.node_names if graph.nodes[name].hidden}
        if _EVENT in graph.node_names and _EVENT not in (self.target, *truth):
            extras[_EVENT] = get_typed_column(_EVENT)
        for name in graph.node_names:
            sample = sampler.samples[graph, name]
            for column_name, values in {**sample.extras, **sample.truth}.items():
                is_hidden = graph.nodes[name].hidden or column_name in sample.truth
                column_name = column_name if name == self.target else f"{name}_{column_name}"
                if column_name in graph.nodes:
                    raise ValueError(
                        f"The outcome of node {name!r} adds the column {column_name!r}, so rename "
                        "the node or group of that name."
                    )
                (truth if is_hidden else extras)[column_name] = expand_to_rows(name, values)

        signal = None
        with contextlib.suppress(NotImplementedError):  # A user's distribution may have no mean.
            mean = sampler.samples[graph, self.target].compute_mean()
            signal = expand_to_rows(self.target, sampler.broadcast_values(graph, self.target, mean))
        y, columns = get_typed_column(self.target), list(map(get_column, self.feature_names))
        X = jnp.stack(columns).T if columns else jnp.zeros((len(y), 0), sampler.dtype)
        return Dataset(X, y, signal, extras=extras, truth=truth)
