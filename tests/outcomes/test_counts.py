"""The `Counts` outcome."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import to_float64

import synthbench_jax as sb


def test_poisson_regression_recovers_the_coefficients():
    coef = np.array([0.5, -0.4, 0])
    data = sb.LinearDGP(coef=coef, features=sb.AR1(0.5), outcome=sb.Counts(2)).generate(20_000)
    signal_variance = 0.25 + 0.16 - 0.2
    intercept = np.log(2) - signal_variance / 2
    assert data.params.intercept == pytest.approx(intercept, abs=1e-6)
    fit = sm.Poisson(data.y, sm.add_constant(to_float64(data.X))).fit(disp=0)
    assert (np.abs(fit.params - [intercept, *coef]) < 3.5 * fit.bse).all()
