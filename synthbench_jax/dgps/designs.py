"""Detect a user's design that has no population, since its columns change with the row count.

A design is a feature distribution that assigns values by row index, such as a trial's arms.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from synthbench_jax.components.base import is_built_in
from synthbench_jax.data.params import Params
from synthbench_jax.features import FeatureLaw
from synthbench_jax.features.population import is_design
from synthbench_jax.outcomes import CalibrationSample

_PROBE_ROW_COUNTS = 240, 1200


def mask_undefined_sample(
    sample: CalibrationSample,
    features: FeatureLaw,
    compute_scores: Callable[[Array], Array],
    n_features: int,
) -> CalibrationSample:
    """Return `sample`, with NaN scores if their distribution changes with the row count."""
    dtype = sample.scores.dtype.name
    if not is_design(features, features.n_normals(n_features), dtype):
        return sample
    is_undefined = _is_row_count_dependent(features, compute_scores, n_features, dtype)
    scores, variance = jax.tree.map(
        lambda values: jnp.where(is_undefined, jnp.nan, values),
        (sample.scores, sample.exact_variance),
    )
    return dataclasses.replace(sample, scores=scores, exact_variance=variance)


def describe_undefined_population(
    features: FeatureLaw, get_params: Callable[[], Params], dtype: str
) -> str:
    """Return a suffix for an error message if a column changes with the row count, or else ""."""
    if is_built_in(features):
        return ""
    if not _is_row_count_dependent(features, jnp.transpose, get_params().n_features, dtype):
        return ""
    return (
        f" {type(features).__name__}.from_normals gives a column whose distribution changes with "
        "the row count, so no target can be solved for a function that reads it. Divide that "
        "column by the row count, or set noise_std or an intercept instead of the target."
    )


def _is_row_count_dependent(
    features: FeatureLaw, compute: Callable[[Array], Array], n_features: int, dtype: str
) -> Array:
    """Return whether the mean or standard deviation of `compute(X)`, (..., n), changes with n.

    All normals are 0, so only the values that the design takes from the row index vary.
    """
    normal_count = features.n_normals(n_features)
    normals = (jnp.zeros((row_count, normal_count), dtype) for row_count in _PROBE_ROW_COUNTS)
    results = [compute(jnp.asarray(features.from_normals(Z), dtype)) for Z in normals]
    means = jnp.stack([result.mean(axis=-1) for result in results])
    deviations = jnp.stack([result.std(axis=-1) for result in results])
    change = jnp.ptp(means, axis=0) + jnp.ptp(deviations, axis=0)
    return (change > 0.2 * deviations.max(axis=0) + 1e-4 * jnp.abs(means[0])).any()
