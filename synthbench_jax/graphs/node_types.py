"""Infer what kind of values each node has, by tracing its function."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from synthbench_jax import validation
from synthbench_jax.components.base import is_built_in
from synthbench_jax.components.row_function_checks import find_index_error
from synthbench_jax.components.static_function import Function
from synthbench_jax.dist import Bernoulli, Categorical
from synthbench_jax.dist.base import Distribution, require_distribution
from synthbench_jax.graphs.assignment import Assignment
from synthbench_jax.graphs.graph import Graph, name_node_in_errors
from synthbench_jax.graphs.node import Inputs, Node, UnitNumber
from synthbench_jax.graphs.node_functions import has_nan_literal
from synthbench_jax.introspection.row_dependence import is_row_wise
from synthbench_jax.outcomes import Outcome
from synthbench_jax.outcomes.function_options import has_function

_TRACED_ROW_COUNT = 1009  # A prime, which no axis of a parameter is likely to equal.
_HINTS_BY_PATTERN = {
    "ndexer must have integer": (
        "Its function receives floats. Index with `values[time.astype(int)]`."
    ),
    "(and|or|not|xor) does not accept dtype float": (
        "Its function receives floats. Write `a == 1` for a boolean."
    ),
    "^Tracer|^Concretization|truth value": (
        "Its function receives JAX arrays, so write it in jax.numpy, with jnp.where in place of "
        "`if`, and & and | in place of `and` and `or`."
    ),
    "unsupported operand": (
        "A distribution has no arithmetic. Write `dist.Normal(x)` for `x + dist.Normal()`, or make "
        "the noise a hidden node."
    ),
    f"(?s)shapes.*{_TRACED_ROW_COUNT}": (
        f"Each parent is an array with one value for each row, here {_TRACED_ROW_COUNT}. Select "
        "from a vector parameter with `values[0]` or `values[time.astype(int)]`."
    ),
}


class NodeType(NamedTuple):
    """The static properties of a node's values.

    Attributes:
        is_random: Whether the node has its own noise.
        is_integer: Whether all values are integers.
        class_count: K, if the values are the labels 0 to K - 1.
        has_user_distribution: Whether it is drawn from a user-defined class of distribution.
        may_be_missing: Whether it can have missing values, because it or a parent writes NaN.
        is_discrete: Whether it is an integer, or a function of discrete nodes alone.
        is_design: Whether it is an assignment, a group number, an index, or a function of those.
    """

    is_random: bool = False
    is_integer: bool = False
    class_count: int | None = None
    has_user_distribution: bool = False
    may_be_missing: bool = False
    is_discrete: bool = False
    is_design: bool = False


def infer_node_types(
    graph: Graph, parameter_shapes: Mapping[str, tuple[int, ...]], dtype: str
) -> dict[str, NodeType]:
    """Return the type of each node, or raise for one that cannot be computed row by row."""
    types: dict[str, NodeType] = {}
    for name in graph.order:
        if name in graph.sources:
            types[name] = infer_node_types(graph.sources[name], parameter_shapes, dtype)[name]
            continue
        node, parent_types = graph.nodes[name], [types[x] for x in graph.list_parents(name)]
        with name_node_in_errors(name):
            value_type = _infer_value_type(node, parameter_shapes, dtype)
            types[name] = _combine_types(node, value_type, parent_types)
    return types


def describe_result(result: Any) -> NodeType:
    """Return the type of a distribution or an array that a node's function has returned."""
    if not isinstance(result, Distribution):
        kind = jnp.result_type(result).kind
        return NodeType(is_integer=kind in "biu", class_count=2 if kind == "b" else None)
    class_count = None
    if isinstance(result, Bernoulli | Categorical):
        class_count = result.level_count if isinstance(result, Categorical) else 2
    return NodeType(True, result.discrete, class_count, not is_built_in(result))


def _infer_value_type(
    node: Node, parameter_shapes: Mapping[str, tuple[int, ...]], dtype: str
) -> NodeType:
    """Return the type of a node's `value`, before its outcome and without its parents' types."""
    value = node.value
    if isinstance(value, Assignment):
        return NodeType(True, True, len(value.proportions), is_design=True)
    if isinstance(value, UnitNumber):
        return NodeType(is_integer=True, is_design=True)
    if has_function(value):
        return NodeType()
    if not isinstance(value, Function):
        _check_result(value)
        return describe_result(value)
    shapes = tuple(parameter_shapes.get(name) for name in node.inputs.names)
    # The cache must not retain a tracer.
    trace = _trace_function.__wrapped__ if value.version.holds_tracers else _trace_function
    return trace(value, node.inputs, shapes, dtype)


def _combine_types(node: Node, value_type: NodeType, parent_types: Sequence[NodeType]) -> NodeType:
    """Return the type of a node from that of its `value`, its outcome and its parents."""
    if isinstance(node.value, Assignment):
        for name, parent_type in zip(node.inputs.names, parent_types, strict=True):
            if parent_type.is_random and not parent_type.is_discrete:
                raise ValueError(
                    f"strata has the continuous node {name!r}. Stratify by a node that divides it "
                    f"into categories, such as `lambda {name}: {name} > 0`."
                )
    if (outcome := node.effective_outcome) is not None:
        if value_type.is_random:
            raise TypeError("with outcome=, its value must be a score, and not a distribution.")
        value_type = _describe_outcome(outcome)
    if value_type.is_random:
        return value_type._replace(is_discrete=value_type.is_integer, may_be_missing=False)
    if node.correlation is not None:
        raise ValueError("correlation needs a distribution or an outcome, but it has no noise.")

    def holds_for_all_parents(has_property: Callable[[NodeType], bool]) -> bool:
        return bool(parent_types) and all(map(has_property, parent_types))

    return value_type._replace(
        may_be_missing=value_type.may_be_missing or any(x.may_be_missing for x in parent_types),
        is_discrete=value_type.is_integer or holds_for_all_parents(lambda x: x.is_discrete),
        is_design=value_type.is_design or holds_for_all_parents(lambda x: x.is_design),
    )


def _describe_outcome(outcome: Outcome) -> NodeType:
    """Return the type of the values that an outcome draws."""
    is_integer = bool(outcome.n_classes) or (outcome.task == "count" and is_built_in(outcome))
    return NodeType(True, is_integer, outcome.n_classes)


@functools.lru_cache(maxsize=1024)
def _trace_function(
    function: Function, inputs: Inputs, shapes: tuple[tuple[int, ...] | None, ...], dtype: str
) -> NodeType:
    """Return the type of a function's result, or raise unless it treats each row alone.

    `shapes` has the shape of each input that is a parameter, and None for each that is a node.
    """
    parameters = [np.full(shape, 0.5, dtype) for shape in shapes if shape is not None]
    result_types = []

    def get_columns(row_count: int) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct((row_count,), dtype)] * shapes.count(None)

    def call_function(parameters: list[Any], *columns: Any) -> Any:
        parameter_values, column_values = iter(parameters), iter(columns)
        values = [next(column_values if x is None else parameter_values) for x in shapes]
        return inputs.call_function(function.function, values)

    def record_result_type(*args: Any) -> Any:
        result = call_function(*args)
        _check_result(result, _TRACED_ROW_COUNT if None in shapes else None)
        result_types.append(describe_result(result))
        return result

    try:
        jaxpr = jax.make_jaxpr(record_result_type)(parameters, *get_columns(_TRACED_ROW_COUNT))
    except (TypeError, ValueError, IndexError) as error:
        for pattern, hint in _HINTS_BY_PATTERN.items():
            if re.search(pattern, f"{type(error).__name__}: {error}"):
                error.add_note(hint)
        raise
    if any(shapes):
        columns = [np.zeros(1, dtype)] * shapes.count(None)
        if error_text := find_index_error(lambda: call_function(parameters, *columns)):
            raise ValueError(f"it indexes a parameter out of range: {error_text}.")
    if None in shapes and not is_row_wise(call_function, parameters, get_columns):
        raise ValueError(
            "its function must treat each row alone, but its value at a row depends on other rows, "
            "the row index, the row count or a random generator. Standardise with constants, use "
            "Groups and level= for values that rows share, and return a distribution for noise."
        )
    return result_types[0]._replace(may_be_missing=has_nan_literal(jaxpr))


def _check_result(result: Any, row_count: int | None = None) -> None:
    """Raise unless a distribution or an array has one value, or one for each of `row_count`."""
    if isinstance(result, Distribution):
        if getattr(result, "dummies", False):
            raise ValueError("dummies=True applies only to a Copula. A node is one column.")
        shape = get_distribution_shape(result, row_count)
    elif hasattr(result, "ppf"):
        require_distribution("Its value", result)
    elif isinstance(result, int | float | np.generic | np.ndarray | jax.Array):
        shape = np.shape(result)
    else:
        raise TypeError(
            "its function must return a distribution or an array, "
            f"got {validation.format_value(result)}."
        )
    if shape not in ((), (row_count,)):
        raise ValueError(
            f"it must have one value for each row, but its shape is {shape}"
            + (f" for {row_count} rows." if row_count else ".")
        )


def get_distribution_shape(distribution: Distribution, row_count: int | None = None) -> Any:
    """Return the shape of a sample from `distribution`, for one score or for `row_count` scores."""
    with jax.numpy_rank_promotion("allow"):
        scores = jax.ShapeDtypeStruct(() if row_count is None else (row_count,), np.float32)
        return jax.eval_shape(_sample_distribution, distribution, scores).shape


def _sample_distribution(distribution: Distribution, z: jax.Array) -> jax.Array:
    """Return `distribution.from_normal(z)`. As a module-level function, JAX caches its trace."""
    return distribution.from_normal(z)
