"""Outcomes for a baseline at the limit of float32, and for rows with missing values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, ONE_OF_EACH, make_dgp, to_float64

import synthbench_jax as sb
from synthbench_jax import dist


def test_a_small_effect_is_accurate_with_a_large_baseline():
    dgp = sb.CausalDGP(lambda X: 50_000 + 10 * X[:, 0], 0.01)
    result = dgp.generate(20_000, 2)
    effects = sb.treatment_effects(dgp, result.params)
    np.testing.assert_allclose([effects.ate, effects.att], 0.01, rtol=1e-5)
    np.testing.assert_allclose(result.truth["cate"], 0.01, rtol=1e-6)
    # Each difference is a multiple of 2**-8, so the standard error of their mean is 1.4e-5.
    differences = to_float64(result.truth["y1"]) - to_float64(result.truth["y0"])
    assert differences.mean() == pytest.approx(0.01, abs=6e-5)


MISSING_VALUE_DGPS = [
    sb.TreeDGP("low"),
    *(
        sb.TreeDGP("low", outcome=outcome)
        for outcome in (
            sb.Continuous(dist.Poisson(2)),
            sb.Logistic(intercept=0),
            sb.Counts(),
            sb.Counts(dispersion=0.5),
            sb.Survival(dist.Weibull(1.5, 0.1)),
            sb.Survival(dist.Gamma(2)),
        )
    ),
    sb.CausalDGP(sb.TreeDGP("low"), 1),
    *(make_dgp(key, task) for key, task in ONE_OF_EACH),
]


@pytest.mark.case_table(quick=1, slow=9)
@pytest.mark.parametrize("dgp", MISSING_VALUE_DGPS, ids=repr)
def test_a_row_with_a_missing_value_gives_nan(dgp):
    X = np.full((3, 12), 0.5, np.float32)
    X[1], X[2, -1] = np.nan, np.nan
    is_causal = isinstance(dgp, sb.CausalDGP)

    @jax.jit
    def evaluate_dgp(dgp, X):
        params = dgp.init(KEY, 12) if is_causal else dgp.init(KEY, 12, 500)
        distribution = dgp.conditional(params, X, *([1] if is_causal else []))
        median = distribution.quantile(0.5)
        if dgp.label_mechanism:
            median = jnp.where(median == -1, jnp.nan, median.astype(X.dtype))
        return {
            "signal": None if is_causal else dgp.signal(params, X),
            "proba": dgp.proba(params, X) if dgp.label_mechanism else None,
            "moments": (distribution.mean, distribution.variance),
            "cdf": distribution.cdf(1.0),
            "log_prob": distribution.log_prob(1.0),
            "median": median,
        }

    for path, values in jax.tree.leaves_with_path(evaluate_dgp(dgp, X)):
        assert not np.isnan(values[0]).any(), path
        assert np.isnan(values[1:]).all(), path
