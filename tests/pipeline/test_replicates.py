"""Indexing, slicing and pickling a batch."""

import pickle

import jax
import numpy as np
import pytest
from helpers import assert_same_data

import synthbench_jax as sb

PIPELINE = sb.BenchPipeline(sb.LinearDGP())


def test_replicates_index_like_a_list():
    batch = PIPELINE.replicates(4, 20, 3, start=10)
    assert isinstance(batch.X, jax.Array)
    assert (len(batch), batch.X.shape, batch.params.coef.shape) == (4, (4, 20, 3), (4, 3))
    assert batch.X_clean is batch.X
    assert batch.y_clean is batch.y
    assert [result.metadata["dgp_params"]["replicate"] for result in batch] == [10, 11, 12, 13]
    assert_same_data(batch[-1], batch[np.int64(3)])
    assert_same_data(sb.replay(batch[1:3].metadata), batch[1:3])
    assert pickle.loads(pickle.dumps(batch))[1].metadata == batch[1].metadata
    for index in (4, -5, slice(0, 4, 2)):
        with pytest.raises(IndexError):
            batch[index]
