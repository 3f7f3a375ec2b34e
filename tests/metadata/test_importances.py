"""The importances in metadata sum to exactly 1."""

import itertools

import numpy as np

from synthbench_jax.metadata.importances import normalize_importances


def test_importances_sum_to_one_under_any_summation():
    rng = np.random.default_rng(0)
    for p in [*range(1, 120), 1000, 20_000]:
        for weights in (np.ones(p), np.r_[1, rng.random(p) ** 60 * (rng.random(p) < 0.7)]):
            values = list(normalize_importances(weights).values())
            assert sum(values) == list(itertools.accumulate(values))[-1] == 1.0
            np.testing.assert_allclose(values, weights / weights.sum(), rtol=0, atol=1e-13)
            np.testing.assert_array_equal(np.array(values) == 0, weights == 0)
