"""Call a node's function so that an index out of range, or an accidental NaN, can be detected."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, Literal, jaxpr_as_fun


def call_node_function(
    call: Callable[[Sequence[Array]], Any], inputs: Sequence[Array]
) -> tuple[Any, Array | None]:
    """Return `call(inputs)`, and where that array is a NaN that the function wrote on purpose.

    The mask is None if there can be no such NaN. An index out of range gives NaN, where JAX would
    use the nearest element.
    """
    jaxpr, shapes = jax.make_jaxpr(lambda inputs: call(inputs), return_shape=True)(inputs)

    def evaluate_jaxpr(jaxpr: Jaxpr) -> Any:
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(jaxpr)(*inputs))

    jaxpr = jaxpr.replace(eqns=list(map(_fill_out_of_range, jaxpr.eqns)))
    result = evaluate_jaxpr(jaxpr)
    if not (isinstance(shapes, jax.ShapeDtypeStruct) and has_nan_literal(jaxpr)):
        return result, None
    equations = [x.replace(invars=list(map(_replace_nan, x.invars))) for x in jaxpr.eqns]
    without_nan = jaxpr.replace(eqns=equations, outvars=list(map(_replace_nan, jaxpr.outvars)))
    return result, jnp.isnan(result) & ~jnp.isnan(evaluate_jaxpr(without_nan))


def has_nan_literal(jaxpr: Jaxpr) -> bool:
    """Return whether a function itself writes NaN, as in `jnp.where(is_missing, jnp.nan, x)`."""
    operands = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    return any(map(_is_nan_literal, operands))


def _is_nan_literal(operand: Any) -> bool:
    """Return whether an operand of a jaxpr is the constant NaN."""
    return isinstance(operand, Literal) and bool(np.isnan(operand.val).any())


def _replace_nan(operand: Any) -> Any:
    """Return the constant 1 in place of the constant NaN, and any other operand unchanged."""
    if not _is_nan_literal(operand):
        return operand
    return Literal(np.ones(operand.aval.shape, operand.aval.dtype), operand.aval)


def _fill_out_of_range(equation: Any) -> Any:
    """Return an equation in which `values[indices]` gives NaN for an index that is out of range."""
    if equation.params.get("mode") is not lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        return equation
    if equation.primitive.name != "gather" or equation.outvars[0].aval.dtype.kind != "f":
        return equation
    changes = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": np.nan}
    return equation.replace(params={**equation.params, **changes})
