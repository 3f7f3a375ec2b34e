"""Converting rates and proportions to integer row counts."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from synthbench_jax.numerics.integer_allocation import allocate_counts, round_to_count


@pytest.mark.parametrize("n", [7, 100, 999_981, 123_456_789])
def test_a_rate_rounds_as_its_decimal_literal(n):
    rates = [Fraction(k, 10_000) for k in range(0, 10_001, 29)]
    counts = np.asarray(round_to_count(jnp.array([float(rate) for rate in rates]), n)).tolist()
    assert all(
        abs(count - rate * n) <= Fraction(1, 2) for count, rate in zip(counts, rates, strict=True)
    )


def test_counts_are_allocated_by_largest_remainder():
    assert allocate_counts(jnp.array([0.1, 0.2, 0.7]), 30).tolist() == [3, 6, 21]
    assert allocate_counts(jnp.array([0.26, 0.37, 0.37]), 10).tolist() == [2, 4, 4]
    assert allocate_counts(jnp.full(3, 1 / 3), 100).tolist() == [34, 33, 33]
    assert allocate_counts(jnp.full(3, 1 / 3), 1).tolist() == [1, 0, 0]
