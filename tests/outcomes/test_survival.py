"""The `Survival` outcome."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import to_float64
from scipy import integrate, stats

import synthbench_jax as sb
from synthbench_jax import dist

ROW_COUNT = 200_000
WEIBULL = dist.Weibull(1.5, 0.1)
YEAR_FEATURES = sb.Copula({"year": dist.Uniform(2000, 2020)})


def test_cox_regression_recovers_the_coefficients():
    coef = np.array([0.5, -0.4, 0])
    outcome = sb.Survival(dist.Gompertz(0.1, 0.02), censoring=0.4)
    data = sb.LinearDGP(coef=coef, features=sb.AR1(0.5), outcome=outcome).generate(3000)
    fit = sm.PHReg(to_float64(data.y), to_float64(data.X), data.event).fit()
    assert (np.abs(fit.params - coef) < 3.5 * fit.bse).all()


@pytest.mark.slow
def test_censoring_is_independent_and_ends_at_max_time():
    arms = sb.Copula(dist.Bernoulli(0.5))
    trial = sb.LinearDGP(coef=[-0.5], features=arms, outcome=sb.Survival(WEIBULL, max_time=5))
    assert trial.generate(ROW_COUNT).event.mean() == pytest.approx(
        0.5828, abs=0.003
    )  # Morris et al.
    data = trial.replace(outcome=sb.Survival(WEIBULL, 0.6, 5)).generate(ROW_COUNT)
    assert (data.y.max(), data.event.mean()) == (5, pytest.approx(0.4, abs=0.004))
    y, event = (values[data.X[:, 0] == 1] for values in (data.y, data.event))
    kaplan_meier = np.cumprod(1 - event[y.argsort()] / np.arange(len(y), 0, -1))
    true_survival = np.exp(-0.1 * np.exp(-0.5) * np.sort(to_float64(y)) ** 1.5)
    np.testing.assert_allclose(kaplan_meier, true_survival, atol=0.007)


def test_missingness_can_depend_on_the_event():
    corruptor = sb.MissingDataCorruptor(proportion=0.3, mechanism="mar", pivot_col="event")
    data = sb.BenchPipeline(
        sb.LinearDGP(outcome=sb.Survival(WEIBULL, max_time=5)), [corruptor]
    ).run(4000, 2)
    missing_rates = [np.isnan(data.X[data.event == event]).mean() for event in (0, 1)]
    assert missing_rates[0] < 0.05 < 0.4 < missing_rates[1]
    assert np.isnan(data.X).mean() == pytest.approx(0.3, abs=0.015)


@pytest.mark.parametrize(
    ("coef", "family", "max_time"),
    [
        (-0.035, dist.Weibull, None),
        pytest.param(0.06, dist.Weibull, 12.0, marks=pytest.mark.slow),
        pytest.param(-0.06, dist.Gompertz, 12.0, marks=pytest.mark.slow),
    ],
)
def test_censoring_is_met_when_f_has_a_large_mean(coef, family, max_time):
    baseline = family(1.5, 0.1 * np.exp(-coef * 2010))
    outcome = sb.Survival(baseline, censoring=0.3, max_time=max_time)
    result = sb.LinearDGP(coef=[coef], features=YEAR_FEATURES, outcome=outcome).generate(8000)

    def compute_hazard(t, year):
        growth = t**1.5 if family is dist.Weibull else np.expm1(1.5 * t) / 1.5
        return 0.1 * growth * np.exp(coef * (year - 2010))

    # A row is censored at time t with this density, or else at max_time.
    rate, years = float(result.params.censoring_rate), np.linspace(2000, 2020, 401)
    end = max_time or 100

    def compute_survival(t):
        return np.exp(-rate * t - compute_hazard(t, years)).mean()

    censored = rate * integrate.quad(compute_survival, 0, end)[0] + compute_survival(end)
    assert censored == pytest.approx(0.3, abs=0.003)
    assert 1 - result.event.mean() == pytest.approx(0.3, abs=0.02)
    hazards = compute_hazard(to_float64(result.truth["event_time"]), to_float64(result.X[:, 0]))
    assert stats.kstest(hazards, "expon").pvalue > 1e-3
