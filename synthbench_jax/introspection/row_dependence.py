"""Detect whether a user-defined function reads the row index, the row count or other rows.

A function is traced at two row counts, and the axes that differ between the traces are its row
axes. Most functions are proved row-wise from those traces. Only the others are compiled and run.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

type RowInputs = Callable[[int], Sequence[jax.ShapeDtypeStruct]]
"""Maps a row count to the shapes of a function's arguments that have a row axis."""

# 1,200 is a multiple of most cluster sizes, and 7 of none.
_SMALL_ROW_COUNT, _LARGE_ROW_COUNT = 7, 1200
_HUGE_ROW_COUNT = 2**20 + 7

_ELEMENTWISE_PARAMS = {"accuracy", "new_dtype", "out_dtype", "sharding", "weak_type", "y"}
# If one of these acts along the row axis, it changes that axis's length or removes it.
_SHAPE_PRIMITIVES = {
    *("argmax", "argmin", "broadcast_in_dim", "concatenate", "dot_general", "dynamic_slice"),
    *("reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum"),
    *("slice", "split", "squeeze", "stack", "transpose", "unstack"),
}
_CALL_PRIMITIVES = {"cond", "custom_jvp_call", "custom_vjp_call", "jit", "remat2", "while"}


def is_row_wise(function: Callable[..., Any], arguments: Any, get_inputs: RowInputs) -> bool:
    """Return whether `function(arguments, *rows)` computes each row from only that row.

    `arguments` is a pytree without rows, which may be traced. A function that raises at both row
    counts passes, so that its own exception is reported when it is called.
    """

    def trace_function(row_count: int) -> Any:
        with contextlib.suppress(Exception):
            return jax.jit(lambda *args: function(*args)).trace(arguments, *get_inputs(row_count))
        return None

    small, large = trace_function(_SMALL_ROW_COUNT), trace_function(_LARGE_ROW_COUNT)
    if small is None or large is None:
        return small is large
    if _is_proved_row_wise(small.jaxpr, large.jaxpr):
        return True
    if _has_different_results(small, large, arguments, get_inputs(_SMALL_ROW_COUNT)):
        return False
    # A threshold such as `arange(n) > 5000` lies beyond the rows that were computed.
    is_unrolled = len(small.jaxpr.eqns) != len(large.jaxpr.eqns)
    huge = None if is_unrolled else trace_function(_HUGE_ROW_COUNT)
    return huge is None or not _returns_row_index(huge.jaxpr, [])


def _get_shape(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())


def _get_row_axes(small: Any, large: Any) -> list[tuple[int, int]]:
    """Return both lengths of each axis that differs between a variable's two traces."""
    return [(a, b) for a, b in zip(_get_shape(small), _get_shape(large), strict=False) if a != b]


def _is_proved_row_wise(small: Jaxpr, large: Jaxpr) -> bool:
    """Return whether a function's traces at two row counts prove that it is row-wise.

    They must have equal constants, and each equation must map one row axis to one row axis.
    """
    if [e.primitive for e in small.eqns] != [e.primitive for e in large.eqns]:
        return False
    if any(map(_get_row_axes, small.constvars, large.constvars, strict=False)):
        return False
    for a, b in zip(_iterate_literals(small), _iterate_literals(large), strict=False):
        if not np.array_equal(a, b, equal_nan=True):
            return False
    return all(map(_is_row_wise_equation, small.eqns, large.eqns, strict=True))


def _iterate_literals(jaxpr: Jaxpr) -> Iterator[Any]:
    """Yield the value of each literal among the outputs and operands of `jaxpr`."""
    operands = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
    return (operand.val for operand in operands if isinstance(operand, Literal))


def _is_row_wise_equation(small: Any, large: Any) -> bool:
    """Return whether an equation, as traced at two row counts, is provably row-wise."""
    name = small.primitive.name
    inputs = list(map(_get_row_axes, small.invars, large.invars, strict=False))
    outputs = list(map(_get_row_axes, small.outvars, large.outvars, strict=False))
    inner = jaxprs_in_params(small.params), jaxprs_in_params(large.params)
    if not all(map(_is_proved_row_wise, *inner, strict=False)):
        return False
    if name in _CALL_PRIMITIVES or not any(inputs + outputs):
        return True
    if any(axes != [(_SMALL_ROW_COUNT, _LARGE_ROW_COUNT)] for axes in outputs):
        return False
    if name == "gather":  # A table lookup, or a selection of columns.
        return not all(inputs)
    return name in _SHAPE_PRIMITIVES or small.params.keys() <= _ELEMENTWISE_PARAMS


def _has_different_results(
    small: Any, large: Any, arguments: Any, shapes: Sequence[jax.ShapeDtypeStruct]
) -> bool:
    """Run both traces, and return whether a row's result changes when rows are repeated.

    `shapes` describes the row arguments of the `small` trace.
    """
    generator = np.random.default_rng(0)

    def make_concrete(leaf: Any) -> Any:
        if not isinstance(leaf, jax.core.Tracer):
            return leaf
        return generator.uniform(0.1, 0.9, leaf.shape).astype(leaf.dtype)

    def repeat_rows(values: Any, shape: tuple[int, ...]) -> np.ndarray:
        values = np.asarray(values)
        for axis in np.flatnonzero(np.not_equal(values.shape, shape)):
            values = values.take(index, axis)
        return values

    index = generator.integers(_SMALL_ROW_COUNT - 3, size=_LARGE_ROW_COUNT)
    large_shapes = [leaf.shape for leaf in large.in_avals[0][1:]]
    # A function that has closed over a caller's tracer cannot be run.
    with contextlib.suppress(Exception):
        arguments = jax.tree.map(make_concrete, arguments)
        run_small, run_large = small.lower().compile(), large.lower().compile()
        for low, high in ((0.1, 0.9), (-4, 4)):
            rows = [generator.uniform(low, high, x.shape).astype(x.dtype) for x in shapes]
            expected = jax.tree.leaves(run_small(arguments, *rows))
            repeated = map(repeat_rows, rows, large_shapes, strict=True)
            actual = jax.tree.leaves(run_large(arguments, *repeated))
            for a, b in zip(actual, expected, strict=True):
                if not np.allclose(a, repeat_rows(b, a.shape), 1e-3, 1e-5, equal_nan=True):
                    return True
    return False


def _returns_row_index(jaxpr: Jaxpr, indexed_inputs: Sequence[bool]) -> bool:
    """Return whether an output depends on the row index, except through gather or scatter indices.

    `indexed_inputs` says which of the trailing inputs of `jaxpr` depend on it.
    """
    indexed = set(itertools.compress(reversed(jaxpr.invars), reversed(indexed_inputs)))
    for variable, value in zip(jaxpr.constvars, jaxpr.consts, strict=False):
        shape = _get_shape(variable)
        if _HUGE_ROW_COUNT in shape:
            rows = np.moveaxis(np.asarray(value), shape.index(_HUGE_ROW_COUNT), 0)
            if (rows != rows[:1]).any():
                indexed.add(variable)
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        is_indexed = [not isinstance(x, Literal) and x in indexed for x in equation.invars]
        if name.startswith(("gather", "scatter")):
            is_indexed[1] = False
        if inner := list(jaxprs_in_params(params)):
            is_indexed = [_returns_row_index(nested_jaxpr, is_indexed) for nested_jaxpr in inner]
        if name == "iota":  # An (n, n) one selects a diagonal.
            is_row_axis = np.equal(params["shape"], _HUGE_ROW_COUNT)
            is_indexed = [is_row_axis[params["dimension"]] and is_row_axis.sum() == 1]
        if any(is_indexed):
            indexed.update(equation.outvars)
    return any(not isinstance(x, Literal) and x in indexed for x in jaxpr.outvars)
