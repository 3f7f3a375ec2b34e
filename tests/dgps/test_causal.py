"""Causal data, and the published designs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_same_data, to_float64
from scipy import special

import synthbench_jax as sb
from synthbench_jax import dist, published
from synthbench_jax.cli import main

slow = pytest.mark.slow


def compute_nie_wager_terms(x, setup):
    """Return the main effect, the propensity and the treatment effect for (p, n) features."""
    u, v = np.maximum(x[0] + x[1] + x[2], 0), np.maximum(x[3] + x[4], 0)
    sine = np.sin(np.pi * x[0] * x[1])
    return {
        "A": (
            sine + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2,
            sine.clip(0.1, 0.9),
            (x[0] + x[1]) / 2,
        ),
        "B": (np.max([0 * u, x[0] + x[1], x[2]], 0) + v, 0.5, x[0] + np.log1p(np.exp(x[1]))),
        "C": (2 * np.log1p(np.exp(x[0] + x[1] + x[2])), 1 / (1 + np.exp(x[1] + x[2])), 1),
        "D": ((u + v) / 2, 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), u - v),
    }[setup]


def compute_wager_athey_terms(x, design):
    """Return the main effect, the propensity and the treatment effect for (p, n) features."""
    sigmoids = (
        1 + special.expit(20 * (x - 1 / 3)) if design == 2 else 2 * special.expit(12 * (x - 0.5))
    )
    if design == 1:
        return 2 * x[0] - 1, (1 + 20 * x[0] * (1 - x[0]) ** 3) / 4, 0
    return 0, 0.5, sigmoids[0] * sigmoids[1]


def assert_terms(data, main_effect, propensity, effect):
    """Assert that the truth, outcomes and treatments of `data` follow from these three terms."""
    expected = {"propensity": propensity, "cate": effect, "mu0": main_effect - effect / 2}
    for name, values in expected.items():
        np.testing.assert_allclose(data.truth[name], values, atol=1e-5, err_msg=name)
    np.testing.assert_array_equal(
        data.y, np.where(data.treatment, data.truth["y1"], data.truth["y0"])
    )
    np.testing.assert_allclose(data.truth["y1"] - data.truth["y0"], effect, atol=1e-5)
    assert (data.y - data.signal).std() == pytest.approx(1, abs=0.03)
    assert data.treatment.mean() == pytest.approx(np.mean(propensity), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "expected_effects"),
    [
        ("A", (0.5, 0.5978, 0.5192)),
        ("B", (0.8061, 0.8061, 0.5)),
        ("C", (1, 1, 0.5)),
        ("D", (0.1268, 0.4612, 0.3092)),
    ],
)
def test_nie_wager_matches_its_published_formulas(setup, expected_effects):
    dgp = published.nie_wager(setup)
    data = dgp.generate(8000, 6)
    assert_terms(data, *compute_nie_wager_terms(to_float64(data.X).T, setup))
    np.testing.assert_allclose(sb.treatment_effects(dgp, data.params), expected_effects, atol=6e-4)
    assert_same_data(sb.replay(data.metadata), data)
    assert [x > 0 for x in data.metadata["signal_feature_importances"].values()][4:] == [
        setup != "C",
        False,
    ]
    assert data.metadata["max_r2"] == pytest.approx(data.signal.var() / data.y.var(), abs=0.03)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("design", [1, 2, 3])
def test_wager_athey_matches_its_published_formulas(design):
    data = published.wager_athey(design).generate(8000, 2)
    assert 0 <= data.X.min() < data.X.max() <= 1
    assert_terms(data, *compute_wager_athey_terms(to_float64(data.X).T, design))


def test_doubleml_irm_matches_its_published_formulas():
    dgp = published.doubleml_irm(0.5)
    data, beta = dgp.generate(8000), 1 / np.arange(1, 21) ** 2
    q = beta @ 0.5 ** np.abs(np.subtract.outer(range(20), range(20))) @ beta
    index = to_float64(data.X) @ beta
    effect = 0.5 + index / np.sqrt(q)
    assert_terms(data, effect / 2, special.expit(np.sqrt(np.pi**2 / 3 / q) * index), effect)
    np.testing.assert_allclose(sb.treatment_effects(dgp, data.params)[:2], [0.5, 1.0813], atol=6e-4)


def test_kang_schafer_reproduces_the_published_bias_and_rmse():
    batch = published.kang_schafer().replicates(2000, 1000)
    X, y, w = (
        np.dstack([np.ones((2000, 1000)), batch.X]),
        to_float64(batch.y),
        to_float64(batch.treatment),
    )
    coef = np.linalg.solve((X * w[..., None]).mT @ X, X.mT @ (w * y)[..., None])
    errors = (X @ coef).mean(axis=(1, 2)) - 210
    # Rotnitzky et al. (2012), table 1, from 1,000 replicates.
    np.testing.assert_allclose(
        [errors.mean(), np.sqrt(np.mean(errors**2))], [-0.82, 1.7], atol=0.12
    )
    assert_same_data(sb.replay(batch.metadata), batch)


def compute_log_odds(X):
    return jnp.tanh(X[:, 0] - 1)


@pytest.mark.case_table(slow=1)
@pytest.mark.parametrize(
    "outcome",
    [
        sb.Logistic(0.2),
        sb.Counts(2, dispersion=1),
        sb.Survival(dist.Weibull(2, 1), 0.3),
        sb.Continuous(dist.Laplace(), sb.TreeDGP("low")),
    ],
    ids=lambda outcome: outcome.key,
)
def test_random_baseline_and_effect_work_with_any_outcome(outcome, tmp_path):
    features = sb.Copula({"a": dist.Gamma(2), "b": dist.Normal(50, 9), "c": dist.Bernoulli(0.4)})
    functions = sb.RandomNeuralDGP(1, 4), sb.LinearDGP(coef=[0, 0.005, 0.5])
    dgp = sb.CausalDGP(
        *functions, log_odds=compute_log_odds, treated_share=0.3, features=features, outcome=outcome
    )
    missing = sb.MissingDataCorruptor(columns=["b"], mechanism="mar", pivot_col="treatment")
    pipeline = sb.BenchPipeline(dgp, [missing])
    data = pipeline.run(300_000)
    is_treated, truth = data.treatment == 1, {name: to_float64(x) for name, x in data.truth.items()}
    assert is_treated.mean() == pytest.approx(0.3, abs=0.004)
    assert np.isnan(data.X[is_treated, 1]).mean() > 10 * np.isnan(data.X[~is_treated, 1]).mean()
    effects = sb.treatment_effects(dgp, data.params)
    np.testing.assert_allclose(
        effects[:2], [truth["cate"].mean(), truth["cate"][is_treated].mean()], rtol=0.01
    )
    conditional_mean = dgp.conditional(data.params, data.X_clean, treatment=data.treatment).mean
    np.testing.assert_allclose(
        conditional_mean, np.where(is_treated, truth["mu1"], truth["mu0"]), rtol=1e-4, atol=1e-5
    )
    y = to_float64(truth.get("event_time", data.y))
    ipw_estimate = np.mean(
        y * np.where(is_treated, 1 / truth["propensity"], -1 / (1 - truth["propensity"]))
    )
    assert ipw_estimate == pytest.approx(float(effects.ate), abs=0.03)
    actual_and_target = {
        "logistic": (data.y.mean(), 0.2),
        "counts": (data.y.mean(), 2),
        "survival": (1 - data.extras.get("event", is_treated).mean(), 0.3),
    }
    if outcome.key in actual_and_target:
        actual, target = actual_and_target[outcome.key]
        assert actual == pytest.approx(target, rel=0.025)

    batch = pipeline.replicates(2, 9, n_test=3)
    batch.to_npz(tmp_path / "x.npz")
    loaded = sb.Replicates.from_npz(tmp_path / "x.npz")
    jax.tree.map(np.testing.assert_array_equal, loaded.data, batch.data)
    assert_same_data(sb.replay(loaded.metadata)[1], pipeline(sb.replicate_key(0, 1), 9))


def test_the_cli_generates_and_replays_causal_data(tmp_path):
    settings = ["baseline=0", "effect=0.5", 'log_odds={"key": "linear"}']
    command = ["generate", "causal", *(x for setting in settings for x in ("--set", setting))]
    assert main([*command, "--samples", "9", "-o", str(tmp_path / "x.csv")]) == 0
    loaded = sb.BenchResult.from_csv(tmp_path / "x.csv")
    np.testing.assert_array_equal(loaded.treatment, sb.replay(loaded.metadata).treatment)
    assert main(["replay", str(tmp_path / "x.csv")]) == 0


def test_the_default_propensity_is_one_half_and_effect_is_differentiable():
    dgp = sb.CausalDGP(0, 0.5, noise_std=0.1)
    data = dgp(KEY, 400, 1)
    np.testing.assert_array_equal(data.truth["propensity"], 0.5)
    assert jax.grad(lambda dgp: dgp(KEY, 400, 1).y.sum())(dgp).effect == int(data.treatment.sum())
    np.testing.assert_array_equal(dgp.respond(KEY, data.params, data.X).y, data.y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: published.nie_wager("E"), "setup"),
        (lambda: published.nie_wager("B").generate(5, 4), "more than n_features=4"),
        (lambda: published.kang_schafer().run(5, 6), "4 features"),
        (lambda: sb.CausalDGP("x", 1), "baseline"),
        (lambda: sb.CausalDGP(0, sb.LinearDGP(n_classes=3)), "one score"),
        (lambda: sb.CausalDGP(0, lambda X: X).generate(5, 2), "effect must return shape"),
        (lambda: sb.CausalDGP(0, 1, outcome=sb.Counts(), noise_std=1), "does not apply"),
        (lambda: sb.CausalDGP(0, 1).conditional(None, [0.0]), "treatment="),
        (lambda: sb.treatment_effects(sb.LinearDGP(), None), "CausalDGP"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_row_with_nan_has_nan_truth_and_does_not_affect_other_rows():
    dgp = sb.CausalDGP(lambda X: jnp.log(X[:, 0]), 1, outcome=sb.Counts())
    data = dgp.respond(KEY, dgp.init(KEY, 1), np.array([[2.0], [np.nan], [3.0]]))
    np.testing.assert_allclose(data.truth["mu0"], [2, np.nan, 3], rtol=1e-5)
    assert data.params.ok and (np.asarray(data.y) < 0).tolist() == [False, True, False]


def test_an_effect_dominated_by_a_few_rows_raises():
    def make_dgp(coef):
        outcome = sb.Survival(dist.Weibull(1, 0.1))
        return sb.CausalDGP(sb.LinearDGP(coef=[coef]), -0.5, outcome=outcome)

    moderate, extreme = make_dgp(1.5), make_dgp(3.5)
    effects = sb.treatment_effects(moderate, moderate.init(jax.random.key(0)))
    assert effects.ate == pytest.approx(10 * np.expm1(0.5) * np.exp(1.5**2 / 2), rel=0.003)
    params = extreme.init(jax.random.key(0))
    with pytest.raises(ValueError, match="rests on a few rows"):
        sb.treatment_effects(extreme, params)
    traced = jax.jit(sb.treatment_effects)(extreme, params)
    assert np.isnan(traced[:2]).all() and traced.treated_share == 0.5
