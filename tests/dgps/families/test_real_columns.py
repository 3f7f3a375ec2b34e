"""Functions and their truth on binary, skewed, constant and far-from-zero columns."""

import functools
import itertools
import json

import brute_force
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, assert_same_data, to_float64
from scipy import special, stats
from user_components import Exponential

import synthbench_jax as sb
from synthbench_jax import dist

SHIFTS = np.array([3, -40, 0, -2000, 100, 7, 0, 0])
SCALES = np.array([2, 0.1, 1000, 0.25, 0.5, 12, 3, 1])


def make_copula(shifts, scales):
    """Return independent columns. A Bernoulli and a Poisson have no location or scale to change."""
    year_range = scales[3] * (np.array([2009.5, 2010.5]) + shifts[3])
    return sb.Copula(
        [
            dist.Bernoulli(0.5),
            dist.Normal(float(scales[1] * (2020 + shifts[1])), 0),
            dist.LogNormal(float(np.log(scales[2])), 0.3),
            dist.Uniform(*year_range.tolist()),
            dist.Bernoulli(0.02),
            dist.Normal(float(scales[5] * (60 + shifts[5])), float(scales[5] * 10)),
            dist.Laplace(0, float(scales[6])),
            dist.Poisson(1),
        ]
    )


@functools.cache
def draw_population():
    """Return 2¹⁸ quasi-random rows of the copula, by SciPy's quantile functions."""
    u = (np.floor(2**18 * stats.qmc.Sobol(8, rng=0).random(2**18).T) + 0.5) / 2**18
    columns = [
        u[0] > 0.5,
        np.full_like(u[1], 2020),
        stats.lognorm(0.3).ppf(u[2]),
        2009.5 + u[3],
        u[4] > 0.98,
        stats.norm(60, 10).ppf(u[5]),
        stats.laplace.ppf(u[6]),
        np.searchsorted(stats.poisson(1).cdf(np.arange(20)), u[7]),
    ]
    return np.column_stack(columns)


def make_distributions(name):
    """Return a feature distribution, the same in other units, and float64 rows of the first."""
    if name == "copula":
        return make_copula(0 * SHIFTS, SCALES**0), make_copula(SHIFTS, SCALES), draw_population()
    table = to_float64(draw_population()[:512].astype(np.float32))
    return sb.Resampled(table), sb.Resampled(SCALES * (table + SHIFTS)), table


def compute_risk(X):
    """Read columns 0, 2, 3 and 4. Column 1 is constant, and the last term is 0 on counts."""
    is_negative = (X[:, 7] < 0).astype(X.dtype)
    return X[:, 0] * X[:, 2] + X[:, 1] / 1000 + (X[:, 3] - 2010) + 2 * X[:, 4] + is_negative


FAMILIES = {
    "linear": functools.partial(sb.LinearDGP, "medium"),
    "sparse": functools.partial(sb.SparseDGP, 3),
    "tree": functools.partial(sb.TreeDGP, "medium"),
    "additive": functools.partial(sb.AdditiveDGP, "medium"),
    "oscillating": functools.partial(sb.AdditiveDGP, "high"),
    "quadratic": functools.partial(sb.PolynomialDGP, "low"),
    "cubic": functools.partial(sb.PolynomialDGP, "medium"),
    "neural": functools.partial(sb.RandomNeuralDGP, 1, 8),
    "coef": functools.partial(sb.LinearDGP, coef=[0.5, 0.01, 0.7, 0.9, 1, 0, 0, 0]),
    "terms": functools.partial(
        sb.PolynomialDGP, coef={(0, 0): 1, (0,): -1, (1, 2): 5e-4, (3,): 2, (4, 7): 0.5}
    ),
    "friedman": sb.FriedmanDGP,
    "function": functools.partial(sb.FunctionDGP, compute_risk),
}
OUTCOMES = {
    "snr": {"snr": 2.0},
    "logistic": {"outcome": sb.Logistic(0.2, auc=0.62)},
    "counts": {"outcome": sb.Counts(3)},
    "survival": {"outcome": sb.Survival(dist.Weibull(1, 0.1), 0.3)},
    "binary": {"class_weight": 0.4, "target_bayes_error": 0.34},
    "multiclass": {"n_classes": 3, "class_weight": (0.2, 0.5, 0.3), "snr": 1.0},
}
CASES = [
    case
    for case in itertools.product(FAMILIES, ["copula", "table"], OUTCOMES)
    if case[::2] not in [("friedman", "multiclass"), ("coef", "multiclass")]  # They have one score.
]


@jax.jit
def sample_with_truth(dgp):
    params = dgp.init(KEY)
    truth = dgp.floors(params)
    if dgp.snr is not None:
        truth["signal_variance"] = sb.signal_variance(dgp, params)
    return dgp.sample(KEY, params, 256), dgp.importances(params), truth


def compute_class_probabilities(params, f):
    """Return P(y | x), (n, K), for labels that come from the DGP's task options."""
    noise_std = float(params.noise_std)
    if params.offsets is not None:
        return special.softmax(
            (f + to_float64(params.offsets)) / (noise_std * 6**0.5 / np.pi), axis=1
        )
    cumulative = special.ndtr((to_float64(params.cuts) - f[:, None]) / noise_std)
    return np.diff(cumulative, prepend=0, append=1)


def compute_auc(f, probabilities):
    ranks = np.unique(f, return_inverse=True)[1]
    cases, controls = np.bincount(ranks, probabilities), np.bincount(ranks, 1 - probabilities)
    return cases @ (np.cumsum(controls) - controls / 2) / cases.sum() / controls.sum()


def assert_calibrated(dgp, outcome, params, f, truth):
    if dgp.snr is not None:
        variance = f.var(axis=0).mean()
        assert variance / float(params.noise_std) ** 2 == pytest.approx(dgp.snr, rel=0.02)
        assert float(truth["signal_variance"]) == pytest.approx(variance, rel=0.02)
    if outcome == "logistic":
        probabilities = special.expit(float(params.intercept) + float(params.slope) * f)
        auc = compute_auc(f, probabilities)
        assert probabilities.mean() == pytest.approx(0.2, abs=0.004)
        assert [auc, float(truth["max_auc"])] == pytest.approx([0.62] * 2, abs=0.005)
    elif outcome == "counts":
        assert np.exp(float(params.intercept) + f).mean() == pytest.approx(3, rel=0.05)
    elif outcome == "survival":
        censored = special.expit(np.log(float(params.censoring_rate) / 0.1) - f)
        assert censored.mean() == pytest.approx(0.3, abs=0.005)
    elif outcome in ("binary", "multiclass"):
        probabilities = compute_class_probabilities(params, f)
        np.testing.assert_allclose(probabilities.mean(axis=0), dgp.class_proportions, atol=0.005)
        bayes_error = 1 - probabilities.max(axis=1).mean()
        assert float(truth["bayes_error_analytic"]) == pytest.approx(bayes_error, abs=0.005)
        assert outcome == "multiclass" or bayes_error == pytest.approx(0.34, abs=0.005)


def is_calibration_failure_expected(outcome, distribution, f):
    """Return whether exp f, which counts and survival times need, is too extreme."""
    if outcome == "survival":
        return np.abs(f).max() > 60
    weights = special.softmax(f)
    return outcome == "counts" and distribution == "copula" and (weights**2).sum() ** 0.5 > 0.02


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("family", "distribution", "outcome"), CASES)
def test_truth_matches_brute_force_in_any_units(family, distribution, outcome):
    features, converted_features, X = make_distributions(distribution)
    dgp = FAMILIES[family](features=features, **OUTCOMES[outcome])
    data, importances, truth = sample_with_truth(dgp)
    params = data.params
    f = brute_force.compute_signal(dgp, params, X)
    expected_signal = brute_force.compute_signal(dgp, params, to_float64(data.X))
    np.testing.assert_allclose(data.signal, expected_signal, rtol=1e-5, atol=1e-4)

    support = brute_force.compute_support(dgp, params, X[: 2**13])
    assert support.any() and not support[1]
    np.testing.assert_array_equal(importances > 0, support)
    expected_importances = brute_force.compute_importances(dgp, params, X, support)
    tolerance = 0.03 if family == "function" else 0.003  # These importances are sampled.
    np.testing.assert_allclose(importances, expected_importances, atol=tolerance)

    if not params.ok:
        assert is_calibration_failure_expected(outcome, distribution, f)
        return
    assert_calibrated(dgp, outcome, params, f, truth)

    if dgp.is_drawn:
        converted = sample_with_truth(dgp.replace(features=converted_features))
        # Float32 rounds the year by 2e-4 standard deviations, and sin 4πx multiplies that by 13.
        np.testing.assert_allclose(converted[0].signal, data.signal, rtol=0.005, atol=0.02)
        assert np.isclose(converted[0].y, data.y, rtol=0.02, atol=0.02).mean() > 0.97
        np.testing.assert_allclose(converted[1], importances, atol=0.002)
        for name, value in truth.items():
            np.testing.assert_allclose(converted[2][name], value, rtol=0.005)


class Questionnaire(sb.FeatureLaw):
    """A balanced flag, a constant, a flag with probability 1e-4, and three levels."""

    independent = True
    names = ("male", "wave", "rare", "grade")

    def from_normals(self, Z):
        flags = (jnp.array([[0, -jnp.inf, 3.719016, 0.7]], Z.dtype) < Z).astype(Z.dtype)
        return flags.at[:, 3].add((Z[:, 3] > -0.7).astype(Z.dtype))


DISCRETE_DISTRIBUTIONS = {
    "binary": (sb.Copula([dist.Bernoulli(0.5)] * 4), itertools.product([0, 1], repeat=4)),
    "dummies": (
        sb.Copula([dist.Categorical([0.4, 0.3, 0.299, 0.001], True), dist.Bernoulli(0.99)]),
        [(*dummies, flag) for dummies in np.eye(4)[:, 1:] for flag in (0, 1)],
    ),
    "table": (sb.Resampled(np.tri(5, 4) * [1, 2, 3, 4]), np.tri(5, 4) * [1, 2, 3, 4]),
    "custom": (Questionnaire(), itertools.product([0, 1], [1], [0, 1], [0, 1, 2])),
}
DISCRETE_DISTRIBUTIONS = {
    name: (distribution, np.array(list(rows), float))
    for name, (distribution, rows) in DISCRETE_DISTRIBUTIONS.items()
}


@pytest.mark.parametrize(
    ("family", "distribution"),
    [
        ("additive", "binary"),
        ("tree", "dummies"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("tree", "table"),
                ("tree", "custom"),
                ("oscillating", "custom"),
                ("quadratic", "binary"),
                ("sparse", "custom"),
            ]
        ),
    ],
)
def test_every_drawn_function_varies_and_has_an_exact_support(family, distribution):
    features, rows = DISCRETE_DISTRIBUTIONS[distribution]
    dgp = FAMILIES[family](features=features)
    batch = jax.vmap(dgp.init)(jax.random.split(KEY, 60))
    supports, batch = np.asarray(jax.vmap(dgp.support)(batch)), jax.tree.map(np.asarray, batch)
    for index, support in enumerate(supports):
        params = jax.tree.map(lambda array, index=index: array[index], batch)
        np.testing.assert_array_equal(support, brute_force.compute_support(dgp, params, rows))
    assert supports.any(axis=1).all()
    if family == "sparse":
        assert (supports.sum(axis=1) == 3).all()
    elif family != "tree":  # Every term of a varying column has an effect.
        assert (supports[:, :2] == (np.ptp(rows, axis=0) > 0)[:2]).all()


def select_first_column(X):
    return X[:, 0]


LOG_NORMAL_VARIANCE = np.expm1(1.5**2) * np.exp(1.5**2)


def test_snr_is_exact_for_a_linear_function_of_independent_variables():
    stage = dist.Categorical([0.5, 0.3, 0.2], dummies=True)
    marginals = [dist.LogNormal(0, 1.5), dist.Bernoulli(0.001), stage]
    dgp = sb.LinearDGP(coef=[1, 300, 10, -20], features=sb.Copula(marginals), snr=2)
    result = dgp.generate(100)
    variance = LOG_NORMAL_VARIANCE + 300**2 * 0.001 * 0.999 + 0.3 * 100 + 0.2 * 400 - (3 - 4) ** 2
    assert result.metadata["noise_variance"] == pytest.approx(variance / 2, rel=1e-5)
    assert result.metadata["snr"] == pytest.approx(2, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "index", "variance"),
    [
        (sb.Copula(dist.LogNormal(0, 1.5), sb.AR1(0.9)), 3, LOG_NORMAL_VARIANCE),
        (sb.Copula(dist.Bernoulli(0.001)), 0, 0.001 * 0.999),
        (Questionnaire(), 2, 1e-4),
    ],
)
def test_snr_is_calibrated_without_a_closed_form(features, index, variance):
    result = sb.FunctionDGP(lambda X: X[:, index], features=features, snr=2).generate(100, 4)
    assert result.metadata["noise_variance"] == pytest.approx(variance / 2, rel=0.02)
    assert result.metadata["snr"] == pytest.approx(2, rel=0.02)
    assert list(result.metadata["signal_feature_importances"].values()) == list(np.eye(4)[index])


@pytest.mark.slow
def test_a_variance_that_cannot_be_estimated_is_not_reported():
    infinite = sb.FunctionDGP(select_first_column, features=sb.Copula([dist.StudentT(2)]))
    with pytest.raises(ValueError, match="variance is infinite"):
        infinite.replace(snr=2).generate(10)
    for dgp in (infinite, sb.FunctionDGP(lambda X: jnp.exp(2 * X[:, 0]))):
        result = dgp.generate(10, 1)
        assert (result.metadata["snr"], result.metadata["max_r2"]) == (None, None)
        with pytest.raises(ValueError, match="cannot estimate var f"):
            sb.signal_variance(dgp, result.params)


@pytest.mark.slow
def test_a_marginal_needs_only_a_quantile_function():
    class Quantiles(sb.Distribution):
        def quantile(self, q):
            return Exponential(0.5).quantile(q)

    dgp = sb.LinearDGP(coef=[3.0], features=sb.Copula([Quantiles()]), snr=1)
    params = dgp.init(KEY)
    assert float(params.noise_std) == pytest.approx(6, rel=0.01)
    assert dgp.support(params).all()


@pytest.mark.slow
def test_a_drawn_polynomial_has_the_exact_variance_on_skewed_columns():
    dgp = sb.PolynomialDGP("high", features=sb.Copula(dist.LogNormal(0, 0.6)))
    params = dgp.init(KEY, 2)
    scores, weights = special.roots_hermitenorm(60)
    X = np.exp(0.6 * np.array(list(itertools.product(scores, repeat=2))))
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    f = brute_force.compute_signal(dgp, params, X)
    expected = weights @ (f - weights @ f) ** 2
    assert float(sb.signal_variance(dgp, params)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "probability",
    [pytest.param(5e-4, marks=pytest.mark.slow), pytest.param(1e-6, marks=pytest.mark.exhaustive)],
)
def test_a_rare_flag_has_its_importance_and_its_sobol_index(probability):
    effect = 45 * (5e-4 / probability) ** 0.5
    features = sb.Copula([dist.Bernoulli(probability), dist.Normal(), dist.Uniform()])
    dgp = sb.FunctionDGP(
        lambda X: effect * X[:, 0] + X[:, 1] + jax.nn.relu(X[:, 2] - 1), features=features
    )
    params, variance = dgp.init(KEY), effect**2 * probability * (1 - probability)
    expected = np.array([variance, 1, 0]) / (variance + 1)
    importances, indices = dgp.importances(params), sb.sobol_indices(dgp, params, KEY)
    assert (importances > 0).tolist() == [True, True, False]
    np.testing.assert_allclose(importances, expected, atol=0.03)
    assert indices.total_se.max() < 0.005
    assert (np.abs(to_float64(indices.total) - expected) <= 4 * to_float64(indices.total_se)).all()


def test_rounding_error_is_not_a_dependence():
    def compute_signal(X):
        a, b, c, d = X.T
        return (jnp.sin(a) ** 2 + jnp.cos(a) ** 2 - 1) + ((b + c) - c) + 1e-5 * d

    dgp = sb.FunctionDGP(compute_signal)
    assert dgp.support(dgp.init(KEY, 4)).tolist() == [False, True, False, True]
    dgp = sb.FunctionDGP(lambda X: 50_000 + 0.01 * X[:, 0])
    assert dgp.support(dgp.init(KEY, 2)).tolist() == [True, False]


@pytest.mark.slow
def test_a_function_that_is_constant_up_to_rounding_has_sobol_indices_of_zero():
    dgp = sb.FunctionDGP(
        lambda X: jnp.sin(X[:, 0]) ** 2 + jnp.cos(X[:, 0]) ** 2, features=sb.AR1(0.5)
    )
    indices = sb.sobol_indices(dgp, dgp.init(KEY, 2), KEY, n_samples=8192)
    assert not np.any([indices.total, indices.first_order])


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (sb.Resampled(pd.DataFrame({"date": 20240301 + np.arange(30)})), "'date'.*20240301.*64"),
        (sb.Resampled(1.7e9 + np.arange(100)[:, None]), "column 0: it rounds the integer"),
        (sb.Resampled(pd.DataFrame({"x": [0, 1], "lat": [40.71001, 40.71002]})), "'lat'"),
        (sb.Resampled(np.array([[1e-30], [2e-30]])), "underflows"),
        (sb.Copula({"x": dist.Normal(), "time": dist.Normal(1.7e9, 60)}), "'time'.*apart"),
        (sb.Copula([dist.Uniform(20240301, 20240331)]), "column 0"),
        (sb.Copula(dist.Poisson(1e8)), "rounds integers"),
        (sb.Copula(dist.LogNormal(0, 9)), "overflows"),
    ],
)
def test_a_column_that_float32_cannot_represent_is_an_error(features, cause):
    with pytest.raises(ValueError, match=f"float32 cannot represent.*{cause}"):
        sb.LinearDGP(features=features).generate(10)
    with jax.enable_x64(True):
        assert sb.LinearDGP(features=features, dtype="float64").check_features(None) >= 1


@pytest.mark.slow
def test_float64_represents_dates_exactly_and_rejects_larger_integers():
    dates = 20240301 + np.arange(30)[:, None]
    with jax.enable_x64(True):
        result = sb.LinearDGP(features=sb.Resampled(dates), dtype="float64").generate(2000)
        np.testing.assert_array_equal(np.unique(result.X), dates[:, 0])
        features = sb.Resampled(pd.DataFrame({"id": 10**18 + np.arange(3)}))
        with pytest.raises(ValueError, match=r"float64 cannot represent.*'id'"):
            sb.LinearDGP(features=features, dtype="float64").generate(10)


def test_coefficients_are_matched_by_name():
    features = sb.Copula({"bmi": dist.Normal(27, 4), "age": dist.Normal(60, 10)})
    result = sb.LinearDGP(coef={"age": 0.03}, features=features).generate(20)
    np.testing.assert_allclose(result.signal, 0.03 * result.X[:, 1], rtol=1e-6)
    assert_same_data(sb.replay(json.loads(json.dumps(result.metadata))), result)

    causal = sb.CausalDGP(sb.LinearDGP(coef={"age": 1, "bmi": 2}), 0, features=features)
    assert causal.init(KEY).baseline["coef"].tolist() == [2, 1]
    softmax = sb.LinearDGP(coef={"feature_1": [1, 2, 3]}, n_classes=3)
    assert softmax.draw_function(KEY, 2)["coef"].tolist() == [[0, 0, 0], [1, 2, 3]]
    for options, cause in [
        ({"coef": {"agee": 1}, "features": features}, "Did you mean 'age'"),
        ({"coef": {"age": 1}}, "not a column name"),
        ({"coef": {0: 1}}, "must map column names"),
        ({"coef": {"age": np.nan}, "features": features}, r"coef\['age'\]"),
        ({"coef": {"feature_0": [1, 2]}, "n_classes": 3}, r"shape \(3,\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            sb.LinearDGP(**options).generate(5)


def test_the_advice_for_a_correlated_copula_can_be_followed():
    features = sb.Copula({"a": dist.Uniform(0, 12**0.5), "b": dist.Normal()}, sb.AR1(0.5))
    dgp = sb.LinearDGP(coef=[3, 4], features=features)
    params = dgp.init(KEY)
    with pytest.raises(ValueError, match=r"features=dgp.features.replace\(correlation=None\)"):
        sb.sobol_indices(dgp, params, KEY)
    independent = dgp.replace(features=dgp.features.replace(correlation=None))
    np.testing.assert_allclose(sb.sobol_indices(independent, params, KEY).total, [0.36, 0.64], 1e-5)

    for call in (
        lambda: sb.shapley_values(dgp, params, np.ones(2), KEY, n_samples=10**13),
        lambda: sb.sobol_indices(independent, params, KEY, n_samples=10**13),
        lambda: dgp.init(KEY, n_reference=10**13),
    ):
        with pytest.raises(ValueError, match=r"must be between \d+ and \d+, got 10000000000000"):
            call()


@pytest.mark.slow
def test_snr_is_calibrated_for_a_heavy_tailed_function_of_normal_columns():
    result = sb.FunctionDGP(lambda X: jnp.exp(1.5 * X[:, 0]), snr=2).generate(4, 2)
    actual_snr = np.expm1(1.5**2) * np.exp(1.5**2) / float(result.params.noise_std) ** 2
    assert [actual_snr, result.metadata["snr"]] == pytest.approx([2, 2], rel=0.02)
