"""`Copula` features: marginals, correlation, column names and dummy columns."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import KEY, assert_same_data, to_float64
from scipy import stats

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.cli import main

PATIENT_MARGINALS = {
    "income": dist.LogNormal(10, 0.5),
    "stay": dist.Gamma(2, 0.5),
    "stage": dist.Categorical([0.5, 0.3, 0.2], dummies=True),
    "male": dist.Bernoulli(0.5),
    "smokes": dist.Bernoulli(0.5),
}


def test_copula_samples_have_the_requested_marginals_and_correlation():
    dgp = sb.RandomNeuralDGP(features=sb.Copula(PATIENT_MARGINALS, sb.AR1(0.6)))
    data = dgp.generate(100_000)
    frame = data.to_pandas()
    assert data.feature_names == ("income", "stay", "stage_1", "stage_2", "male", "smokes")
    assert stats.kstest(frame.income, stats.lognorm(0.5, scale=np.exp(10)).cdf).pvalue > 0.001
    assert stats.kstest(frame.stay, stats.gamma(2, scale=2).cdf).pvalue > 0.001
    np.testing.assert_allclose(frame[["stage_1", "stage_2"]].mean(), [0.3, 0.2], atol=0.005)
    assert not (frame.stage_1 * frame.stage_2).any()
    correlations = (
        stats.kendalltau(frame.income, frame.stay).statistic,
        frame.male.corr(frame.smokes),
    )
    np.testing.assert_allclose(correlations, 2 / np.pi * np.arcsin(0.6), atol=0.008)
    assert len(np.unique(data.signal.round(2))) > 100  # Large incomes do not saturate the network.
    assert_same_data(sb.replay(json.loads(json.dumps(data.metadata, sort_keys=True))), data)


def test_coefficients_and_correlations_are_matched_by_column_name():
    matrix = pd.DataFrame([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]], list("cba"), list("cba"))
    marginals = {"a": dist.Normal(60, 10), "b": dist.Normal(), "c": dist.Normal()}
    features = sb.Copula(marginals, sb.Covariance(matrix))
    coef = pd.Series({"c": 0, "a": 0.1, "b": 1})
    data = sb.LinearDGP(coef=coef, features=features).generate(2000)
    assert data.to_pandas().corr().b.c == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(data.params.coef, [0.1, 1, 0])
    assert data.metadata["signal_feature_importances"] == pytest.approx(
        {"a": 0.5, "b": 0.5, "c": 0}
    )
    for construct, message in [
        (lambda: sb.LinearDGP(coef=coef.rename({"c": "d"}), features=features), "is labelled"),
        (lambda: sb.LinearDGP(coef=[1, 2], features=features).generate(5), "The columns are"),
        (lambda: sb.CausalDGP(sb.LinearDGP(coef=coef), 0, features=features).generate(5), "order"),
        (lambda: sb.CausalDGP(sb.LinearDGP(features=features), 0), "would be lost"),
    ]:
        with pytest.raises(ValueError, match=message):
            construct()
    spec = {"key": "linear", "params": {"coef": [1, 2]}}
    assert sb.CausalDGP(spec, 0).baseline == sb.LinearDGP(coef=[1, 2])


@pytest.mark.slow
def test_shapley_values_of_a_linear_function():
    coef = np.array([1.0, -2, 0.5])
    features = sb.Copula([dist.Gamma(2), dist.Bernoulli(0.3), dist.Uniform(2, 4)], sb.AR1(0.5))
    dgp = sb.LinearDGP(coef=coef, features=features)
    data = dgp.generate(4)
    shapley = sb.shapley_values(dgp, data.params, data.X, KEY)
    assert (
        np.abs(to_float64(shapley.values) - coef * (data.X - [2, 0.3, 3]))
        < 5 * to_float64(shapley.se)
    ).all()
    assert shapley.se.max() < 0.02


@pytest.mark.slow
def test_the_command_line_accepts_a_copula(tmp_path):
    marginals = {"age": {"key": "uniform", "params": {"low": 20, "high": 80}}}
    settings = {
        "features": {"key": "copula", "params": {"marginals": marginals}},
        "outcome": {
            "key": "survival",
            "params": {"baseline": {"key": "weibull", "params": {"shape": 1, "rate": 2}}},
        },
    }
    options = [
        argument
        for name, spec in settings.items()
        for argument in ("--set", f"{name}={json.dumps(spec)}")
    ]
    path = str(tmp_path / "x.csv")
    assert main(["generate", "linear", *options, "--samples", "9", "-o", path]) == 0
    assert list(pd.read_csv(path)) == ["age", "__y__", "__event__"]
    assert main(["replay", path]) == 0


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: sb.Copula(PATIENT_MARGINALS).log_prob(np.ones((1, 6))), "continuous marginals"),
        (lambda: sb.Copula([stats.norm()]), "sb.dist"),
        (lambda: sb.Copula([]), "must be a distribution"),
        (lambda: sb.Copula(PATIENT_MARGINALS, 0.5), "AR1"),
        (lambda: sb.Copula(PATIENT_MARGINALS, sb.Covariance(np.eye(6))), "5 marginals"),
        (lambda: sb.LinearDGP(features=sb.Copula(PATIENT_MARGINALS))(KEY, 5, 5), "6 columns"),
    ],
)
def test_invalid_copula_arguments_raise(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(
    ("options", "missing_columns"),
    [
        ({}, [0, 1, 2, 3]),
        ({"columns": ["stage"], "mechanism": "mnar"}, [1, 2]),
        ({"columns": ["b", "stage_2"], "mechanism": "mnar"}, [1, 2, 3]),
        ({"mechanism": "mar", "pivot_col": "stage"}, [0, 3]),
        ({"mechanism": "mar", "pivot_col": -2}, [0, 3]),
    ],
)
def test_the_dummies_of_a_variable_are_missing_together(options, missing_columns):
    stage = dist.Categorical([0.4, 0.3, 0.3], dummies=True)
    dgp = sb.LinearDGP(features=sb.Copula({"a": dist.Normal(), "stage": stage, "b": dist.Normal()}))
    corruptor = sb.MissingDataCorruptor(proportion=0.3, **options)
    result = sb.BenchPipeline(dgp, [corruptor]).run(8000)
    is_missing = np.isnan(result.X)
    assert (is_missing[:, 1] == is_missing[:, 2]).all() and (
        is_missing[:, 0] != is_missing[:, 1]
    ).any()
    np.testing.assert_allclose(
        is_missing.mean(axis=0), 0.3 * np.isin(range(4), missing_columns), atol=0.02
    )
    if corruptor.mechanism != "mcar":
        codes = result.X_clean[:, 1:3] @ [1, 2]
        rates = np.array(
            [is_missing[codes == code, min(missing_columns)].mean() for code in (1, 2)]
        )
        assert np.diff(np.log(rates / (1 - rates))) == pytest.approx(3 / codes.std(), abs=0.3)
