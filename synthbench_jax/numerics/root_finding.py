"""A differentiable elementwise root finder, for cut points, offsets and noise levels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax.jax_utils import mesh_control_flow

_NEWTON_STEPS = 12  # After this many, every second step is a bisection.
_MAX_STEPS = 128


def get_relative_tolerance(dtype: jnp.dtype) -> float:
    """Return the relative residual from which one more Newton step reaches rounding error."""
    return 5e-5 if dtype == jnp.float32 else 1e-9


def find_root(
    residual: Callable[[Array], Array], start: Array, low: Array, high: Array, tolerance: Array
) -> Array:
    """Solve `residual(x) = 0` elementwise in [low, high], by Newton steps guarded by bisection.

    Args:
        residual: A function whose every element increases with the same element of `x`, and does
            not depend on the others.
        start: The initial guess, which sets the shape of `x`.
        low: The lower end of the bracket.
        high: The upper end of the bracket.
        tolerance: The absolute residual below which one final step is taken.

    Returns:
        The root, whose gradient follows from the implicit function theorem.
    """
    low, high, tolerance = lax.stop_gradient((low, high, tolerance))
    State = tuple[Array, Array, Array, Array, Array]

    def solve_primal(residual: Callable[[Array], Array], start: Array) -> Array:
        def take_step(state: State) -> State:
            i, x, low, high, is_done = state
            value, slope = jax.jvp(residual, (x,), (jnp.ones_like(x),))
            low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
            newton_x, midpoint = x - value / slope, (low + high) / 2
            is_in_bracket = (low <= newton_x) & (newton_x <= high)
            is_converged = ~(jnp.abs(value) > tolerance)
            accepts_newton = is_in_bracket & (is_converged | (i < _NEWTON_STEPS) | (i & 1 == 0))
            next_x = jnp.where(accepts_newton, newton_x, jnp.where(is_converged, x, midpoint))
            is_exhausted = (midpoint <= low) | (midpoint >= high) | (i >= _MAX_STEPS)
            x = jnp.where(is_done, x, next_x)
            return i + 1, x, low, high, is_done | is_converged | is_exhausted

        state = (jnp.int32(0), jnp.clip(start, low, high), low, high, jnp.zeros(start.shape, bool))
        return mesh_control_flow.while_loop(lambda state: ~state[-1].all(), take_step, state)[1]

    def solve_tangent(linear: Callable[[Array], Array], value: Array) -> Array:
        slope = linear(jnp.ones_like(value))
        return value / jnp.where(slope > 0, slope, jnp.inf)

    start = mesh_control_flow.cast_carry(
        mesh_control_flow.match_varying_axes(start, low, high, tolerance), residual
    )
    return lax.custom_root(residual, lax.stop_gradient(start), solve_primal, solve_tangent)
