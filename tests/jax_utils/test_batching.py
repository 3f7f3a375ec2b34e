"""Batching rules under a caller's `vmap`."""

import dataclasses

import jax
import numpy as np
import pytest

from synthbench_jax.jax_utils import batching
from synthbench_jax.jax_utils.platform_config import get_platform_config


@pytest.mark.parametrize("tiles_by_group", [True, False])
def test_a_batch_evaluates_only_the_selected_branch_of_each_item(monkeypatch, tiles_by_group):
    config = dataclasses.replace(get_platform_config(), tiles_by_group=tiles_by_group)
    monkeypatch.setattr(batching, "get_platform_config", lambda: config)
    calls = []

    def make_branch(k):
        return lambda x: (jax.debug.callback(calls.append, x), 10.0 * k + x)[1]

    def apply_branch(group, x, shift):
        return jax.lax.switch(group, [make_branch(k) for k in range(5)], x) + shift

    groups, x = np.random.default_rng(0).choice([0, 1, 3, 4], 101), np.arange(101.0) / 200
    actual = jax.vmap(batching.batch_by_group(apply_branch, 5), (0, 0, None))(groups, x, 0.25)
    np.testing.assert_allclose(actual, 10 * groups + x + 0.25, rtol=1e-6)
    jax.effects_barrier()
    assert 101 <= len(calls) <= (156 if tiles_by_group else 101)
