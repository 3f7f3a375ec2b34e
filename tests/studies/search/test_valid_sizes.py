"""The sizes that a sample-size search may simulate."""

import itertools

import pytest

from synthbench_jax.studies.search.valid_sizes import select_search_sizes

ALL_SIZES, CLUSTER_SIZES = range(1, 2**31), range(20, 2**31, 20)


@pytest.mark.parametrize(
    ("dgp_sizes", "multiple_of", "expected"),
    [
        (ALL_SIZES, None, range(20, 2001)),
        (ALL_SIZES, 2, range(20, 2001, 2)),
        (ALL_SIZES, 20, range(120, 10_001, 20)),
        (CLUSTER_SIZES, None, range(120, 10_001, 20)),
        (CLUSTER_SIZES, 40, range(120, 10_001, 40)),
        (range(3000, 2**31), None, range(3000, 30_001)),
        (range(20, 101, 20), None, range(20, 101, 20)),
    ],
)
def test_the_default_bounds_span_several_clusters(dgp_sizes, multiple_of, expected):
    assert select_search_sizes(dgp_sizes, multiple_of, None) == expected


def test_the_sizes_satisfy_every_constraint():
    for start, step, divisor in itertools.product(range(1, 9), repeat=3):
        dgp_sizes = range(start, 2**31, step)
        expected = [n for n in range(5, 61) if n in dgp_sizes and n % divisor == 0]
        if len(expected) > 1:
            assert list(select_search_sizes(dgp_sizes, divisor, (5, 60))) == expected
        else:
            with pytest.raises(ValueError, match="at least two valid sample sizes"):
                select_search_sizes(dgp_sizes, divisor, (5, 60))
