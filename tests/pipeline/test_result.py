"""`BenchResult` is writable, and computes its metadata lazily."""

import copy
import pickle

import pytest

import synthbench_jax as sb

PIPELINE = sb.BenchPipeline(sb.LinearDGP())


def test_result_is_writable_and_its_metadata_describes_the_original_data():
    result = PIPELINE.run(20, 3)
    expected = PIPELINE.run(20, 3).metadata
    result.X[:] = 0
    assert result.metadata == expected
    assert result.X_clean.all()
    assert list(result.to_pandas()) == ["feature_0", "feature_1", "feature_2", "__y__"]
    for clone in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (clone.metadata, clone.X.any()) == (expected, False)


def test_metadata_is_computed_on_first_use(monkeypatch):
    monkeypatch.setattr("synthbench_jax.pipeline.pipeline.compute_metadata", lambda *_: 1 / 0)
    result = PIPELINE.run(20, 3)
    assert result.X.shape == (20, 3)
    with pytest.raises(ZeroDivisionError):
        assert result.metadata
