"""`data["name"]` selects a column of any dataset, result or batch."""

import numpy as np
import pytest
from example_graphs import CLUSTER_TRIAL

import synthbench_jax as sb


def test_a_dataset_without_names_has_the_default_ones():
    X, y = np.arange(12.0).reshape(2, 3, 2), np.ones((2, 3))
    batch = sb.Dataset(X, y, extras={"event": 2 * y}, truth={"cate": 3 * y})
    np.testing.assert_array_equal(batch["feature_1"], X[:, :, 1])
    assert [batch[name][0, 0] for name in ("y", "event", "cate")] == [1, 2, 3]
    assert "event" in batch and "age" not in batch
    assert sb.BenchResult(X[0], y[0])["feature_0"].tolist() == [0, 2, 4]


def test_an_unknown_name_raises_with_the_columns():
    data = CLUSTER_TRIAL.generate(600)
    with pytest.raises(KeyError, match=r"'ages'.*\['arm', 'age', 'y', 'site', 'u'\]"):
        data["ages"]
    with pytest.raises(TypeError, match="must be a string"):
        data[0]
