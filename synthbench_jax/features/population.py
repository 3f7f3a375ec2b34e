"""Sample the population of a feature distribution, including one that is a design.

A design is a user-defined feature distribution whose rows are not independent and identically
distributed, such as a clustered trial that uses the row index.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from synthbench_jax.components.row_function_checks import make_matrix_inputs
from synthbench_jax.components.user_code import has_user_code
from synthbench_jax.features.base import FeatureLaw
from synthbench_jax.introspection.row_dependence import is_row_wise

_DESIGN_ROW_COUNT = 240  # A multiple of most cluster sizes and counts.
# A stride near the golden ratio, so that every prefix of the rows covers the design evenly.
_ROW_ORDER = np.arange(_DESIGN_ROW_COUNT, dtype=np.int32) * 149 % _DESIGN_ROW_COUNT


def is_design(features: FeatureLaw, normal_count: int, dtype: Any) -> bool:
    """Return whether a row of `features` depends on its index, the row count or other rows."""
    if not has_user_code(features):
        return False
    leaves, structure = jax.tree.flatten(features)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in map(jax.typeof, leaves))
    return not _is_row_wise(structure, shapes, normal_count, np.dtype(dtype).name)


@functools.lru_cache(maxsize=64)
def _is_row_wise(structure: Any, shapes: tuple[Any, ...], normal_count: int, dtype: str) -> bool:
    """Return whether `from_normals` treats each row separately, for this pytree of features."""
    generator = np.random.default_rng(0)
    leaves = [generator.uniform(0.1, 0.9, x.shape).astype(x.dtype) for x in shapes]
    inputs = make_matrix_inputs(normal_count, dtype)
    return is_row_wise(
        lambda features, Z: features.from_normals(Z), structure.unflatten(leaves), inputs
    )


def sample_population(features: FeatureLaw, Z: Array) -> Array:
    """Return (n, p) rows that represent the population, from normals (n, `n_normals(p)`).

    One dataset of a design may hold only a few clusters, however many rows it has. So a design's
    rows are pooled from many small, independent datasets.
    """
    row_count, normal_count = Z.shape
    if not is_design(features, normal_count, Z.dtype):
        return features.from_normals(Z)
    dataset_count = -(-row_count // _DESIGN_ROW_COUNT)
    indices = np.arange(dataset_count * _DESIGN_ROW_COUNT, dtype=np.int32) % row_count
    datasets = jax.vmap(features.from_normals)(Z[indices.reshape(dataset_count, -1)])
    return datasets[:, _ROW_ORDER].reshape(len(indices), -1)[:row_count]
