"""Check that the hooks of a user's subclass treat each row independently of the others."""

import jax

from synthbench_jax.components import row_function_checks
from synthbench_jax.components.base import Component
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.base import DGP
from synthbench_jax.outcomes import Outcome


def is_overridden(component: Component, method_name: str) -> bool:
    """Return whether a user-defined class supplies that method of the component."""
    owner = next(cls for cls in type(component).__mro__ if method_name in vars(cls))
    return not owner.__module__.startswith("synthbench_jax.")


def require_row_wise_function(dgp: DGP, params: Params) -> None:
    """Raise unless a user's `evaluate` and `marginals` are row-wise: they receive padded tiles."""
    methods = {
        "evaluate": lambda args, X: args[0].evaluate(args[1], X),
        "marginals": lambda args, Z: args[0].marginals(Z),
    }
    get_inputs = row_function_checks.make_matrix_inputs(params.n_features, dgp.dtype)
    for name, method in methods.items():
        if is_overridden(dgp, name):
            label = f"{type(dgp).__name__}.{name}"
            row_function_checks.require_row_wise(label, method, (dgp, params), get_inputs)


def require_row_wise_conditional(outcome: Outcome, params: Params, dtype: str) -> None:
    """Raise unless a user's `conditional` is row-wise, which all population quantities assume."""

    def get_inputs(row_count: int) -> list[jax.ShapeDtypeStruct]:
        shapes = (*outcome.score_shape, row_count), (row_count, params.n_features)
        return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]

    if is_overridden(outcome, "conditional"):
        row_function_checks.require_row_wise(
            f"{type(outcome).__name__}.conditional",
            lambda args, f, X: args[0].conditional(args[1], f, X),
            (outcome, params),
            get_inputs,
        )
