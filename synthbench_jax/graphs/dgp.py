"""`GraphDGP`: data from a user's own causal graph."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, final, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax import validation
from synthbench_jax.components.fields import KEYWORD_ONLY, declare_derived, declare_option
from synthbench_jax.data.column_schema import ColumnSchema
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params, merge_arrays
from synthbench_jax.data.row_count import PaddingMode, RowCount
from synthbench_jax.data.solved_targets import Targets
from synthbench_jax.dgps.calibration import Calibration
from synthbench_jax.dgps.dataset_size import PaddedShape, round_up_to_valid_size
from synthbench_jax.dgps.row_block import RowBlock, requires_exact_rows
from synthbench_jax.dgps.template import BlockDGP
from synthbench_jax.dist.base import Distribution
from synthbench_jax.graphs import options, solving
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.columns import Columns
from synthbench_jax.graphs.graph import Counterfactual, Graph
from synthbench_jax.graphs.groups import Groups, Hierarchy
from synthbench_jax.graphs.layout import DatasetLayout, PopulationLayout
from synthbench_jax.graphs.names import INVALID_NODE, get_stream_name
from synthbench_jax.graphs.node import Node
from synthbench_jax.graphs.node_types import get_distribution_shape, infer_node_types
from synthbench_jax.graphs.sampling import NodeSampler
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.numerics.functions import normalise_weights
from synthbench_jax.outcomes import Outcome, calibration_sample, function_options
from synthbench_jax.sampling import samplers

_INVALID_ROWS = "__invalid_node"  # The key in `truth` of each row's first invalid node.


class GraphDGP(BlockDGP, key="graph"):
    """Data from a causal graph, in which each node is drawn given its parents.

    The node `target` is y, an observed node called `event` is `data.event`, and hidden nodes are in
    `data.truth`. The other nodes are the columns of X in order, followed by any `index` of the
    groups. `data.signal` is the target's mean given its parents. Each node has its own random
    stream, so adding a node changes no other.

    Args:
        nodes: Up to 500 nodes by name, in any order. Each is a `Node`, or the `value` of one: a
            distribution, a number, an `Assignment`, or a function whose arguments name its parents.
        random_state: The seed of the random parameters and functions. With None, every dataset
            draws its own.
        groups: `Groups` by name, such as clusters or subjects. Several must be nested.
        parameters: Numbers or arrays by name, which node functions take as arguments. A
            distribution is drawn once for each dataset. All are attributes of `data.params`, and
            `replace(parameters=...)` changes some of them without compiling again.
        target: The name of the node that is y.
        interventions: The replaced nodes by name, which `intervene` sets.
        dtype: "float32" or "float64", which requires JAX's x64 mode.

    Raises:
        ValueError: If the graph has a cycle or an unknown name, a group-level node has a parent
            that varies within the group, or a function does not treat each row alone.
    """

    has_extra_columns: ClassVar[bool] = True
    has_unstandardized_columns: ClassVar[bool] = True

    nodes: Mapping[str, Any]
    groups: Mapping[str, Groups] = declare_option(None, position=KEYWORD_ONLY)
    parameters: Mapping[str, Any] = declare_option(None, position=KEYWORD_ONLY)
    target: str = declare_option("y", static=True, position=KEYWORD_ONLY)
    interventions: Mapping[str, Any] = declare_option(None, position=KEYWORD_ONLY)

    columns: Columns = declare_derived(None)
    calibration_size: int = declare_derived(0)

    @override
    def validate(self) -> None:
        super().validate()
        self.set(parameters=options.check_parameters(self.parameters))
        if self.columns is not None:  # The options are now traced, and the structure is the same.
            return
        self.set(nodes=options.check_nodes(self.nodes), groups=options.check_groups(self.groups))
        original = self._build_original_graph()
        options.check_original_graph(original, self.nodes, self.target)
        self.set(interventions=options.check_interventions(original, self.interventions))
        intervened = original.apply_interventions(self.interventions)
        for graph in intervened.iterate_versions():
            graph.check_structure()
        options.require_used_parameters(original, intervened)
        solving.check_solvable(original, intervened, is_original_fixed=self.ignores_function_seed)
        shapes = {name: _get_parameter_shape(x) for name, x in self.parameters.items()}
        types = infer_node_types(original, shapes, self.dtype)
        if self.interventions:
            intervened_types = infer_node_types(intervened, shapes, self.dtype)
            # A corruptor must select the same columns in every version.
            types = {
                name: intervened_types[name]._replace(
                    is_discrete=original_type.is_discrete, is_design=original_type.is_design
                )
                for name, original_type in types.items()
            }
        sizes = [outcome.get_default_sample_size() for outcome in self._list_outcomes()]
        self.set(
            columns=Columns.from_graph(intervened, self.target, types),
            calibration_size=max(sizes, default=calibration_sample.BASE_SAMPLE_SIZE),
        )

    def _build_original_graph(self) -> Graph:
        """Return the graph without its interventions."""
        return Graph.from_options(self.nodes, self._hierarchy, list(self.parameters))

    def build_graph(self) -> Graph:
        """Return the graph with its interventions."""
        return self._build_original_graph().apply_interventions(self.interventions)

    @property
    def _hierarchy(self) -> Hierarchy:
        """The groups, from the outermost to the innermost."""
        return Hierarchy.from_groups(self.groups)

    def _list_outcomes(self) -> list[Outcome]:
        """Return the outcomes of the original nodes."""
        return [outcome for node in self.nodes.values() if (outcome := node.effective_outcome)]

    def _list_all_nodes(self) -> list[Node]:
        """Return the original nodes, and those that replace them in any version."""
        leaves = jax.tree.leaves((self.nodes, self.interventions), lambda x: isinstance(x, Node))
        return [leaf for leaf in leaves if isinstance(leaf, Node)]

    # The public methods.

    @property
    def node_names(self) -> tuple[str, ...]:
        """The names of the nodes in order, followed by any `index` of the groups."""
        return (*self.nodes, *self._hierarchy.groups_by_index)

    @property
    def adjacency(self) -> np.ndarray:
        """A boolean matrix that is True at `[i, j]` if node i is a parent of node j.

        Its order is that of `node_names`, and it reflects any interventions.
        """
        graph, names = self.build_graph(), self.node_names
        return np.array([np.isin(names, graph.list_parents(name)) for name in names]).T

    @final
    def intervene(self, /, **values: Any) -> Self:
        """Return the graph with some nodes replaced.

        The same key then gives each row's counterfactual: every node keeps its noise, and solved
        values, such as the intercept for a prevalence, stay those of the original graph.

        Args:
            **values: The new value of each node, by name. It is a number, anything else that a
                node can be, or another result of `intervene`, which stands for the node's value
                there. So `dgp.intervene(a=1, m=dgp.intervene(a=0))` gives Y(1, M(0)). A value that
                is not a `Node` keeps the `level` of the node that it replaces.

        Returns:
            A `GraphDGP` with the same columns.

        Raises:
            ValueError: If a name is not a node, or a new function makes a cycle.
        """
        values = {
            name: self._to_counterfactual(name, value) if isinstance(value, GraphDGP) else value
            for name, value in values.items()
        }
        return self.replace(interventions={**self.interventions, **values})

    def _to_counterfactual(self, name: str, version: GraphDGP) -> Counterfactual:
        """Return the intervention that takes the node `name` from another version of this graph."""
        own, other = (replace_fields(x, interventions=None, columns=None) for x in (self, version))
        if validation.is_traced([own, other]):
            own, other = jax.tree.structure(own), jax.tree.structure(other)  # type: ignore[assignment]
        if own != other:
            raise ValueError(
                f"Node {name!r} can take its value only from a result of intervene on the same "
                "graph, with the same nodes, groups and parameters."
            )
        return Counterfactual(version.interventions)

    @override
    def replace(self, **changes: Any) -> Self:
        if isinstance(changes.get("parameters"), Mapping) and "nodes" not in changes:
            changes["parameters"] = {**self.parameters, **changes["parameters"]}
        updated = super().replace(**changes)
        if "nodes" not in changes and validation.is_traced(self.nodes):
            # The calibration size cannot be recomputed from traced targets.
            return replace_fields(updated, calibration_size=self.calibration_size)
        return updated

    # The hooks of the sampling template.

    @final
    @override
    def draw_params(self, key: Array, n_features: int) -> Params:
        arrays = {INVALID_NODE: jnp.full((), -1, self.dtype)}
        for name, value in self.parameters.items():
            if isinstance(value, Distribution):
                shape = _get_parameter_shape(value)
                scores = samplers.normal(key, shape, self.dtype, name=get_stream_name(name))
                value = value.from_normal(scores)
            arrays[name] = jnp.asarray(value, self.dtype)
        return Params(arrays, n_features)

    @final
    @override
    def solve_params(self, key: Array, params: Params, calibration: Calibration) -> Params:
        original = self._build_original_graph()
        graph = original.apply_interventions(self.interventions)
        if not (solved_nodes := list(solving.iterate_solved_nodes(original, graph))):
            return params
        row_count = round_up_to_valid_size(self, calibration.size.capacity)
        layout = PopulationLayout(graph.hierarchy, calibration.key, row_count)
        sampler = NodeSampler(
            layout, calibration.key, calibration.key, dict(params.arrays), self.dtype
        )
        first_rank = jnp.float32(len(graph.order))
        for version, name in solved_nodes:
            is_solved = solving.solve_node(
                sampler, version, name, key, is_new_function=calibration.is_new_function
            )
            rank = graph.order.index(name)
            first_rank = jnp.where(is_solved, first_rank, jnp.minimum(first_rank, rank))
        sample_ranks = sampler.find_invalid_nodes(graph)
        solved = Params(sampler.arrays, params.n_features)
        return self._record_invalid_node(solved, jnp.minimum(first_rank, sample_ranks.min()))

    @final
    @override
    def sample_block(self, params: Params, block: RowBlock) -> Dataset:
        graph = self.build_graph()
        rows = RowCount(block.size) if self.can_split_rows else block.dataset_rows
        if self.groups:
            self.check_row_count("n_samples", rows.capacity)
        layout = DatasetLayout.draw(graph.hierarchy, block.key, rows)
        index_key = block.key if block.training_key is None else block.training_key
        sampler = NodeSampler(
            layout, block.key, index_key, params.arrays, self.dtype, block.first_row
        )
        sampler.sample_nodes(graph, graph.node_names)
        data = self.columns.assemble_dataset(graph, layout, sampler)
        ranks = sampler.find_invalid_nodes(graph)
        return replace_fields(data, truth={**data.truth, _INVALID_ROWS: ranks})

    @final
    @override
    def finalize_rows(self, params: Params, data: Dataset, rows: RowCount) -> Dataset:
        truth = dict(data.truth)
        ranks = rows.mask_padding(truth.pop(_INVALID_ROWS), len(self.columns.types))
        params = self._record_invalid_node(params, ranks.min())
        return replace_fields(data, params=params, truth=truth)

    def _record_invalid_node(self, params: Params, rank: Array) -> Params:
        """Return `params`, marked as failed unless `rank` is past the last node's."""
        is_valid = rank >= len(self.columns.types)
        new_rank = jnp.where(is_valid, -1, rank).astype(self.dtype)
        first_rank = jnp.where(params.ok, new_rank, params.arrays[INVALID_NODE])
        return merge_arrays(params, {INVALID_NODE: first_rank}, is_valid)

    @final
    @override
    def compute_importances(self, params: Params) -> Array:
        is_parent = np.isin(self.feature_names, self.build_graph().list_parents(self.target))
        return normalise_weights(jnp.asarray(is_parent, self.dtype))

    @final
    @override
    def add_test_rows(self, key: Array, data: Dataset, shape: PaddedShape) -> Dataset:
        data = super().add_test_rows(key, data, shape)
        assert data.test is not None
        # The test rows are new groups, so their numbers follow those of the training rows.
        extras = dict(data.test.extras)
        for name, count in self._hierarchy.count_groups(shape.rows.capacity).items():
            extras[name] += count
        return data.replace(test=data.test.replace(extras=extras))

    # What pipelines call.

    @property
    @override
    def task_type(self) -> str:  # type: ignore[override]
        return self.columns.task

    @property
    @override
    def n_classes(self) -> int:  # type: ignore[override]
        return self.columns.target_type.class_count or 2

    @property
    @override
    def feature_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.columns.feature_names

    @property
    @override
    def target_name(self) -> str:
        return self.target

    @override
    def get_column_schema(self, n_features: int) -> ColumnSchema:
        return self.columns.schema

    @override
    def get_noise_std(self, params: Params) -> None:
        return None

    @override
    def check_features(self, n_features: int | None) -> int:
        super().check_features(None)
        feature_count = len(self.feature_names)
        if n_features not in (None, feature_count):
            raise ValueError(
                f"The graph has the {feature_count} features "
                f"{validation.format_value(list(self.feature_names))}, but "
                f"n_features={validation.format_value(n_features)}. Omit n_features."
            )
        return feature_count

    @property
    @override
    def valid_sample_sizes(self) -> range:
        return self._hierarchy.compute_valid_sizes()

    @override
    def check_row_count(self, name: str, row_count: int) -> None:
        if not self.groups or row_count in (sizes := self.valid_sample_sizes):
            return
        above = round_up_to_valid_size(self, row_count)
        low = above - sizes.step if above > sizes.start else above
        groups = ", ".join(f"{group!r}: {value!r}" for group, value in self.groups.items())
        raise ValueError(
            f"{name}={row_count} rows cannot be divided into the groups {{{groups}}}. The nearest "
            f"valid sizes are {low} and {low + sizes.step}."
        )

    @override
    def describe_size_dependence(self) -> str | None:
        graph = self.build_graph()
        name = graph.find_size_dependence(graph.node_names)
        return name and f"the range of {name!r} changes with n_samples"

    @property
    @override
    def can_split_rows(self) -> bool:  # type: ignore[override]
        has_assignment = any(isinstance(x.value, Assignment) for x in self._list_all_nodes())
        return not (self.groups or has_assignment)

    @property
    @override
    def padding_mode(self) -> PaddingMode:
        if (
            self.groups
            or requires_exact_rows(*self._list_all_nodes())
            or any(node_type.has_user_distribution for _, node_type in self.columns.types)
            or (self.needs_calibration_sample and not self.has_constant_params)
        ):
            return None
        return "skipped" if self.can_split_rows else "masked"

    @property
    @override
    def ignores_function_seed(self) -> bool:
        has_random_parameter = any(isinstance(x, Distribution) for x in self.parameters.values())
        return not has_random_parameter and all(map(solving.is_fixed, self.nodes.values()))

    @property
    @override
    def shares_params(self) -> bool:
        # Fixed parameters alone are not worth compiling another program for.
        is_costly = self.needs_calibration_sample or not self.ignores_function_seed
        return is_costly and self.has_constant_params

    @property
    @override
    def needs_calibration_sample(self) -> bool:
        return any(map(solving.needs_calibration_sample, self._list_all_nodes()))

    @property
    @override
    def default_calibration_size(self) -> int:
        return self.calibration_size

    @override
    def select_calibration_size(self, rows: RowCount) -> RowCount:
        rows, default = RowCount(rows.capacity), self.calibration_size
        sizes = [
            outcome.select_sample_size(rows, default)
            for outcome in self._list_outcomes()
            if outcome.needs_calibration_sample()
        ]
        sizes.append(calibration_sample.compute_proportional_sample_size(rows, default))
        return RowCount(max(size.capacity for size in sizes))

    @override
    def get_solved_targets(self) -> Targets:
        targets = {
            name: outcome.get_targets()
            for name, node in self.nodes.items()
            if (outcome := node.effective_outcome)
        }
        return {**self.parameters, **targets}

    @override
    def count_row_elements(self, n_features: int) -> int:
        family_elements = [
            function_options.estimate_elements_per_row(family, len(node.inputs.names))
            for node in self._list_all_nodes()
            for family in solving.list_families(node)
        ]
        return max([len(self.columns.types), *family_elements])

    @override
    def describe_calibration_failure(self, get_params: Callable[[], Params]) -> str:
        params, graph = get_params(), self.build_graph()
        name = graph.order[int(params.arrays[INVALID_NODE])]
        cause = solving.describe_invalid_node(graph, name, dict(self.columns.types), params)
        return f"has an invalid value in node {name!r}. {cause}"


def _get_parameter_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of a parameter, which may be drawn from a distribution."""
    return get_distribution_shape(value) if isinstance(value, Distribution) else np.shape(value)
