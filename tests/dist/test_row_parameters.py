"""Distributions with one parameter value for each row."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import to_float64
from scipy import special, stats

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.components import serialization
from synthbench_jax.dgps.traced_options import list_conditions

COUNTS = np.int32([1, 2, 3, 7, 30])
SCORES = np.float32([-2.1, 0.3, 4.2, -0.6, 1.1])


def to_float(values):
    return values.astype(jnp.float32)


CASES = {
    "normal": (lambda k: dist.Normal(k, k), lambda k: stats.norm(k, k)),
    "lognormal": (lambda k: dist.LogNormal(k, 1), lambda k: stats.lognorm(1, scale=np.exp(k))),
    "laplace": (lambda k: dist.Laplace(k, k), lambda k: stats.laplace(k, k)),
    "uniform": (lambda k: dist.Uniform(0.5, k), lambda k: stats.uniform(0.5, k - 0.5)),
    "uniform_mixed": (
        lambda k: dist.Uniform(to_float(k) / 2, k),
        lambda k: stats.uniform(k / 2, k / 2),
    ),
    "weibull": (lambda k: dist.Weibull(k, scale=k), lambda k: stats.weibull_min(k, scale=k)),
    "gompertz": (lambda k: dist.Gompertz(k, 2), lambda k: stats.gompertz(2 / k, scale=1 / k)),
    "exponential": (dist.Exponential, lambda k: stats.expon(scale=1 / k)),
    "piecewise": (
        lambda k: dist.PiecewiseExponential([k, to_float(k)], [to_float(k) / 9]),
        lambda k: stats.expon(scale=1 / k),
    ),
    "bernoulli": (lambda k: dist.Bernoulli(to_float(k) / 31), lambda k: stats.bernoulli(k / 31)),
    "bernoulli_logits": (
        lambda k: dist.Bernoulli(logits=k),
        lambda k: stats.bernoulli(special.expit(k)),
    ),
    "categorical": (
        lambda k: dist.Categorical([to_float(k) / 60, 0.25, 0.75 - abs(to_float(k)) / 60]),
        lambda k: stats.rv_discrete(values=(range(3), [k / 60, 0.25, 0.75 - k / 60])),
    ),
    "poisson": (dist.Poisson, stats.poisson),
    "gamma": (lambda k: dist.Gamma(k, k), lambda k: stats.gamma(k, scale=1 / k)),
    "gamma_rate": (lambda k: dist.Gamma(2, k), lambda k: stats.gamma(2, scale=1 / k)),
    "student": (lambda k: dist.StudentT(k + 1), lambda k: stats.t(k + 1)),
    "beta": (lambda k: dist.Beta(2, k), lambda k: stats.beta(2, k)),
    "binomial": (lambda k: dist.Binomial(k, to_float(k) / 31), lambda k: stats.binom(k, k / 31)),
    "negative_binomial": (
        lambda k: dist.NegativeBinomial(k, k),
        lambda k: stats.nbinom(1 / k, 1 / (1 + k * k)),
    ),
}


@pytest.mark.case_table(quick=8)
@pytest.mark.parametrize("name", CASES)
def test_traced_integer_parameters_give_each_rows_distribution(name):
    construct, make_reference = CASES[name]

    @jax.jit
    def evaluate(parameter, z):
        distribution = construct(parameter)
        return distribution.from_normal(z), distribution.mean, list_conditions(distribution)

    values, means, _ = evaluate(COUNTS, SCORES)
    references = [make_reference(float(k)) for k in COUNTS]
    quantiles = [
        x.ppf(q) for x, q in zip(references, stats.norm.cdf(to_float64(SCORES)), strict=True)
    ]
    assert values.dtype == means.dtype == np.float32
    np.testing.assert_allclose(values, quantiles, rtol=2e-4)
    np.testing.assert_allclose(means, [x.mean() for x in references], rtol=2e-4)

    conditions = evaluate(np.int32([1, 2, -3, 7, 30]), SCORES)[2]
    assert {condition.shape for condition in conditions} <= {(), (5,)}
    is_valid = np.all([np.broadcast_to(condition, 5) for condition in conditions], axis=0)
    assert is_valid.tolist() == [True, True, name in ("lognormal", "bernoulli_logits"), True, True]


def test_logits_keep_their_precision_in_both_tails():
    @jax.jit
    def evaluate(x, z):
        distributions = dist.Bernoulli(logits=x), dist.Categorical(logits=[0, x])
        return [
            (*d.cdf_and_sf(0.0), d.log_prob(0.0), d.variance, d.from_normal(z))
            for d in distributions
        ]

    x, z = np.float32([-30, -30, 30, 30]), np.float32([7.3, 7.4, -7.3, -7.4])
    p, complement = special.expit(to_float64([x, -x]))
    for results in evaluate(x, z):
        expected = complement, p, np.log(complement), p * complement, [0, 1, 1, 0]
        np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-13)


@jax.jit
def evaluate_times(distribution, t):
    cdf = distribution.cdf(t)
    moments = distribution.mean, distribution.variance
    return *moments, cdf, distribution.log_prob(t), distribution.quantile(cdf)


def test_piecewise_exponential_agrees_with_numerical_integration():
    rates = np.array([[0.5, 0, 2], [0, 1e-4, 3], [0.01, 0.3, 0.05], [0.5, 0.2, 0]])
    breaks, t = np.array([1.0, 3.0]), np.float32([3.5, 2, 0.5, 1.5])
    grid = (np.arange(400_000) + 0.5) * 1e-3
    hazard_rates = rates[:, np.searchsorted(breaks, grid)]
    densities = hazard_rates * np.exp(-(hazard_rates.cumsum(axis=1) - hazard_rates / 2) * 1e-3)
    mean = densities @ grid * 1e-3
    variance = densities @ grid**2 * 1e-3 - mean**2
    mean[-1] = variance[-1] = np.inf
    cdf = (densities * (grid < t[:, None])).sum(axis=1) * 1e-3
    log_prob = np.log(rates[range(4), np.searchsorted(breaks, t)] * (1 - cdf))
    distribution = dist.PiecewiseExponential(list(rates.T), breaks)
    results = evaluate_times(distribution, t)
    np.testing.assert_allclose(results, [mean, variance, cdf, log_prob, t], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("max_time", [None, 2.0])
def test_survival_meets_censoring_with_a_cured_fraction(max_time):
    baseline = dist.PiecewiseExponential([1.0, 0, 0.7, 0], [0.5, 1.5, 3])
    dgp = sb.LinearDGP(coef=[0.5], outcome=sb.Survival(baseline, 0.55, max_time))
    result = dgp.generate(200_000)
    assert 1 - result.event.mean() == pytest.approx(0.55, abs=0.004)
    cure_probability = np.exp(-1.55 * np.exp(0.5 * np.asarray(result.X)[:, 0])).mean()
    assert np.isinf(result.truth["event_time"]).mean() == pytest.approx(cure_probability, abs=0.004)
    with pytest.raises(ValueError, match="cannot meet censoring"):
        dgp.replace(outcome=sb.Survival(baseline, 0.1, max_time)).generate(200_000)


@pytest.mark.slow
def test_counts_at_the_limits_of_their_parameters():
    @jax.jit
    def sample(n, p):
        distributions = dist.Binomial(n, p), dist.NegativeBinomial(n, 0)
        return [x.from_normal(jnp.float32([-5, 5])) for x in distributions]

    for n, p in itertools.product([0.0, 9.0, 1e7], [0.0, 1.0]):
        binomial, poisson = sample(n, p)
        assert binomial.tolist() == [n * p] * 2
        np.testing.assert_allclose(
            poisson, dist.Poisson(n).from_normal(jnp.float32([-5, 5])), atol=2
        )
    assert np.isnan(sample(np.nan, 0.5)).all()


@pytest.mark.slow
def test_gradients_of_the_incomplete_beta_function():
    def compute_values(a, b):
        return jnp.stack(
            [dist.Beta(a, b).from_normal(jnp.float32(1)), dist.Binomial(9, b / 9).cdf(3.0)]
        )

    def compute_reference(a, b):
        return np.array([stats.beta(a, b).ppf(stats.norm.cdf(1)), stats.binom(9, b / 9).cdf(3)])

    differentiate = jax.jit(jax.jacrev(compute_values, (0, 1)))
    for a, b in [(2.0, 3.0), (0.1, 2.0)]:
        expected = [
            (compute_reference(a + x, b + y) - compute_reference(a - x, b - y)) / 2e-5
            for x, y in 1e-5 * np.eye(2)
        ]
        np.testing.assert_allclose(differentiate(a, b), expected, rtol=5e-3)


@pytest.mark.parametrize(
    "distribution",
    [
        dist.Exponential(2),
        dist.PiecewiseExponential([0.2], []),
        dist.PiecewiseExponential([0.2, np.array([1, 2, 3])], [1]),
        dist.Bernoulli(logits=1),
        dist.Bernoulli(logits=np.array([1, 2])),
        dist.Categorical(logits=[0, np.array([1, 2, 3])]),
        dist.Beta(2, 3),
        dist.Binomial(np.array([0, 4]), 0.3),
        dist.NegativeBinomial(3, 0),
    ],
    ids=lambda distribution: distribution.key,
)
def test_specs_round_trip_through_json(distribution):
    spec = json.loads(json.dumps(serialization.to_spec(distribution)))
    assert serialization.from_spec(spec, sb.Distribution, "spec") == distribution
    assert type(distribution)(**distribution.get_params()) == distribution


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (dist.Bernoulli, "exactly one of p and logits, got neither"),
        (lambda: dist.Categorical([0.5, 0.5], logits=[0, 1]), "got both"),
        (lambda: dist.Categorical([0.5, np.array([0.5, 0.6])]), "sum to 1, .* in row 1"),
        (lambda: dist.Categorical(logits=[np.zeros(2), np.zeros(3)]), "one shape"),
        (lambda: dist.Categorical(logits=[0]), "2 to 1024"),
        (lambda: dist.PiecewiseExponential([1, 2], [1, 2]), "one value fewer"),
        (lambda: dist.PiecewiseExponential([1, 2, 3], [2, 2]), "increasing"),
        (lambda: dist.PiecewiseExponential([1, -2], [2]), "non-negative"),
        (lambda: dist.Exponential(0), "rate must"),
        (lambda: dist.Beta(1, 2e6), "b must"),
        (lambda: dist.Binomial(2.5, 0.5), "whole number"),
        (lambda: dist.NegativeBinomial(1, 101), "dispersion must"),
    ],
)
def test_invalid_parameters_raise(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()
