"""The nearest-neighbour error and the effective rank in a result's metadata."""

import numpy as np
import pytest
from helpers import to_float64

import synthbench_jax as sb


def test_diagnostics_match_numpy():
    pipeline = sb.BenchPipeline(
        sb.LinearDGP(task_type="classification"), [sb.CollinearityCorruptor()]
    )
    data = pipeline.run(2500, 3)
    X, y, metadata = to_float64(data.X), data.y, data.metadata
    distances = ((X[:2000, None] - X[:2000]) ** 2).sum(-1) + np.diag(np.full(2000, np.inf))
    assert metadata["bayes_error"] == (y[distances.argmin(1)] != y[:2000]).mean()
    assert metadata["bayes_error_n_subsample"] == 2000
    proportions = np.linalg.svd(X, compute_uv=False)
    proportions /= proportions.sum()
    assert metadata["effective_rank"] == pytest.approx(
        np.exp(-(proportions * np.log(proportions)).sum())
    )
    incomplete_metadata = (
        pipeline.replace(corruptors=[sb.MissingDataCorruptor()]).run(50, 3).metadata
    )
    assert incomplete_metadata["bayes_error"] is incomplete_metadata["effective_rank"] is None
