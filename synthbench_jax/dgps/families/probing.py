"""Measure importances by evaluating f, for functions whose parameters do not show them."""

from jax import Array

from synthbench_jax.data.params import Params, to_input_order
from synthbench_jax.dgps.function_dgp import BaseDGP
from synthbench_jax.dgps.model import Model
from synthbench_jax.features.probing import probe_importances


def probe_inputs(family: BaseDGP, params: Params) -> Array:
    """Return, for each of the p inputs, the mean squared change in f when only it is redrawn."""
    model = Model.from_dgp(family)

    def compute_scores(X: Array) -> Array:
        return model.compute_scores(params, model.apply_marginals(params, X))

    importances = probe_importances(compute_scores, model.features, params.n_features, family.dtype)
    return to_input_order(params, importances)
