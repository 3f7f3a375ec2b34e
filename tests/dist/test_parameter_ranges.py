"""Distribution parameters at and beyond the range of float32."""

import pickle

import jax
import numpy as np
import pytest
from helpers import to_float64
from scipy import stats

import synthbench_jax as sb
from synthbench_jax import dist


@jax.jit
def evaluate_distribution(distribution, y):
    cdf = distribution.cdf(y)
    moments = distribution.mean, distribution.variance
    return *moments, cdf, distribution.log_prob(y), distribution.quantile(cdf)


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (dist.Weibull(9, 30000**-9), stats.weibull_min(9, scale=30000)),
        (dist.Weibull(9, scale=30000), stats.weibull_min(9, scale=30000)),
        pytest.param(
            dist.Weibull(9, 1e45), stats.weibull_min(9, scale=1e-5), marks=pytest.mark.slow
        ),
        pytest.param(
            dist.Gompertz(2, 2e-50), stats.gompertz(1e-50, scale=0.5), marks=pytest.mark.slow
        ),
    ],
)
def test_a_rate_outside_float32_gives_exact_values(distribution, reference):
    y = reference.ppf([0.001, 0.3, 0.9]).astype(np.float32)
    grid = reference.ppf((np.arange(10**5) + 0.5) / 10**5)
    expected = (
        grid.mean(),
        grid.var(),
        reference.cdf(to_float64(y)),
        reference.logpdf(to_float64(y)),
        y,
    )
    for actual_value, expected_value in zip(
        evaluate_distribution(distribution, y), expected, strict=True
    ):
        np.testing.assert_allclose(actual_value, expected_value, rtol=3e-4)


@pytest.mark.slow
def test_a_rate_outside_float32_samples_and_replays():
    baseline = dist.Weibull(9, 30000**-9)
    assert baseline.rate == 30000**-9
    assert pickle.loads(pickle.dumps(baseline)) == baseline
    assert baseline.replace(scale=3.0) == dist.Weibull(9, scale=3)
    result = sb.LinearDGP(coef=[0.0], outcome=sb.Survival(baseline, 0.3)).generate(8000)
    times = result.truth["event_time"]
    assert stats.kstest(times, stats.weibull_min(9, scale=30000).cdf).pvalue > 1e-3
    assert 1 - result.event.mean() == pytest.approx(0.3, abs=0.02)
    np.testing.assert_array_equal(sb.replay(result.metadata).y, result.y)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: dist.Weibull(2), "exactly one of rate and scale"),
        (lambda: dist.Weibull(2, 1, scale=1), "exactly one of rate and scale"),
        (lambda: dist.Weibull(2, scale=0), "scale must be"),
        (lambda: dist.Weibull(2, np.array([1, 1e-50])), "rate=.* range of float32"),
        (lambda: dist.Gamma(2, 1e-45), "rate=1e-45 is outside the range of float32"),
        (lambda: dist.Laplace(0, 1e-45), "scale=.* range of float32"),
        (lambda: dist.Normal(1e39), "loc=.* range of float32"),
        (lambda: dist.Uniform(0, 1e39), "high=.* range of float32"),
    ],
)
def test_an_invalid_or_unrepresentable_parameter_raises(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()
