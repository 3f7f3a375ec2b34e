"""Convert columns of X to the inputs of a function, which are standardised and reordered."""

from jax import Array

from synthbench_jax.data.params import Params, to_input_order
from synthbench_jax.features import FeatureLaw, marginals


def standardize_columns(params: Params, X: Array) -> Array:
    """Return X (n, p) as the function reads it, before its columns are reordered.

    Without `input_mean` nothing changes. Without `input_scale` the columns are only centred.
    """
    if params.input_mean is None:
        return X
    centred = X - params.input_mean[None]
    return centred if params.input_scale is None else centred / params.input_scale[None]


def standardize_inputs(params: Params, values: Array) -> Array:
    """Return `values`, (p, m) with a row for each column, standardised and in input order."""
    return to_input_order(params, standardize_columns(params, values.T)).T


def build_input_quadrature(
    features: FeatureLaw, params: Params, dtype: str, input_count: int
) -> marginals.Quadrature:
    """Return a quadrature rule for each of the function's first `input_count` inputs."""
    rule = marginals.build_quadrature(features, params.n_features, dtype)
    rule = rule._replace(values=standardize_columns(params, rule.values.T).T)
    return marginals.Quadrature(
        *(to_input_order(params, array.T).T[:input_count] for array in rule)
    )
