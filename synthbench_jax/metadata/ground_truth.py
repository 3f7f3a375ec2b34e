"""Compute the full metadata of one dataset: its replay config, ground truth and diagnostics."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from synthbench_jax.corruptors import BaseLabelCorruptor
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.dgps import DGP
from synthbench_jax.generation.programs import compute_shared_params
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.jax_utils.jax_settings import Settings, apply_settings
from synthbench_jax.metadata import replay_config
from synthbench_jax.metadata.importances import ImportanceTracker, normalize_importances
from synthbench_jax.runtime.programs import LARGE_ELEMENT_COUNT, ReplicateProgram, run_once
from synthbench_jax.truth import bayes_risk, diagnostics
from synthbench_jax.validation import Scalar

type GroundTruth = tuple[np.ndarray, dict[str, Any]]
"""A function's feature importances, and the metadata entries of its performance bounds."""


def compute_metadata(request: DatasetRequest, replicate: int, data: Dataset) -> dict[str, Any]:
    """Return the full metadata of `data`, which is the replicate of `request` with that index."""
    with apply_settings(request.settings):  # Metadata may be read long after the call.
        importances, bounds = _get_ground_truth(request, data.params)
        metadata = replay_config.build_config(request, replicate)
        metadata |= replay_config.build_checksum_entry(request, replicate, data)
        metadata |= _describe_corruption(request, replicate, data, importances)
        X, y = np.asarray(data.X), np.asarray(data.y)
        metadata["class_counts"] = count_classes(y, data.n_classes)
        return metadata | bounds | _compute_diagnostics(X, y if data.n_classes else None)


def trace_metadata_programs(request: DatasetRequest, params: Params) -> None:
    """Trace the programs of `compute_metadata` now, since user code may change before it runs."""
    chain, n_features = request.canonical_chain, request.n_features
    dgp = request.sharing_dgp or chain.dgp
    with contextlib.suppress(Exception):  # Any error is raised again if the metadata is read.
        request.get_single_runner().trace_stats_program()
        ReplicateProgram(_compute_importances, (chain.dgp, params), n_features)
        if request.sharing_dgp:
            params = compute_shared_params(dgp, n_features, request.settings)
        ReplicateProgram(_compute_importances, (dgp, params), n_features)
        ReplicateProgram(_measure_truth, (dgp, params, chain.label_corruptors), LARGE_ELEMENT_COUNT)


def _get_ground_truth(request: DatasetRequest, params: Params) -> GroundTruth:
    """Return the ground truth of one replicate's `params`, from a cache if replicates share it."""
    chain = request.canonical_chain
    if not request.sharing_dgp:
        return _compute_ground_truth(chain.dgp, chain.label_corruptors, params)
    importances, bounds = _compute_shared_ground_truth(
        request.sharing_dgp, chain.label_corruptors, request.n_features, request.settings
    )
    if request.dgp.random_state is None and not request.dgp.ignores_function_seed:
        # The replicates share their bounds, but each has its own informative columns.
        importances = run_once(_compute_importances, (chain.dgp, params), request.n_features)
    return importances, bounds


def _describe_corruption(
    request: DatasetRequest, replicate: int, data: Dataset, importances: np.ndarray
) -> dict[str, Any]:
    """Return the entries for importances before and after corruption, and for label noise."""
    chain, names = request.canonical_chain, request.dgp.feature_names
    corruptors, stats = (*chain.label_corruptors, *chain.corruptors), []
    if corruptors:
        clean = _restore_clean_dataset(data, names)
        stats = request.get_single_runner().compute_corruption_stats(clean, request.seed, replicate)
    tracker = ImportanceTracker(np.asarray(importances), names=names or ())
    entries: dict[str, Any] = {
        "signal_feature_importances": normalize_importances(importances, tracker.names)
    }
    for corruptor, statistic in zip(corruptors, stats, strict=True):
        if isinstance(corruptor, BaseLabelCorruptor):
            y_before, y_after = statistic
            entries.update(corruptor.build_metadata(y_before, y_after, data.n_classes))
        else:
            tracker.record_corruptor(corruptor, statistic)
    return entries | tracker.to_metadata()


def _restore_clean_dataset(data: Dataset, feature_names: tuple[str, ...] | None) -> Dataset:
    """Return `data` as it was before corruption, with the DGP's own `feature_names`."""
    test = data.test and _restore_clean_dataset(data.test, feature_names)
    clean = {"X": data.X_clean, "y": data.y_clean, "X_clean": None, "y_clean": None}
    return Dataset(**{**vars(data), **clean, "test": test, "feature_names": feature_names})


def count_classes(labels: np.ndarray, n_classes: int | None) -> list[int] | None:
    """Count the rows in each class, ignoring missing labels. Return None for regression."""
    return np.bincount(labels[labels >= 0], minlength=n_classes).tolist() if n_classes else None


@functools.lru_cache(maxsize=16)
def _compute_shared_ground_truth(
    dgp: DGP, label_corruptors: Sequence[BaseLabelCorruptor], n_features: int, settings: Settings
) -> GroundTruth:
    """Return the ground truth of the params that all datasets of `dgp` share."""
    params = compute_shared_params(dgp, n_features, settings)
    return _compute_ground_truth(dgp, label_corruptors, params)


def _compute_importances(args: tuple[DGP, Params], *_: Array) -> Array:
    """Return `dgp.importances(params)`. This is a `ReplicateFunction` that ignores its key."""
    dgp, params = args
    return dgp.importances(params)


def _measure_truth(args: tuple[DGP, Params, Sequence[BaseLabelCorruptor]], *_: Array) -> Any:
    """Return a function's importances and performance bounds, as a keyless `ReplicateFunction`.

    Bounds for labels allow for the label corruptors, and are omitted if one has no transition
    matrix. Bounds for other targets are those of clean data, with var f as "signal".
    """
    dgp, params, label_corruptors = args
    if not dgp.label_mechanism:
        bounds = dgp.floors(params)
        signal_variance = (
            dgp.compute_explained_variance(params) if "noise_variance" in bounds else None
        )
        return dgp.importances(params), {**bounds, "signal": signal_variance}
    if all(corruptor.transition(dgp.class_count) is not None for corruptor in label_corruptors):
        bounds = dgp.floors(params, bayes_risk.compose_transitions(dgp, label_corruptors))
    else:
        bounds = {}
    return dgp.importances(params), bounds


def _compute_ground_truth(
    dgp: DGP, label_corruptors: Sequence[BaseLabelCorruptor], params: Params
) -> GroundTruth:
    """Return the importances and performance bounds of `params`, after any label corruption."""
    entries = {
        "noise_std": _to_finite_float(dgp.get_noise_std(params)),
        "bayes_error_analytic": None,
    }
    if entries["noise_std"] == 0 and not label_corruptors:
        # Without noise the bounds do not need var f, which is slow to estimate.
        importances = run_once(_compute_importances, (dgp, params), params.n_features)
        return np.asarray(importances), {**entries, **compute_regression_bounds(None, 0)}
    importances, measured = run_once(_measure_truth, (dgp, params, label_corruptors))
    added_variances = [] if dgp.label_mechanism else [c.added_variance() for c in label_corruptors]
    bounds = {name: _to_finite_float(value) for name, value in measured.items()}
    return np.asarray(importances), {**entries, **_adjust_bounds(bounds, added_variances)}


def _adjust_bounds(
    measured: dict[str, float | None], added_variances: Sequence[Scalar | None]
) -> dict[str, Any]:
    """Return the `measured` bounds as metadata, after corruptors add noise with those variances.

    A variance of None is unknown. Any bound that cannot be adjusted becomes None.
    """
    others = dict(measured)
    signal_variance = others.pop("signal", None)
    noise_variance = others.pop("noise_variance", None)
    bounds = compute_regression_bounds(None, None)
    bounds.update(dict.fromkeys(others) if added_variances else others)
    if noise_variance is None or any(variance is None for variance in added_variances):
        return bounds
    noise_variance += sum(float(variance) for variance in added_variances if variance is not None)
    return {**bounds, **compute_regression_bounds(signal_variance, noise_variance)}


def _to_finite_float(value: Array | None) -> float | None:
    """Return a scalar array as a float, or None if it is None, NaN or infinite."""
    if value is None:
        return None
    number = float(np.asarray(value))
    return number if math.isfinite(number) else None


def compute_regression_bounds(
    signal_variance: float | None, noise_variance: float | None
) -> dict[str, float | None]:
    """Return the metadata entries `noise_variance`, `snr` and `max_r2`. Unknown ones are None."""
    if noise_variance == 0:  # The ratio is infinite, which JSON cannot represent.
        return {"noise_variance": 0.0, "snr": None, "max_r2": 1.0}
    if noise_variance is None or signal_variance is None:
        return {"noise_variance": noise_variance, "snr": None, "max_r2": None}
    return {
        "noise_variance": noise_variance,
        "snr": signal_variance / noise_variance,
        "max_r2": signal_variance / (signal_variance + noise_variance),
    }


def _compute_diagnostics(X: np.ndarray, labels: np.ndarray | None) -> dict[str, Any]:
    """Return the entries for the effective rank of `X` and the 1-nearest-neighbour error.

    Both are None if `X` has a non-finite value. The error is also None without `labels`.
    """
    entries: dict[str, Any] = dict.fromkeys(["bayes_error", "bayes_error_method", "effective_rank"])
    if not np.isfinite(X).all():
        return entries
    entries["effective_rank"] = diagnostics.compute_effective_rank(X)
    if labels is not None and labels.min() < 0:  # A missing label is not a class.
        X, labels = X[labels >= 0], labels[labels >= 0]
    if labels is not None and len(X) > 1:
        row_count = min(len(X), diagnostics.MAX_NEIGHBOUR_ROWS)  # The rows are in random order.
        entries.update(
            bayes_error=diagnostics.compute_nearest_neighbour_error(
                X[:row_count], labels[:row_count]
            ),
            bayes_error_method="empirical_knn",
            bayes_error_n_subsample=row_count,
        )
    return entries
