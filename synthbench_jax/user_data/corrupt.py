"""Run a corruptor on a user's arrays or DataFrames, outside a pipeline."""

import dataclasses
from typing import Any

import jax
import numpy as np

from synthbench_jax.components.user_code import refresh_code_versions
from synthbench_jax.corruptors import BaseCorruptor, BaseLabelCorruptor
from synthbench_jax.corruptors.base import Corruptor
from synthbench_jax.corruptors.columns import bind_columns
from synthbench_jax.data.column_names import make_feature_names
from synthbench_jax.data.column_schema import ColumnSchema, find_indicator_columns
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.reshaping import resize_rows
from synthbench_jax.dgps.dataset_size import DatasetSize
from synthbench_jax.generation.chain import Chain
from synthbench_jax.generation.corruption import (
    CorruptionProgram,
    remove_dgp,
    select_corruption_shape,
)
from synthbench_jax.generation.padding import remove_padding, resize_row_axis
from synthbench_jax.jax_utils.pytrees import create_unchecked
from synthbench_jax.sampling.keys import Seed
from synthbench_jax.user_data import dtypes, metadata_updates, narwhals_adapter
from synthbench_jax.user_data.feature_adapter import FrameAdapter, is_pandas_frame
from synthbench_jax.user_data.metadata_updates import Metadata
from synthbench_jax.user_data.target_adapter import TargetAdapter


def corrupt_features(
    corruptor: BaseCorruptor, X: Any, metadata: Any, random_state: int, y: Any
) -> tuple[Any, Metadata]:
    """Return corrupted features and updated metadata. This implements `BaseCorruptor.corrupt`."""
    seed = Seed.from_value(random_state)
    metadata = metadata_updates.copy_metadata(metadata)
    native_X, X = X, narwhals_adapter.to_pandas(X)
    frame = FrameAdapter(X) if is_pandas_frame(X) else None
    if frame:
        values, names = frame.to_matrix(rank_non_numeric=corruptor.any_dtype), frame.names
    else:
        X = dtypes.check_real_matrix(X)
        values, names = dtypes.to_compute_dtype(X), make_feature_names(X.shape[1])

    tracker = metadata_updates.read_importances(metadata, names)
    has_target = y is not None
    if schema := metadata_updates.read_schema(metadata, tracker.names, values):
        metadata["column_schema"] = schema.to_json()
    if frame:
        schema = schema or ColumnSchema(find_indicator_columns(values))
        corruptor = _bind_to_frame(corruptor, frame, schema, tracker.names, has_target)
    elif schema:
        corruptor = bind_columns(
            corruptor, schema, tracker.names, len(names), has_target=has_target
        )

    metadata_updates.record_step(metadata, corruptor, seed)
    targets = dtypes.to_float_array(TargetAdapter(y, X, metadata).column) if has_target else None
    corrupted, retention = _run_last_step(
        corruptor.canonicalize(), Dataset(values, targets), metadata
    )

    tracker.record_corruptor(corruptor, retention)
    metadata.update(tracker.to_metadata())
    metadata_updates.update_existing(metadata, effective_rank=None, feature_names=tracker.names)
    if not frame:
        return dtypes.restore_float_dtype(corrupted, X), metadata
    corrupted_frame = frame.rebuild_frame(values, corrupted, corruptor.select_columns(len(names)))
    if X is native_X:
        return corrupted_frame, metadata
    return narwhals_adapter.update_frame(native_X, X, corrupted_frame), metadata


def corrupt_targets(
    corruptor: BaseLabelCorruptor, X: Any, y: Any, metadata: Any, random_state: int
) -> tuple[Any, Metadata]:
    """Return corrupted targets and updated metadata. This implements `corrupt_labels`."""
    seed = Seed.from_value(random_state)
    metadata = metadata_updates.copy_metadata(metadata)
    X = narwhals_adapter.to_pandas(X)
    if is_pandas_frame(X):
        values = FrameAdapter(X).to_matrix()
    else:
        values = dtypes.to_compute_dtype(dtypes.check_real_matrix(X))
    targets = TargetAdapter(y, X, metadata)
    metadata_updates.record_step(metadata, corruptor, seed)
    if targets.infer_task(corruptor, metadata.get("dgp_params", {})) == "regression":
        return _corrupt_regression_targets(corruptor, values, targets, metadata), metadata
    return _corrupt_class_labels(corruptor, values, targets, metadata), metadata


def _corrupt_regression_targets(
    corruptor: BaseLabelCorruptor, X: np.ndarray, targets: TargetAdapter, metadata: Metadata
) -> Any:
    """Return corrupted regression targets in the user's type, and update `metadata` in place."""
    before = dtypes.to_float_array(targets.column)
    after, _ = _run_last_step(corruptor, Dataset(X, before), metadata)
    metadata.update(corruptor.build_metadata(before, after, None))
    metadata_updates.update_regression_bounds(metadata, corruptor.added_variance())
    return targets.replace_values(after)


def _corrupt_class_labels(
    corruptor: BaseLabelCorruptor, X: np.ndarray, targets: TargetAdapter, metadata: Metadata
) -> Any:
    """Return corrupted class labels in the user's type, and update `metadata` in place."""
    before, class_labels = targets.encode_classes(metadata.get("dgp_params", {}).get("n_classes"))
    class_count, is_observed = len(class_labels), before >= 0
    data = Dataset(X[is_observed], before[is_observed].astype(np.int32), n_classes=class_count)
    after = before.copy()
    after[is_observed], _ = _run_last_step(corruptor, data, metadata)
    if after.max() >= class_count or after.min() < -1:
        raise ValueError(
            f"{type(corruptor).__name__}.apply must return labels from 0 to {class_count - 1}, or "
            f"NaN or -1 for a missing label, got labels from {after.min()} to {after.max()}."
        )
    metadata.update(corruptor.build_metadata(before, after, class_count))
    metadata_updates.update_classification_truth(metadata, corruptor, after, class_count)
    changed_rows = np.flatnonzero((before != after) & (after >= 0))
    is_removed = is_observed & (after < 0)
    return targets.replace_labels(changed_rows, class_labels[after[changed_rows]], is_removed)


def _bind_to_frame(
    corruptor: BaseCorruptor,
    frame: FrameAdapter,
    schema: ColumnSchema,
    names: list[str],
    has_target: bool,
) -> BaseCorruptor:
    """Return the corruptor adapted to `frame`, whose non-numeric columns count as discrete."""
    non_numeric = {*range(len(names))} - {*frame.find_numeric_columns()}
    schema = dataclasses.replace(schema, discrete=tuple(sorted({*schema.discrete, *non_numeric})))
    corruptor = bind_columns(
        corruptor, schema, names, len(names), has_target=has_target, find_column=frame.find_column
    )
    if not corruptor.any_dtype:
        indices = corruptor.select_columns(len(names))
        frame.require_numeric_columns(indices, type(corruptor).__name__)
    return corruptor


def _run_last_step(
    corruptor: Corruptor, data: Dataset, metadata: Metadata
) -> tuple[np.ndarray, Any]:
    """Apply `corruptor` to `data`, with the seed of the last step that `metadata` records.

    Returns:
        The corrupted X or y, and the step's statistics, which for a feature corruptor are the
        retained fractions of information.
    """
    seed = Seed.from_value(metadata["applied_afterwards"][-1]["random_state"])
    repeat_index = metadata_updates.count_earlier_repeats(metadata)
    chain_fields: dict[str, Any] = {"dgp": None, "corruptors": (), "label_corruptors": ()}
    field_name = "corruptors" if isinstance(corruptor, BaseCorruptor) else "label_corruptors"
    chain_fields[field_name] = refresh_code_versions((corruptor,))
    chain, size = create_unchecked(Chain, **chain_fields), DatasetSize(*data.X.shape)
    data = resize_rows(data, resize_row_axis, select_corruption_shape(chain, size).rows.capacity, 0)
    with jax.enable_x64(True):  # The setting applies only to this thread.
        corruption = CorruptionProgram(chain, data, size, repeat_index)
        corrupted, (statistics,) = corruption.corrupt_with_stats(remove_dgp(chain), data, seed, 0)
    X, y = remove_padding(corrupted, size)
    return np.asarray(y if X is None else X), statistics
