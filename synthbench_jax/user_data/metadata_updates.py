"""Read the metadata that accompanies a user's data, and update it after a corruption step."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from synthbench_jax.components import serialization
from synthbench_jax.corruptors import BaseLabelCorruptor
from synthbench_jax.corruptors.base import Corruptor
from synthbench_jax.data.column_names import make_feature_names
from synthbench_jax.data.column_schema import ColumnSchema, find_indicator_columns
from synthbench_jax.features import FeatureLaw
from synthbench_jax.metadata import replay_config
from synthbench_jax.metadata.ground_truth import compute_regression_bounds, count_classes
from synthbench_jax.metadata.importances import ImportanceTracker
from synthbench_jax.sampling.keys import Seed
from synthbench_jax.validation import Scalar

type Metadata = dict[str, Any]


def copy_metadata(metadata: Any) -> Metadata:
    """Return a deep copy of the user's `metadata` argument, which is a mapping or None."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict, got {type(metadata).__name__}. It may be {{}}.")
    return copy.deepcopy(dict(metadata or {}))


def update_existing(metadata: Metadata, **values: Any) -> None:
    """Overwrite the entries that `metadata` already has, and ignore the other `values`."""
    metadata.update({name: value for name, value in values.items() if name in metadata})


def record_step(metadata: Metadata, corruptor: Corruptor, seed: Seed) -> None:
    """Append a corruption step to `metadata`, and clear the empirical Bayes error."""
    step = {**replay_config.serialize_component(corruptor), "random_state": int(seed)}
    metadata["applied_afterwards"] = [*metadata.get("applied_afterwards", []), step]
    update_existing(metadata, bayes_error=None, bayes_error_method=None)


def count_earlier_repeats(metadata: Metadata) -> int:
    """Count the earlier steps in `metadata` that have the last step's class and seed.

    The count selects the last step's random stream, so that it does not repeat their draws.
    """
    *earlier_steps, last_step = metadata["applied_afterwards"]
    dgp_params = metadata.get("dgp_params", {})
    if dgp_params.get("replicate") == 0:  # `corrupt` uses the key of replicate 0.
        earlier_steps += [
            {**step, "random_state": dgp_params.get("random_state")}
            for name in ("label_corruptor_params", "corruptor_params")
            for step in metadata.get(name, [])
        ]
    identity = (last_step["class"], last_step["random_state"])
    return sum((step["class"], step["random_state"]) == identity for step in earlier_steps)


def _get_recorded_names(metadata: Metadata) -> list[str]:
    """Return the names of the columns that `metadata` describes, in its order."""
    keys = ("effective_feature_importances", "signal_feature_importances", "feature_names")
    return list(next(filter(None, map(metadata.get, keys)), ()))


def read_importances(metadata: Metadata, names: list[str]) -> ImportanceTracker:
    """Return a tracker with the importance and retention that `metadata` records for each column.

    Columns are matched by name if `metadata` describes the columns `names`, and else by position.
    """
    recorded_names = _get_recorded_names(metadata)
    retention = metadata.get("feature_retention") or {}
    importances = (
        metadata.get("effective_feature_importances")
        or metadata.get("signal_feature_importances")
        or {}
    )
    if recorded_names and len(recorded_names) != len(names):
        raise ValueError(
            f"X has {len(names)} columns, but the metadata describes {len(recorded_names)}. "
            "Pass the metadata that belongs to X, or {}."
        )

    def is_usable(candidate: list[str]) -> bool:
        is_unique = len({*candidate}) == len(names)
        return is_unique and (not recorded_names or {*candidate} == {*recorded_names})

    keys = next(filter(is_usable, (names, make_feature_names(len(names)), recorded_names)))
    tracker = ImportanceTracker(
        [importances.get(key, 0) for key in keys], [retention.get(key, 1.0) for key in keys], keys
    )
    tracker.proxy_sources.update(metadata.get("proxy_source_map", {}))
    return tracker


def read_schema(metadata: Metadata, names: list[str], X: np.ndarray) -> ColumnSchema | None:
    """Return the column schema in `metadata`, if any, reordered for the columns `names` of X."""
    features_spec = metadata.get("dgp_params", {}).get("features")
    features_key = features_spec.get("key") if isinstance(features_spec, Mapping) else None
    if "column_schema" in metadata:
        schema = ColumnSchema.from_json(metadata["column_schema"], len(names))
    elif features_key == "copula":  # Version 0.2.0 stored no schema.
        copula = serialization.from_spec(features_spec, FeatureLaw, "features")
        discrete = copula.find_discrete_columns(metadata["dgp_params"]["n_features"])
        schema = ColumnSchema(discrete, tuple(map(tuple, copula.dummies)))
    elif features_key == "resampled":
        return ColumnSchema(find_indicator_columns(X))
    else:
        return None
    indices = {name: index for index, name in enumerate(names)}
    return schema.permute([indices[name] for name in _get_recorded_names(metadata) or names])


def update_regression_bounds(metadata: Metadata, added_variance: Scalar | None) -> None:
    """Update the noise variance, SNR and maximum R² after noise is added to the target.

    An `added_variance` of None means that it is unknown, and so are those entries.
    """
    old_variance, snr = metadata.get("noise_variance"), metadata.get("snr")
    signal_variance = noise_variance = None
    if old_variance is not None and snr is not None:
        signal_variance = snr * old_variance
    if old_variance is not None and added_variance is not None:
        noise_variance = old_variance + float(added_variance)
    update_existing(metadata, **compute_regression_bounds(signal_variance, noise_variance))


def update_classification_truth(
    metadata: Metadata, corruptor: BaseLabelCorruptor, labels: np.ndarray, class_count: int
) -> None:
    """Update the class counts and performance bounds after `corruptor` has produced `labels`."""
    metadata["class_counts"] = count_classes(labels, class_count)
    error = _compute_noisy_bayes_error(metadata.get("bayes_error_analytic"), corruptor, class_count)
    update_existing(metadata, bayes_error_analytic=error, max_auc=None, min_log_loss=None)


def _compute_noisy_bayes_error(
    old_error: float | None, corruptor: BaseLabelCorruptor, class_count: int
) -> float | None:
    """Return the Bayes error after label noise, or None if `old_error` does not determine it.

    It does so for symmetric noise, under which the most probable class stays the most probable.
    """
    if old_error is None or (transition := corruptor.transition(class_count)) is None:
        return None
    transition = jax.device_get(transition)
    diagonal, off_diagonal = map(float, transition[0, :2])
    symmetric_noise = off_diagonal + (diagonal - off_diagonal) * np.eye(len(transition))
    if np.allclose(transition, symmetric_noise) and diagonal >= off_diagonal:
        return 1 - (diagonal * (1 - old_error) + off_diagonal * old_error)
    return None
