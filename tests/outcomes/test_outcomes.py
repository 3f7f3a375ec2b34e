"""Every built-in outcome, combined with every function family and feature distribution."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, assert_same_data, to_float64
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.cli import main

ROW_COUNT = 200_000
FEATURE_COUNT = 5
WEIBULL = dist.Weibull(1.5, 0.1)
TABLE = pd.DataFrame(
    np.random.default_rng(0).gamma(4, 0.2, (300, FEATURE_COUNT)), columns=list("abcde")
)


def evaluate_bump(X):
    return jnp.sin(X[:, 0]) * jnp.tanh(X[:, 1])


def compute_noise_scale(X):
    return 1 + jnp.tanh(X[:, 0]) ** 2


DGP_FACTORIES = {
    "linear": lambda **options: sb.LinearDGP(coef=[0.5, -0.3, 0, 0.2, 0], **options),
    "sparse": lambda **options: sb.SparseDGP(2, "high", **options),
    "neural": lambda **options: sb.RandomNeuralDGP(1, 8, **options),
    "tree": lambda **options: sb.TreeDGP("high", **options),
    "additive": lambda **options: sb.AdditiveDGP("high", **options),
    "polynomial": lambda **options: sb.PolynomialDGP(coef={(0, 1): 0.15, (2,): 0.6}, **options),
    "friedman": lambda **options: sb.FriedmanDGP(3, **options),
    "function": lambda **options: sb.FunctionDGP(evaluate_bump, **options),
}
MIXED_MARGINALS = [
    dist.Normal(),
    dist.Gamma(3, 3),
    dist.Uniform(0.2, 1),
    dist.Poisson(2),
    dist.Bernoulli(0.3),
]
FEATURES = {
    "normal": None,
    "ar1": sb.AR1(0.5),
    "copula": sb.Copula(MIXED_MARGINALS),
    "correlated": sb.Copula(dist.Uniform(0.1, 2), sb.Equicorrelated(0.4)),
    "table": sb.Resampled(TABLE),
}
OUTCOME_OPTIONS = {
    "student": {"outcome": sb.Continuous(dist.StudentT(9), compute_noise_scale), "snr": 2},
    "skewed": {"outcome": sb.Continuous(dist.Gamma(2), sb.TreeDGP("low")), "noise_std": 0.7},
    "logistic": {"outcome": sb.Logistic(0.2, auc=0.7)},
    "poisson": {"outcome": sb.Counts(3)},
    "dispersed": {"outcome": sb.Counts(30, dispersion=0.5)},
    "weibull": {"outcome": sb.Survival(WEIBULL, 0.5, 15)},
    "lognormal": {"outcome": sb.Survival(dist.LogNormal(1, 0.5), 0.3)},
}
# Each pair of a function, a feature distribution and an outcome occurs in at least one case.
PAIRWISE_CASES = [
    (list(DGP_FACTORIES)[i], list(FEATURES)[(i + j) % len(FEATURES)], list(OUTCOME_OPTIONS)[j])
    for i, j in itertools.product(range(len(DGP_FACTORIES)), range(len(OUTCOME_OPTIONS)))
]
CASES = dict.fromkeys(
    [
        ("function", "table", "poisson"),
        ("linear", "copula", "logistic"),
        ("tree", "normal", "weibull"),
        *PAIRWISE_CASES,
    ]
)


def estimate_concordance(f):
    return special.expit(np.abs(f - f[::-1])).mean()


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("function", "features_name", "outcome"), CASES)
def test_samples_agree_with_the_conditional_distribution_and_the_metadata(
    function, features_name, outcome
):
    dgp = DGP_FACTORIES[function](
        features=FEATURES[features_name], random_state=1, **OUTCOME_OPTIONS[outcome]
    )
    data = sb.BenchPipeline(dgp).run(ROW_COUNT, FEATURE_COUNT)
    metadata, f, y = data.metadata, to_float64(data.signal), to_float64(data.y)
    y_subset, X_subset = data.truth.get("event_time", data.y)[:20_000], data.X[:20_000]

    @jax.jit
    def evaluate_conditional(params):
        subset_distribution = dgp.conditional(params, X_subset)
        distribution = dgp.conditional(params, data.X[::2])
        cdf_below = subset_distribution.cdf(
            y_subset - 1 if y_subset.dtype.kind == "i" else y_subset
        )
        return (
            cdf_below,
            subset_distribution.cdf(y_subset),
            subset_distribution.log_prob(y_subset),
            distribution.mean,
            distribution.variance,
        )

    cdf_below, cdf, log_prob, mean, variance = map(to_float64, evaluate_conditional(data.params))
    # The randomised probability integral transform is uniform, also for discrete targets.
    uniform = cdf_below + (cdf - cdf_below) * np.random.default_rng(0).random(len(cdf))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert np.isfinite(log_prob).all()
    assert float(sb.signal_variance(dgp, data.params)) == pytest.approx(f.var(), rel=0.03)

    if outcome == "logistic":
        probability = to_float64(dgp.proba(data.params, data.X))[:, 1]
        assert y.mean() == pytest.approx(0.2, abs=0.005)
        assert [roc_auc_score(y, f), metadata["max_auc"]] == pytest.approx([0.7] * 2, abs=0.007)
        assert metadata["bayes_error_analytic"] == pytest.approx(
            np.mean((probability > 0.5) != y), abs=0.005
        )
        loss = -np.log(np.where(y, probability, 1 - probability)).mean()
        assert metadata["min_log_loss"] == pytest.approx(loss, abs=0.006)
    elif outcome in ("weibull", "lognormal"):
        assert 1 - data.event.mean() == pytest.approx(dgp.outcome.censoring, abs=0.006)
        np.testing.assert_array_equal(data.y == data.truth["event_time"], data.event)
        assert metadata["max_concordance"] == pytest.approx(estimate_concordance(f), abs=0.003)
        assert metadata["snr"] is metadata["max_r2"] is None
    else:
        if outcome in ("poisson", "dispersed"):
            assert y.mean() == pytest.approx(dgp.outcome.mean, rel=0.03)
        if outcome == "student":
            assert metadata["snr"] == pytest.approx(2, rel=0.02)
        assert metadata["noise_variance"] == pytest.approx(variance.mean(), rel=0.06)
        assert metadata["noise_variance"] == pytest.approx(np.mean((y[::2] - mean) ** 2), rel=0.1)
        assert metadata["snr"] == pytest.approx(mean.var() / variance.mean(), rel=0.1)

    if features_name in ("correlated", "table"):
        with pytest.raises(ValueError, match="shapley_values"):
            sb.sobol_indices(dgp, data.params, KEY)
    elif features_name != "ar1":
        X_resampled = np.column_stack([data.X[::-1, 0], data.X[:, 1:]])
        total_index = (
            np.mean((to_float64(dgp.signal(data.params, X_resampled)) - f) ** 2) / 2 / f.var()
        )
        assert sb.sobol_indices(dgp, data.params, KEY).total[0] == pytest.approx(
            total_index, abs=0.02
        )


@pytest.mark.case_table(slow=2)
@pytest.mark.parametrize("outcome", ["logistic", "weibull", "student", "dispersed"])
def test_each_replicate_meets_the_targets_in_every_interface(outcome):
    pipeline = sb.BenchPipeline(
        sb.RandomNeuralDGP(1, 4, features=FEATURES["copula"], **OUTCOME_OPTIONS[outcome])
    )
    batch = pipeline.replicates(40, 2000)
    assert_same_data(pipeline.run(2000, replicate=7), batch[7])
    assert_same_data(pipeline(sb.replicate_key(0, 7), 2000), batch[7])
    actual, expected = {
        "logistic": lambda: (batch.y.mean(axis=1), 0.2),
        "weibull": lambda: (batch.event.mean(axis=1), 0.5),
        "student": lambda: (batch.signal.var(axis=1) / (batch.y - batch.signal).var(axis=1), 2),
        "dispersed": lambda: (batch.y.mean(axis=1), 30),
    }[outcome]()
    np.testing.assert_allclose(actual, expected, rtol=0.3)
    assert actual.mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_targets_support_vmap_and_grad():
    def solve_param(outcome, name):
        return getattr(sb.LinearDGP(coef=[1.0], outcome=outcome).init(KEY, n_reference=2000), name)

    for compute_param, target in [
        (lambda x: solve_param(sb.Logistic(x, auc=0.8), "intercept"), 0.2),
        (lambda x: solve_param(sb.Logistic(0.2, auc=x), "coef")[0], 0.8),
        (lambda x: solve_param(sb.Survival(WEIBULL, x, 10), "censoring_rate"), 0.4),
        (lambda x: solve_param(sb.Counts(x, dispersion=x), "intercept"), 2.0),
    ]:
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_param)))(
            np.float32([-0.01, 0, 0.01]) + target
        )
        assert gradients[1] == pytest.approx(float(values[2] - values[0]) / 0.02, rel=0.01)


@pytest.mark.case_table(slow=2)
@pytest.mark.parametrize("outcome", ["skewed", "logistic", "dispersed", "weibull"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_files_round_trip_and_replay_and_new_sizes_reuse_the_program(
    outcome, dtype, tmp_path, compiles
):
    dgp = sb.SparseDGP(
        2, "high", features=FEATURES["copula"], dtype=dtype, **OUTCOME_OPTIONS[outcome]
    )
    pipeline = sb.BenchPipeline(dgp, [sb.MissingDataCorruptor()])
    with jax.enable_x64(dtype == "float64"):
        data = pipeline.run(40, n_test=5)
        assert data.X.dtype == data.signal.dtype == dtype
        for file_format in ("csv", "parquet"):
            getattr(data, f"to_{file_format}")(tmp_path / f"x.{file_format}")
            loaded = getattr(sb.BenchResult, f"from_{file_format}")(tmp_path / f"x.{file_format}")
            assert_same_data(loaded, data)
            assert main(["replay", str(tmp_path / f"x.{file_format}")]) == 0
        assert_same_data(sb.BenchResult.from_json(data.to_json()).test, data.test)
        compiles.clear()
        assert pipeline.run(333, n_test=77).metadata["n_test"] == 77
        assert not compiles
        pipeline.replicates(2, 40).to_npz(tmp_path / "x.npz")
        assert main(["replay", str(tmp_path / "x.npz")]) == 0


def generate_linear(scale=1.0, **options):
    return sb.LinearDGP(coef=[scale], **options).generate(50)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: sb.Logistic(0.1, -2), "at most one"),
        (lambda: sb.Logistic(auc=0.4), "auc"),
        (lambda: sb.Counts(dispersion=-1), "dispersion"),
        (lambda: sb.Survival(dist.Normal()), "positive times"),
        (lambda: sb.Survival(stats.expon()), "sb.dist"),
        (lambda: sb.Continuous(dist.StudentT(2)), "finite variance"),
        (lambda: sb.Continuous(scale=sb.GeometricDGP()), "has a function"),
        (lambda: sb.LinearDGP(outcome=sb.Logistic(), snr=2), "snr does not apply"),
        (
            lambda: sb.BenchPipeline(
                sb.LinearDGP(outcome=sb.Survival(WEIBULL)), None, [sb.LabelNoiseCorruptor()]
            ),
            "no meaning",
        ),
        (
            lambda: sb.BenchPipeline(
                sb.LinearDGP(), [sb.MissingDataCorruptor(mechanism="mar", pivot_col="event")]
            ).run(5),
            "needs data with that variable",
        ),
        (lambda: generate_linear(30.0, outcome=sb.Counts()), "overflows"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (
                    lambda: generate_linear(0.0, outcome=sb.Survival(WEIBULL, 0.1, 5)),
                    r"alone censors 0\.327",
                ),
                (
                    lambda: generate_linear(
                        features=sb.Copula(dist.Bernoulli(0.5)), outcome=sb.Logistic(0.1, auc=0.9)
                    ),
                    r"0\.5 and 0\.77",
                ),
                (
                    lambda: sb.PolynomialDGP("high", outcome=sb.Counts(2)).generate(50),
                    "heavy-tailed",
                ),
                (
                    lambda: generate_linear(300.0, outcome=sb.Survival(WEIBULL)),
                    "not positive and finite",
                ),
            ]
        ),
    ],
)
def test_invalid_options_and_unreachable_targets_raise(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()
