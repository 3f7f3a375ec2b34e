"""Check that the arguments of a DGP's pure methods fit its options.

A concrete value that fails a check raises an error. A traced one makes `params.ok` False.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from synthbench_jax import validation
from synthbench_jax.data.column_names import make_feature_names, reorder_columns_by_name
from synthbench_jax.data.params import Params
from synthbench_jax.data.solved_targets import matches_targets
from synthbench_jax.dgps.traced_options import compute_validity, mask_params
from synthbench_jax.jax_utils.pytrees import replace_fields

if TYPE_CHECKING:
    from synthbench_jax.dgps.base import DGP


def cast_floats[T](tree: T, dtype: str) -> T:
    """Convert the leaves of a pytree to arrays, and cast the floating-point ones to `dtype`."""

    def cast_leaf(leaf: ArrayLike) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype if is_float else None)

    return jax.tree.map(cast_leaf, tree)


def check_options(dgp: DGP, n_features: int, source: object = None) -> Array | None:
    """Return whether the traced options are valid for `n_features`, or None if none is traced.

    The options are those of `source`, a chain that contains `dgp`, or else those of `dgp`.
    """
    source = dgp if source is None else source

    def check_feature_count() -> None:
        dgp.check_features(n_features)
        if (test_features := getattr(source, "test_features", None)) is not None:
            test_features.check(n_features, dgp.dtype)

    return compute_validity(source, check_feature_count)


def check_params(dgp: DGP, params: Params) -> Params:
    """Return `params` in the DGP's dtype. Raise unless it is one function of a valid width."""
    _require_unbatched(params)
    dgp.check_features(params.n_features)
    return replace_fields(params, arrays=cast_floats(params.arrays, dgp.dtype))


def require_solved_params(dgp: DGP, params: Params) -> Array | None:
    """Raise unless `params` is consistent and was solved for the DGP's targets.

    Returns:
        The combined result of the checks whose values are traced, or None if there are none.
    """
    _require_unbatched(params)
    results = _check_targets(dgp, params), dgp.check_params_consistency(params)
    traced_results = [result for result in results if result is not None]
    return jnp.stack(traced_results).all() if traced_results else None


def check_solved_params(dgp: DGP, params: Params) -> Params:
    """Return `params` with `ok` False where it does not fit the DGP, or raise if that is known."""
    params = mask_params(params, require_solved_params(dgp, params))
    return mask_params(params, check_options(dgp, params.n_features))


def apply_to_rows[T](compute: Callable[..., T], dgp: DGP, params: Params, X: ArrayLike) -> T:
    """Validate a user's `params` and X, and return `compute(dgp, params, X)` for X of shape (n, p).

    If the user gave one row of shape (p,), the row axis is removed from the result.
    """
    params = check_params(dgp, params)
    names = dgp.feature_names or make_feature_names(params.n_features)
    rows = jnp.asarray(reorder_columns_by_name(X, names), dgp.dtype)
    if rows.ndim not in (1, 2) or rows.shape[-1] != params.n_features:
        raise ValueError(
            f"X must have shape (n, {params.n_features}), got {rows.shape}. "
            "If a corruptor added columns, pass X_clean."
        )
    if rows.ndim == 2:
        return compute(dgp, params, rows)
    return jax.tree.map(lambda x: x[0] if x.ndim else x, compute(dgp, params, rows[None]))


def _check_targets(dgp: DGP, params: Params) -> Array | None:
    """Raise if `params` was solved for other targets. If either is traced, return the match."""
    if (targets := dgp.get_solved_targets()) is None:
        return None
    is_match = matches_targets(params, targets)
    if isinstance(is_match, jax.core.Tracer):
        return is_match
    if not is_match:
        names = [name for name, value in targets.items() if value is not None]
        raise ValueError(
            f"params was solved for other options than this {type(dgp).__name__}'s "
            f"{', '.join(names) or 'defaults'}. Call params = dgp.calibrate(key, params) to "
            "keep the function and solve for these."
        )
    return None


def _require_unbatched(params: object) -> None:
    """Raise unless `params` is a `Params` without a replicate axis."""
    if not isinstance(params, Params):
        raise TypeError(
            f"params must come from init or data.params, got {validation.format_value(params)}."
        )
    if np.ndim(params.met):
        raise ValueError(
            f"params holds {len(params.met)} functions. Use jax.vmap to run over them."
        )
