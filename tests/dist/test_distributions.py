"""Compare `sb.dist` with SciPy, out to tail probabilities of 1e-6."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import to_float64
from scipy import stats

from synthbench_jax import dist
from synthbench_jax.dist.survival import Proportional

LEVEL_PROBABILITIES = [0.2, 0.5, 0.29999, 0.00001]
DISTRIBUTION_PAIRS = [
    (dist.Normal(2, 3), stats.norm(2, 3)),
    (dist.Uniform(-1, 4), stats.uniform(-1, 5)),
    (dist.Laplace(1, 2), stats.laplace(1, 2)),
    (dist.LogNormal(1, 0.7), stats.lognorm(0.7, scale=np.e)),
    *((dist.StudentT(df), stats.t(df)) for df in (1, 2.5, 7, 39, 41, 5000)),
    *((dist.Gamma(k, 2), stats.gamma(k, scale=0.5)) for k in (0.2, 1, 3.5, 99, 101, 1e5)),
    *((dist.Weibull(k, 0.1), stats.weibull_min(k, scale=10 ** (1 / k))) for k in (0.5, 1.5, 9)),
    (dist.Gompertz(0.2, 0.01), stats.gompertz(0.05, scale=5)),
    (Proportional(dist.Gamma(1.0, 2), 1.0), stats.expon(scale=0.5 / np.e)),
    (dist.Exponential(0.3), stats.expon(scale=1 / 0.3)),
    (dist.PiecewiseExponential([0.3] * 3, [0.1, 9]), stats.expon(scale=1 / 0.3)),
    (dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    (dist.Bernoulli(logits=np.log(3)), stats.bernoulli(0.75)),
    (
        dist.Categorical(logits=np.log(LEVEL_PROBABILITIES) + 2),
        stats.rv_discrete(values=(range(4), LEVEL_PROBABILITIES)),
    ),
    (
        dist.Categorical(LEVEL_PROBABILITIES),
        stats.rv_discrete(values=(range(4), LEVEL_PROBABILITIES)),
    ),
    *((dist.Poisson(rate), stats.poisson(rate)) for rate in (0.01, 3, 9.5, 30, 200, 1e5)),
    *(
        (
            dist.NegativeBinomial(mean, d),
            stats.nbinom(1 / d, 1 / (1 + d * mean)),
        )
        for mean, d in [(3.0, 0.5), (40.0, 3.0), (20.0, 0.02), (3e3, 0.01), (3e3, 2.0)]
    ),
    (dist.NegativeBinomial(30, 0), stats.poisson(30)),
    *((dist.Binomial(n, p), stats.binom(n, p)) for n, p in [(12, 0.3), (900, 0.97), (1e6, 0.25)]),
    *((dist.Beta(a, b), stats.beta(a, b)) for a, b in [(2, 5), (0.25, 40), (3e3, 1e5)]),
]
SLOW_TYPES = dist.Beta, dist.Binomial, dist.NegativeBinomial
TAIL_PROBABILITIES = np.array([1e-6, 1e-4, 0.013, 0.21])
PROBABILITIES = np.r_[TAIL_PROBABILITIES, 0.47, 1 - TAIL_PROBABILITIES[::-1]]


def format_test_id(distribution):
    return repr(distribution) if hasattr(distribution, "cdf_and_sf") else "scipy"


@jax.jit
def evaluate_distribution(distribution, q, y):
    return (
        distribution.mean,
        distribution.variance,
        distribution.quantile(q),
        *distribution.cdf_and_sf(y),
        distribution.log_prob(y),
    )


@pytest.mark.case_table(quick=4, slow=2 * len(DISTRIBUTION_PAIRS))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("distribution", "reference"), DISTRIBUTION_PAIRS, ids=format_test_id)
def test_agrees_with_scipy(distribution, reference, dtype):
    q = PROBABILITIES.astype(dtype)
    y = reference.ppf(to_float64(q)).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        results = evaluate_distribution(distribution, q, y)
    assert {x.dtype.name for x in results[2:]} == {dtype}
    mean, variance, quantile, cdf, sf, log_prob = map(to_float64, results)
    tolerance, y = 2e-4 if dtype == "float32" else 1e-7, to_float64(y)
    if np.isfinite(reference.var()):
        np.testing.assert_allclose(
            [mean, variance], [reference.mean(), reference.var()], rtol=tolerance
        )
    np.testing.assert_allclose(quantile, y, rtol=0 if distribution.discrete else tolerance)
    np.testing.assert_allclose(cdf, reference.cdf(y), rtol=tolerance)
    np.testing.assert_allclose(sf, reference.sf(y), rtol=tolerance, atol=1e-15)
    expected = reference.logpmf(y) if distribution.discrete else reference.logpdf(y)
    np.testing.assert_allclose(log_prob, expected, atol=tolerance)


@jax.jit
def transform_normals(distribution, z):
    return distribution.from_normal(z)


@pytest.mark.parametrize(("distribution", "reference"), DISTRIBUTION_PAIRS, ids=format_test_id)
def test_from_normal_gives_the_quantile_of_the_normal_score(distribution, reference):
    z = np.linspace(
        -5.5, 5.5, 4000 if isinstance(distribution, SLOW_TYPES) else 20_000, dtype=np.float32
    )
    values, tail = (
        to_float64(transform_normals(distribution, z)),
        stats.norm.sf(np.abs(to_float64(z))),
    )
    if not distribution.discrete:
        expected = np.where(z < 0, reference.ppf(tail), reference.isf(tail))
        np.testing.assert_allclose(
            values, expected, rtol=1e-4, atol=1e-5 if reference.ppf(0) < 0 else 1e-37
        )
        return
    # Each count's tail probabilities enclose that of its score, within a relative error of 5e-4.
    inclusive_tail = np.where(z < 0, reference.cdf(values), reference.sf(values - 1))
    exclusive_tail = np.where(z < 0, reference.cdf(values - 1), reference.sf(values))
    assert (exclusive_tail <= tail * 1.0005).all()
    assert (inclusive_tail >= tail * 0.9995).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (dist.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        *((dist.Gamma(k, 2), stats.gamma(k, scale=0.5)) for k in (0.5, 300)),
    ],
    ids=format_test_id,
)
def test_hazards_are_accurate_where_the_survival_function_underflows(distribution, reference):
    @jax.jit
    def compute_round_trip(distribution, hazards):
        times = distribution.precompute_table().invert_cumulative_hazard(hazards)
        return times, distribution.cumulative_hazard(times)

    hazards = np.float32([1e-6, 0.5, 19, 21, 59, 61, 100, 600])
    times, recovered_hazards = compute_round_trip(distribution, hazards)
    np.testing.assert_allclose(
        [-reference.logsf(to_float64(times)), recovered_hazards], [hazards] * 2, rtol=2e-4
    )


@pytest.mark.slow
def test_values_at_and_outside_the_support():
    for distribution, _ in DISTRIBUTION_PAIRS[:19:3]:
        minimum = distribution.quantile(0.0)
        cdf_values = distribution.cdf(np.float32([-np.inf, minimum, np.inf]))
        np.testing.assert_array_equal(cdf_values, [0, 0, 1], err_msg=repr(distribution))
    assert np.isnan(dist.Gamma(2).quantile(np.float32([-0.1, 1.1, np.nan]))).all()
    assert dist.Weibull(1, 2).log_prob(np.float32([-1, 0])).tolist() == [
        -np.inf,
        np.log(np.float32(2)),
    ]
    assert dist.Poisson(2).log_prob(np.float32([-1, 0.5])).tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    ("construct", "reference"),
    [
        (dist.Gamma, stats.gamma),
        (dist.StudentT, stats.t),
        (lambda k: dist.Weibull(k, 1), stats.weibull_min),
    ],
)
@pytest.mark.slow
def test_shape_parameters_support_vmap_and_grad(construct, reference):
    shapes = np.float32([1.5, 6])
    gradients = jax.jit(jax.vmap(jax.grad(lambda k: construct(k).from_normal(jnp.float32(1)))))(
        shapes
    )
    shifted_quantiles = [
        reference(to_float64(shapes) + step).ppf(stats.norm.cdf(1)) for step in (-1e-4, 1e-4)
    ]
    np.testing.assert_allclose(
        gradients, (shifted_quantiles[1] - shifted_quantiles[0]) / 2e-4, rtol=5e-3
    )


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: dist.Gamma(0), "shape"),
        (lambda: dist.Normal(0, -1), "scale"),
        (lambda: dist.Uniform(1, 1), "below"),
        (lambda: dist.Bernoulli(1.2), "p must"),
        (lambda: dist.Poisson(np.nan), "rate"),
        (lambda: dist.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: dist.Categorical({"a": 0.5, "b": 0.5}), "order of the codes"),
    ],
)
def test_invalid_parameters_raise(construct, message):
    with pytest.raises((ValueError, TypeError), match=message):
        construct()
