"""The Bayes error, the signal's variance, and the metadata that follows from them."""

import jax
import numpy as np
import pytest
from helpers import KEY, make_dgp, to_float64
from sklearn.ensemble import HistGradientBoostingClassifier

import synthbench_jax as sb


def test_snr_and_max_r2_include_label_noise():
    dgp = sb.LinearDGP(coef=[3, 1.5, 0, 0, 2, 0, 0, 0], features=sb.AR1(0.5), noise_std=3)
    metadata = sb.BenchPipeline(dgp, None, [sb.LabelNoiseCorruptor(noise_std=4)]).run(5, 8).metadata
    assert metadata["noise_variance"] == 25
    assert metadata["snr"] == pytest.approx(21.25 / 25)
    assert metadata["max_r2"] == pytest.approx(21.25 / 46.25)


def test_ar1_correlation_holds_with_ten_thousand_features():
    X = sb.BenchPipeline(sb.SparseDGP(features=sb.AR1(0.8), snr=2)).run(50, 10_000).X
    assert (X[:, 1:] * X[:, :-1]).mean() == pytest.approx(0.8, abs=0.02)


def test_a_null_model_has_no_importance():
    dgp = sb.LinearDGP(coef=[0, 0])
    data = sb.BenchPipeline(dgp).run(5, 2)
    assert list(data.metadata["signal_feature_importances"].values()) == [0, 0]
    assert data.metadata["snr"] == 0
    assert sb.sobol_indices(dgp, data.params, KEY).total.tolist() == [0, 0]
    with pytest.raises(ValueError, match="constant"):
        sb.BenchPipeline(dgp.replace(snr=1)).run(5, 2)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("parent", [sb.LinearDGP, sb.RandomNeuralDGP, sb.TreeDGP, sb.AdditiveDGP])
def test_a_subclass_with_other_maths_does_not_inherit_closed_forms(parent):
    class Skewed(parent):
        columns: tuple[int, ...] = (0,)

        def marginals(self, Z):
            return abs(Z) - len(self.columns)

    dgp = Skewed(
        columns=[0], task_type="classification", snr=4, shuffle_features=True, random_state=3
    )
    data = sb.BenchPipeline(dgp).run(200_000, 4)
    assert data.y.mean() == pytest.approx(0.5, abs=0.007)
    assert to_float64(data.signal).var() / data.params.noise_std**2 == pytest.approx(4, rel=0.05)


def test_linear_bayes_error_has_its_closed_form_under_vmap():
    dgp = sb.LinearDGP("high", "classification")
    params = sb.BenchPipeline(dgp).replicates(30, 5, 3).params
    expected = np.arctan(1 / np.linalg.norm(to_float64(params.coef), axis=1)) / np.pi
    np.testing.assert_allclose(
        jax.vmap(lambda p: sb.bayes_error(dgp, p))(params), expected, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(("key", "task"), [("linear", "binary"), ("geometric", "multiclass")])
def test_label_noise_raises_the_bayes_error(key, task):
    dgp = make_dgp(key, task)
    K, clean = dgp.n_classes, sb.BenchPipeline(dgp).run(10, 3)
    clean_error = clean.metadata["bayes_error_analytic"]
    for rate in (0.2, 1.0):
        noisy = sb.BenchPipeline(dgp, None, [sb.LabelNoiseCorruptor(rate)]).run(100_000, 3)
        proba = to_float64(dgp.proba(noisy.params, noisy.X))
        predictions = proba.argmax(1) if rate < 0.5 else proba.argmin(1)
        bayes_error = noisy.metadata["bayes_error_analytic"]
        assert (predictions != noisy.y).mean() == pytest.approx(bayes_error, abs=0.005)
        if rate < 0.5:
            assert bayes_error == pytest.approx(
                rate + clean_error * (1 - rate * K / (K - 1)), abs=1e-4
            )


@pytest.mark.case_table(slow=2)
@pytest.mark.parametrize(
    ("key", "task"),
    [
        ("neural", "binary"),
        ("polynomial", "multiclass"),
        ("tree", "multiclass"),
        ("geometric", "binary"),
    ],
)
def test_boosting_does_not_beat_the_bayes_error(key, task):
    pipeline = sb.BenchPipeline(make_dgp(key, task, random_state=0))
    train, test = pipeline.run(40_000, 3, 1), pipeline.run(40_000, 3, 2)
    model = HistGradientBoostingClassifier(max_iter=40, random_state=0).fit(train.X, train.y)
    bayes_error = test.metadata["bayes_error_analytic"]
    assert bayes_error - 0.007 < 1 - model.score(test.X, test.y) < bayes_error + 0.05
