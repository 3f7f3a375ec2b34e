"""Decide from the data's moments whether a JAX method needs float64."""

import math
import weakref

import numpy as np

from synthbench_jax.generation.request import DatasetRequest

_EPSILON = float(np.finfo(np.float32).eps)
_MIN_SAMPLE_ROWS = 256
_TARGET_MOMENT_ROWS = 16 * _MIN_SAMPLE_ROWS
_MAX_STANDARD_SCALE_ROWS = 10**6
_MAX_RELATIVE_VARIANCE_ERROR = 1e-3
_NEEDS_FLOAT64_CACHE: weakref.WeakKeyDictionary[DatasetRequest, bool] = weakref.WeakKeyDictionary()


def needs_float64(request: DatasetRequest) -> bool:
    """Return whether float32 is too coarse for a regression on the data of `request`.

    That is so if a column or y is so far from zero that its sums of squares cancel, or if the
    design matrix with an intercept is so ill-conditioned that `lstsq` would drop a singular value.
    """
    if request not in _NEEDS_FLOAT64_CACHE:
        is_candidate = request.dgp.dtype == "float32" and not _has_standard_scale(request)
        _NEEDS_FLOAT64_CACHE[request] = is_candidate and _is_ill_conditioned(request)
    return _NEEDS_FLOAT64_CACHE[request]


def _has_standard_scale(request: DatasetRequest) -> bool:
    """Return whether the DGP's options show that float32 suffices, so that no sample is needed."""
    is_small = request.n_samples <= _MAX_STANDARD_SCALE_ROWS
    return request.dgp.has_standard_scale and is_small and not request.has_user_code


def _is_ill_conditioned(request: DatasetRequest) -> bool:
    """Return whether the moments of the first replicates predict large float32 rounding errors."""
    batch = request.sample_batch(math.ceil(_MIN_SAMPLE_ROWS / request.n_samples))
    means, variances = _compute_moments(np.asarray(batch.X))
    y_means, y_variances = _compute_moments(np.asarray(batch.y)[..., None])
    squared_offsets = means**2 / variances
    max_squared_offset = np.max([0, *squared_offsets, *(y_means**2 / y_variances)])
    relative_variance_error = max_squared_offset * _EPSILON * math.sqrt(request.n_samples)
    # These bound the extreme eigenvalues of [1, X]' [1, X] / n, for uncorrelated columns.
    max_eigenvalue = 1 + np.sum(means**2) + variances.max(initial=0)
    inverse_min_eigenvalue = 1 + squared_offsets.sum() + (1 / variances).max(initial=0)
    condition_number = math.sqrt(max_eigenvalue * inverse_min_eigenvalue)
    return bool(
        relative_variance_error > _MAX_RELATIVE_VARIANCE_ERROR
        or condition_number * _EPSILON * request.n_samples > 0.5
    )


def _compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and variances of the finite values in each non-constant column.

    `values` has the columns on its last axis. Its rows are thinned if there are many.
    """
    rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    rows = rows[:: max(1, len(rows) // _TARGET_MOMENT_ROWS)].astype(float)
    is_finite = np.isfinite(rows)
    counts = np.maximum(is_finite.sum(axis=0), 1)
    means = np.where(is_finite, rows, 0).sum(axis=0) / counts
    variances = (np.where(is_finite, rows - means, 0) ** 2).sum(axis=0) / counts
    return means[variances > 0], variances[variances > 0]
