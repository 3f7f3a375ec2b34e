"""The `Logistic` outcome."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import to_float64
from scipy import special

import synthbench_jax as sb
from synthbench_jax import dist


@pytest.mark.parametrize(
    ("prevalence", "auc", "intercept", "logit_std"),
    [(0.5, 0.8, 0, 1.399), (0.1, 0.7, -2.4181, 0.7625), (0.01, 0.9, -6.245, 1.9009)],
)
def test_intercept_and_slope_match_known_values(prevalence, auc, intercept, logit_std):
    dgp = sb.LinearDGP(coef=[3.0, 4.0], outcome=sb.Logistic(prevalence, auc=auc))
    params = dgp.generate(5).params
    np.testing.assert_allclose(
        [params.intercept, *params.coef], [intercept, 0.6 * logit_std, 0.8 * logit_std], atol=3e-4
    )
    assert params.slope == 1


def test_logistic_regression_recovers_mixed_coefficients():
    marginals = {
        "a": dist.Normal(),
        "b": dist.Normal(),
        "c": dist.Bernoulli(0.3),
        "d": dist.Bernoulli(0.7),
    }
    coef = [0.15, 0.25, 0.1, 0.3]
    data = sb.LinearDGP(
        coef=coef, features=sb.Copula(marginals), outcome=sb.Logistic(0.4)
    ).generate(50_000)
    z, weights = np.polynomial.hermite_e.hermegauss(40)
    offset_probabilities = {0: 0.21, 0.1: 0.09, 0.3: 0.49, 0.4: 0.21}

    def compute_prevalence(intercept):
        terms = (
            probability * special.expit(intercept + offset + np.hypot(0.15, 0.25) * z)
            for offset, probability in offset_probabilities.items()
        )
        return sum(terms) @ weights / weights.sum()

    assert (
        compute_prevalence(-0.665) < 0.4 < compute_prevalence(-0.655)
    )  # -0.66, as in simstudy's vignette.
    assert compute_prevalence(float(data.params.intercept)) == pytest.approx(0.4, abs=0.001)
    fit = sm.Logit(data.y, sm.add_constant(to_float64(data.X))).fit(disp=0)
    assert (np.abs(fit.params - [-0.66, *coef]) < 3.5 * fit.bse).all()
