"""The moments and the quadrature rule of a `Copula`'s marginals."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.features import marginals

LOGITS = [0.0, 1.0, -1.0]
PROBABILITIES = special.softmax(LOGITS)
CASES = {
    "bernoulli": (dist.Bernoulli(logits=-2), [stats.bernoulli(special.expit(-2))]),
    "dummies": (
        dist.Categorical(logits=LOGITS, dummies=True),
        [stats.bernoulli(p) for p in PROBABILITIES[1:]],
    ),
    "codes": (
        dist.Categorical(logits=LOGITS),
        [stats.rv_discrete(values=(range(3), PROBABILITIES))],
    ),
    "exponential": (dist.Exponential(2), [stats.expon(scale=0.5)]),
    "piecewise": (dist.PiecewiseExponential([2, 2], [1]), [stats.expon(scale=0.5)]),
    "beta": (dist.Beta(2, 5), [stats.beta(2, 5)]),
    "poisson": (dist.Poisson(0.5), [stats.poisson(0.5)]),
    "binomial": (dist.Binomial(8, 0.999), [stats.binom(8, 0.999)]),
    "negative_binomial": (dist.NegativeBinomial(40, 2), [stats.nbinom(0.5, 1 / 81)]),
}


@pytest.mark.case_table(quick=2)
@pytest.mark.parametrize("name", CASES)
def test_moments_and_quadrature_agree_with_scipy(name):
    marginal, references = CASES[name]
    features, column_count = sb.Copula([marginal]), len(references)

    def compute_moments():
        mean, std = features.moments(column_count, "float32")
        rule = marginals.build_quadrature(features, column_count, "float32")
        return (mean, std**2), (rule.compute_mean(rule.values), rule.compute_variance(rule.values))

    expected = np.transpose([(x.mean(), x.var()) for x in references])
    np.testing.assert_allclose(jax.jit(compute_moments)(), [expected] * 2, rtol=1e-3)
    assert len(features.find_discrete_columns(column_count)) == marginal.discrete * column_count


@pytest.mark.parametrize(
    "marginal", [dist.Bernoulli(logits=np.zeros(4)), dist.Categorical(logits=np.zeros((4, 3)))]
)
def test_a_marginal_with_row_parameters_raises(marginal):
    with pytest.raises(ValueError, match=r"same for every row, .* logits of shape \(4,"):
        sb.LinearDGP(features=sb.Copula([marginal])).generate(4, 1)


def test_a_marginal_with_infinite_values_raises():
    with pytest.raises(ValueError, match="last of its rates must be above 0"):
        sb.Copula([dist.PiecewiseExponential([1, 0], [1])])
