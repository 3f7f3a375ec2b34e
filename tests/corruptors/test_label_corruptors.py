"""`LabelNoiseCorruptor`, and user-defined label corruptors that remove labels."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import to_float64
from scipy import stats

import synthbench_jax as sb

X = np.random.default_rng(0).normal(size=(100, 4))
MEANS, STDS = [0, 5, 1000], [1, 2, 30]
LARGE_X = np.random.default_rng(1).normal(size=(100_000, 3)).astype(np.float32) * STDS + MEANS


def test_labels_flip_uniformly_to_all_classes_including_absent_ones():
    y = np.zeros(30_000, np.int8)
    metadata = {"dgp_params": {"task_type": "classification", "n_classes": 4}}
    corrupted, new_metadata = sb.LabelNoiseCorruptor(0.3).corrupt_labels(
        np.ones((30_000, 1)), y, metadata, 0
    )
    counts = np.bincount(corrupted)
    assert (corrupted.dtype, counts[0], len(counts)) == (np.int8, 21_000, 4)
    assert stats.chisquare(counts[1:]).pvalue > 0.001
    assert new_metadata["label_noise"]["affected_indices"] == np.flatnonzero(corrupted).tolist()


@pytest.mark.parametrize("classes", [[1, 2], [-1, 1], [False, True], [25, 1025, 2025]])
def test_labels_in_any_coding_stay_among_their_classes(classes):
    y = np.resize(classes, 100)
    corrupted, _ = sb.LabelNoiseCorruptor(0.4).corrupt_labels(X, y, {}, 0)
    assert (set(corrupted), corrupted.dtype, (corrupted != y).sum()) == (set(classes), y.dtype, 40)


def test_target_noise_is_normal():
    corrupted, metadata = sb.LabelNoiseCorruptor(noise_std=2).corrupt_labels(
        LARGE_X, LARGE_X[:, 2], {}, 0
    )
    assert stats.kstest((corrupted - LARGE_X[:, 2]) / 2, "norm").pvalue > 0.001
    assert metadata["label_noise"] == {"noise_rate": None, "noise_std": 2, "affected_indices": None}


class DropLabels(sb.BaseLabelCorruptor):
    def apply(self, key, y, data):
        return jnp.where(jnp.arange(len(y)) % 4 == 0, jnp.nan, y.astype(jnp.float32))


def test_a_label_that_becomes_nan_is_missing():
    corruptors = [DropLabels(), sb.LabelNoiseCorruptor(0.0)]
    result = sb.BenchPipeline(sb.LinearDGP(n_classes=2), None, corruptors).run(100, 4)
    is_observed = np.arange(100) % 4 > 0
    np.testing.assert_array_equal(result.y, np.where(is_observed, result.y_clean, -1))
    assert result.metadata["class_counts"] == np.bincount(result.y_clean[is_observed]).tolist()
    features, labels = to_float64(result.X[is_observed]), result.y[is_observed]
    distances = ((features[:, None] - features) ** 2).sum(2) + np.diag([np.inf] * 75)
    expected = (labels[distances.argmin(1)] != labels).mean()
    assert result.metadata["bayes_error"] == pytest.approx(expected)
    flipped = sb.LabelNoiseCorruptor(0.2).corrupt_labels(*result, result.metadata, 0)[0]
    assert (flipped[~is_observed] == -1).all() and (flipped != result.y).sum() == 15


@pytest.mark.parametrize(
    ("y", "missing_value"),
    [
        (np.array([0, 1] * 50), -1),
        (np.array([-1, 1] * 50), None),
        (np.array([0.0, 1.0] * 50), None),
        (np.array(["no", "yes"] * 50), None),
        (pd.Series([0, 1] * 50), None),
        (pd.Series(["no", "yes"] * 50, dtype="category"), None),
        (pl.Series(["no", "yes"] * 50), None),
    ],
)
def test_removed_labels_take_the_missing_value_of_their_type(y, missing_value):
    labels, metadata = DropLabels().corrupt_labels(X, y, {}, 0)
    expected = [label if index % 4 else missing_value for index, label in enumerate(y)]
    assert [None if pd.isna(label) else label for label in labels] == expected
    assert (type(labels), metadata["class_counts"]) == (type(y), [25, 50])
    flipped, metadata = sb.LabelNoiseCorruptor(0.2).corrupt_labels(X, labels, metadata, 0)
    assert [None if pd.isna(label) else label for label in flipped][::4] == [missing_value] * 25
    assert sum(metadata["class_counts"]) == 75
