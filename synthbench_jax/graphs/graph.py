"""The structure of a graph after its interventions: its edges, their order and their checks."""

import contextlib
import dataclasses
import functools
import graphlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self

from synthbench_jax import validation
from synthbench_jax.components.base import Component
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.groups import Hierarchy, Level
from synthbench_jax.graphs.node import Node, UnitNumber
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.outcomes.function_options import has_function


class Counterfactual(Component, kind="counterfactual", key="counterfactual"):
    """An intervention that sets a node to the value that it has under other `interventions`."""

    interventions: Mapping[str, Any]


@contextlib.contextmanager
def name_node_in_errors(name: str) -> Iterator[None]:
    """Start the message of any `TypeError`, `ValueError` or `IndexError` with the node's name."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK" not in note]
        message = "\n".join([f"Node {name!r}: {str(error).partition('\n')[0]}", *notes])
        raise (ValueError if isinstance(error, ValueError) else TypeError)(message) from error
    except Exception as error:
        error.add_note(f"This is in node {name!r}.")
        raise


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """One version of a graph.

    Attributes:
        nodes: The user's nodes, then one for each `index`, then one for each level's group number.
        hierarchy: The groups.
        parameter_names: The names of the parameters.
        sources: For each node whose value is a counterfactual, the version to take it from.
        array_names: For each replaced node, the name of its arrays in `params`. Those of the other
            nodes are under the node's name.
    """

    nodes: dict[str, Node]
    hierarchy: Hierarchy
    parameter_names: Collection[str]
    sources: dict[str, Graph] = dataclasses.field(default_factory=dict)
    array_names: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_options(
        cls, nodes: Mapping[str, Node], hierarchy: Hierarchy, parameter_names: Collection[str]
    ) -> Self:
        """Return the graph without interventions, adding the nodes that the groups define."""
        levels = (*hierarchy.groups_by_index, *hierarchy.groups)
        numbers = {level: Node(UnitNumber(), level=level) for level in levels}
        return cls({**nodes, **numbers}, hierarchy, parameter_names)

    def apply_interventions(self, interventions: Mapping[str, Any], prefix: str = "do") -> Self:
        """Return this original graph with some nodes replaced by a `Node` or a `Counterfactual`."""
        nodes, array_names = dict(self.nodes), {}
        sources: dict[str, Graph] = {}
        for name, value in interventions.items():
            array_names[name] = f"{prefix}__{name}"
            if isinstance(value, Counterfactual):
                sources[name] = self.apply_interventions(value.interventions, array_names[name])
                value = Node(0, level=sources[name].nodes[name].level)
            nodes[name] = replace_fields(value, hidden=value.hidden or self.nodes[name].hidden)
        return dataclasses.replace(self, nodes=nodes, sources=sources, array_names=array_names)

    @property
    def node_names(self) -> tuple[str, ...]:
        """The names of the nodes, without the group numbers."""
        return tuple(name for name in self.nodes if name not in self.hierarchy.groups)

    def list_parents(self, name: str) -> list[str]:
        """Return the nodes and group numbers that the node called `name` reads."""
        return [parent for parent in self.nodes[name].inputs.names if parent in self.nodes]

    @functools.cached_property
    def order(self) -> list[str]:
        """The names of `nodes`, with each after its parents."""
        try:
            parents = {name: self.list_parents(name) for name in self.nodes}
            return list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            raise ValueError(
                f"The graph has the cycle {' → '.join(error.args[1])}. A node cannot depend on "
                "itself. For feedback over time, make one node for each time."
            ) from None

    def list_ancestors(self, names: Iterable[str]) -> list[str]:
        """Return `names` and all the nodes that they depend on, with each after its parents."""
        required = set(names)
        for name in reversed(self.order):
            if name in required:
                required.update(self.list_parents(name))
        return [name for name in self.order if name in required]

    def iterate_versions(self) -> Iterator[Graph]:
        """Yield each version that this one takes a counterfactual from, and then this one."""
        for source in self.sources.values():
            yield from source.iterate_versions()
        yield self

    def find_size_dependence(self, names: Iterable[str]) -> str | None:
        """Return a group number or index among the ancestors whose distribution changes with n."""
        for name in self.list_ancestors(names):
            if name in self.sources and (cause := self.sources[name].find_size_dependence([name])):
                return cause
            is_number = isinstance(self.nodes[name].value, UnitNumber)
            if is_number and self.hierarchy.depends_on_row_count(name):
                return name
        return None

    def select_correlation_groups(self, node: Node) -> str | None:
        """Return the groups within which a node is correlated, or None for all of an index."""
        hierarchy = self.hierarchy
        if node.level in hierarchy.groups_by_index and node.within is None:
            return None
        choices = [x for x in hierarchy.list_enclosing_levels(node.level) if x in hierarchy.groups]
        if node.within in choices:
            return node.within
        if node.within is None and len(choices) == 1:
            return choices[0]
        raise ValueError(
            f"correlation needs within=, the name of groups that contain the node's units, got "
            f"{node.within!r}. Those groups are {choices}."
        )

    def check_structure(self) -> None:
        """Raise for an unknown name, a cycle, or a parent that varies within its child's units."""
        for name, node in self.nodes.items():
            with name_node_in_errors(name):
                self._check_level(node)
                self._check_inputs(node)
        for name in self.order:
            with name_node_in_errors(name):
                self._check_parent_levels(name)

    def _check_level(self, node: Node) -> None:
        """Raise unless the node's `level` and `within` name suitable groups."""
        hierarchy = self.hierarchy
        levels = [*hierarchy.groups, *hierarchy.groups_by_index]
        if node.level not in (None, *levels):
            raise ValueError(
                f"level={node.level!r} is not the name of groups or of their index. "
                + validation.format_suggestion(node.level, levels)
            )
        if node.correlation is not None:
            self.select_correlation_groups(node)
        group_name = hierarchy.groups_by_index.get(node.level or "")
        is_assignment = isinstance(node.value, Assignment)
        if is_assignment and group_name and not hierarchy.has_equal_sizes(group_name):
            raise ValueError(
                f"level={node.level!r} cannot be randomised to exact counts, because the groups "
                f"{group_name!r} differ in size."
            )

    def _check_inputs(self, node: Node) -> None:
        """Raise unless each name that the node reads is defined, and no other argument's is."""
        takes_parameters = not (has_function(node.value) or isinstance(node.value, Assignment))
        allowed = [*self.nodes, *(self.parameter_names if takes_parameters else ())]
        if unknown_names := [name for name in node.inputs.names if name not in allowed]:
            kinds = "node, group or parameter" if takes_parameters else "node or group"
            hint = validation.format_suggestion(unknown_names[0], allowed)
            raise ValueError(
                f"it reads {unknown_names[0]!r}, which is not a {kinds}. "
                + validation.truncate_text(hint, 400)
            )
        if shadowed_names := [name for name in node.inputs.defaulted_names if name in allowed]:
            raise ValueError(
                f"its argument {shadowed_names[0]!r} has a default, but also names a node, group "
                "or parameter. Remove the default to read that, or rename the argument."
            )

    def _check_parent_levels(self, name: str) -> None:
        """Raise unless each parent has one value for each unit of the node called `name`."""
        level = self.nodes[name].level
        for parent in self.list_parents(name):
            parent_level = self.nodes[parent].level
            if parent_level not in (level, *self.hierarchy.list_enclosing_levels(level)):
                raise ValueError(
                    f"it has one value for each {_describe_level(level)}, but its parent "
                    f"{parent!r} has one for each {_describe_level(parent_level)}. Give "
                    f"{parent!r} level={level!r}, or remove that option from {name!r}."
                )


def _describe_level(level: Level) -> str:
    """Return the name of a level's units for an error message."""
    return "row" if level is None else repr(level)
