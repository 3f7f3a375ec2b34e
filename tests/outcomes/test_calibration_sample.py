"""The size of the calibration sample for a function that is drawn for a single dataset."""

import pytest
from user_components import Waiting

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.data.row_count import RowCount


@pytest.mark.parametrize(
    ("outcome", "small_size", "large_size"),
    [
        (sb.Continuous(), 100, 1250),
        (sb.Logistic(), 100, 1250),
        (sb.Survival(dist.Weibull(1.5, 0.1)), 100, 1250),
        (sb.Continuous(scale=2.0), 12_800, 12_800),
        (Waiting(), 12_800, 12_800),
        (sb.Counts(), 49_152, 49_152),
    ],
)
def test_sample_size_follows_the_rule_of_the_outcome(outcome: sb.Outcome, small_size, large_size):
    assert outcome.select_sample_size(RowCount(8), 12_800).n == small_size
    assert outcome.select_sample_size(RowCount(1000), 12_800).n == large_size
