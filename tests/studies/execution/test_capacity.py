"""A study that is too large to run raises an error before most of its work."""

import itertools

import numpy as np
import pytest

import synthbench_jax as sb
from synthbench_jax.runtime import resource_limits

DGP = sb.LinearDGP()


@pytest.mark.parametrize(
    "levels",
    [
        dict.fromkeys("abc", range(1000)),
        {"a": range(10**9)},
        {"n_samples": range(1, 10**30)},
        {"a": itertools.count()},
        {"a": range(10**9), "b": []},
    ],
)
def test_a_grid_with_too_many_cells_is_rejected_before_any_is_built(levels):
    with pytest.raises(ValueError, match="at most 1,000,000 cells"):
        sb.grid(lambda **_: pytest.fail("make was called"), **levels)


def test_a_factor_with_many_levels_is_validated_in_linear_time():
    with pytest.raises(ZeroDivisionError):
        sb.grid(lambda a: 1 / 0, a=range(10**5))


def test_sample_sizes_count_towards_the_cell_limit():
    conditions = sb.grid(lambda a: DGP, a=range(1000))
    with pytest.raises(ValueError, match=r"1,000 \(conditions\) × 999,999 \(n_samples\)"):
        sb.simulate(conditions, {"m": sb.host(print)}, 1, range(1, 10**6))


def test_results_that_exceed_memory_are_rejected_after_the_pilot_replicates(monkeypatch):
    monkeypatch.setattr(resource_limits, "get_host_bytes", lambda: 16e9)
    scalar_methods = {"m": sb.host(lambda seed, data: {"x": data.y[0]})}
    vector_methods = {"m": sb.host(lambda seed, data: {"x": np.zeros(1000)})}
    with pytest.raises(MemoryError, match=r"4,000,000,000 require at least 96\.0 GB"):
        sb.simulate(DGP, scalar_methods, 4 * 10**9, 8, 2)
    with pytest.raises(MemoryError, match=r"at least 24\.0 GB"):
        sb.simulate(DGP, vector_methods, 10**6, [8, 12], 2)
    stopped_study = sb.simulate(DGP, scalar_methods, 4 * 10**9, 8, 2, target_mcse={"x": 1})
    assert stopped_study.summary().n_ok.tolist() == [200]
