"""Any function family can be combined with any feature distribution and any outcome."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from file_formats import load_result, save_result
from helpers import KEY, assert_same_data, make_dgp, to_float64
from paths import DATA_DIRECTORY
from scipy import stats
from user_components import Censored, HeavyTails, Logit, Patients, Waiting

import synthbench_jax as sb
from synthbench_jax.cli import main

FAMILIES = ["additive", "friedman", "function", "linear", "neural", "polynomial", "sparse", "tree"]
FEATURE_DISTRIBUTIONS = {
    "normal": None,
    "ar1": sb.AR1(0.6),
    "patients": Patients(),
    "heavy": HeavyTails(),
}
OUTCOMES = {
    "regression": {"snr": 3.0},
    "binary": {"class_weight": 0.2},
    "waiting": {"outcome": Waiting(2.0)},
    "logit": {"outcome": Logit()},
}


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("distribution", FEATURE_DISTRIBUTIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_truth_is_correct_for_any_family_distribution_and_outcome(family, distribution, outcome):
    # These two fixed functions use unstandardized columns, and those of Patients are too large.
    features = (
        HeavyTails()
        if distribution == "patients" and family in ("friedman", "function")
        else FEATURE_DISTRIBUTIONS[distribution]
    )
    shuffle = family not in ("friedman", "function")
    dgp = make_dgp(
        family, features=features, random_state=4, shuffle_features=shuffle, **OUTCOMES[outcome]
    )
    data = sb.BenchPipeline(dgp).run(400_000, 5, 1)
    metadata, conditional, (X, y) = data.metadata, dgp.conditional(data.params, data.X), data
    np.testing.assert_array_equal(sb.replay(metadata).y, y)
    np.testing.assert_allclose(dgp.signal(data.params, X), data.signal, rtol=1e-4, atol=1e-4)
    if dgp.task_type == "classification":
        probability = to_float64(dgp.proba(data.params, X))[:, 1]
        assert abs((y - probability).sum()) < 4 * np.sqrt((probability * (1 - probability)).sum())
        assert ((probability > 0.5) != y).mean() == pytest.approx(
            metadata["bayes_error_analytic"], abs=0.006
        )
        assert outcome == "logit" or y.mean() == pytest.approx(0.2, abs=0.007)
        return
    assert stats.kstest(to_float64(conditional.cdf(y)), "uniform").pvalue > 1e-4
    noise_variance = (to_float64(y) - to_float64(conditional.mean)).var()
    explained_variance = to_float64(conditional.mean).var()
    assert metadata["noise_variance"] == pytest.approx(noise_variance, rel=0.03)
    # The cube of a log-normal feature is heavy-tailed, so its sample variance is noisy.
    tolerance = 0.3 if (family, distribution) == ("polynomial", "patients") else 0.08
    assert metadata["snr"] == pytest.approx(explained_variance / noise_variance, rel=tolerance)
    if outcome == "waiting":
        assert y.mean() == pytest.approx(2, rel=0.015)
    else:
        assert explained_variance / noise_variance == pytest.approx(3, rel=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "task"),
    [
        ("linear", "regression"),
        ("polynomial", "multiclass"),
        ("neural", "multiclass"),
        ("geometric", "binary"),
    ],
)
def test_conditional_is_the_distribution_of_y_and_respond_samples_it(key, task):
    dgp = make_dgp(key, task, noise_std=0.5)
    data = dgp(KEY, 50_000, 5)
    params, (X, y) = data.params, data
    conditional, response = dgp.conditional(params, X), dgp.respond(KEY, params, X)
    np.testing.assert_array_equal(response.X, X)
    if key == "geometric":
        assert abs(to_float64(response.y).mean() - to_float64(conditional.mean).mean()) < 0.005
    else:
        assert_same_data(response, data)
    if task == "regression":
        reference = stats.norm(to_float64(data.signal), 0.5)
        actual_values = [
            conditional.mean,
            conditional.variance,
            conditional.cdf(y),
            conditional.quantile(0.9),
            conditional.log_prob(y),
        ]
        expected_values = [
            reference.mean(),
            reference.var(),
            reference.cdf(y),
            reference.ppf(0.9),
            reference.logpdf(y),
        ]
    else:
        proba, labels = to_float64(dgp.proba(params, X)), np.arange(dgp.n_classes)
        mean, cumulative, rows = proba @ labels, proba.cumsum(1), np.arange(len(y))
        actual_values = [
            conditional.mean,
            conditional.variance,
            conditional.cdf(y),
            np.exp(conditional.log_prob(y)),
        ]
        expected_values = [mean, proba @ labels**2 - mean**2, cumulative[rows, y], proba[rows, y]]
        assert (np.asarray(conditional.quantile(0.3)) == (cumulative < 0.3).sum(1)).mean() > 0.9999
        tail_log_probs = [dgp.conditional(params, 30 * X[:50]).log_prob(k) for k in labels]
        assert np.isfinite(tail_log_probs).all()
        assert key == "neural" or np.min(tail_log_probs) < -200
    for actual, expected in zip(actual_values, expected_values, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)
    row_conditional = dgp.conditional(params, X[3])
    assert (row_conditional.mean.shape, row_conditional.log_prob(y[3])) == (
        (),
        pytest.approx(float(conditional.log_prob(y)[3]), abs=1e-4),
    )


def test_ordinal_log_prob_is_accurate_far_in_the_tail():
    dgp = sb.PolynomialDGP(coef={(0,): 1.0}, n_classes=3, noise_std=0.1)
    params = dgp.init(KEY)
    z = (to_float64(params.cuts) - np.array([[-9], [9]])) / 0.1
    log_probs = dgp.conditional(params, np.array([[-9.0], [9.0]])).log_prob(1)
    np.testing.assert_allclose(
        log_probs, [stats.norm.logsf(z[0, 0]), stats.norm.logcdf(z[1, 1])], rtol=1e-5
    )


def test_a_noiseless_conditional_is_a_point_mass():
    dgp = sb.RandomNeuralDGP()
    data = dgp(KEY, 4, 3)
    conditional = dgp.conditional(data.params, data.X)
    assert conditional.cdf(conditional.mean).tolist() == [1] * 4
    assert conditional.cdf(conditional.mean - 1).tolist() == [0] * 4
    np.testing.assert_array_equal(conditional.quantile(1.0), conditional.mean)


@pytest.mark.slow
def test_calibrate_recalibrates_edited_params():
    dgp = sb.RandomNeuralDGP(class_weight=0.2, target_bayes_error=0.1)
    params = dgp.init(KEY, 3)
    edited = params.replace(biases=[b + 0.7 for b in params.biases])  # f is no longer odd.
    assert abs(to_float64(dgp.sample(KEY, edited, 100_000).y).mean() - 0.2) > 0.05
    calibrated = dgp.calibrate(KEY, edited)
    np.testing.assert_array_equal(calibrated.biases[0], edited.biases[0])
    assert to_float64(dgp.sample(KEY, calibrated, 100_000).y).mean() == pytest.approx(
        0.2, abs=0.007
    )
    assert sb.bayes_error(dgp, calibrated) == pytest.approx(0.1, abs=0.005)
    failed = dgp.replace(target_bayes_error=0.4).calibrate(KEY, edited)
    assert calibrated.ok and not failed.ok
    assert dgp.calibrate(KEY, failed).ok
    assert set(dgp.sample(KEY, failed, 5).y.tolist()) == {-1}


@pytest.mark.slow
def test_a_random_function_is_scaled_to_its_features_and_unchanged_by_a_shift():
    network = sb.RandomNeuralDGP(features=Patients())
    params = network.init(KEY)
    total_indices = to_float64(sb.sobol_indices(network, params, KEY).total)
    assert total_indices.min() > 0.02
    shifted = network.replace(features=Patients(1.0)).sample(KEY, params, 5000)
    assert np.log(shifted.X[:, 0]).std() == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(network.signal(params, shifted.X), shifted.signal, atol=1e-5)

    linear = sb.LinearDGP("high", features=Patients(), shuffle_features=True).generate(100_000)
    centered = to_float64(linear.X) - to_float64(linear.params.input_mean)
    np.testing.assert_allclose(centered @ to_float64(linear.params.coef), linear.signal, atol=1e-4)
    variances = (linear.params.coef * to_float64(linear.X).std(0)) ** 2
    importances = linear.metadata["signal_feature_importances"]
    assert list(importances) == list(Patients.names)
    np.testing.assert_allclose(list(importances.values()), variances / variances.sum(), rtol=0.15)
    frame = linear.to_pandas().iloc[:9, 4::-1]
    dgp = sb.BenchPipeline.from_metadata(linear.metadata).dgp
    np.testing.assert_allclose(dgp.signal(linear.params, frame), linear.signal[:9], atol=1e-4)
    np.testing.assert_allclose(
        sb.sobol_indices(dgp, linear.params, KEY).total, variances / variances.sum(), atol=0.015
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sb.LinearDGP(outcome=Waiting(), snr=2), "Waiting has its own noise.*snr"),
        (lambda: sb.LinearDGP(outcome=Waiting(), n_classes=3), "decides the task"),
        (lambda: sb.LinearDGP(outcome=Logit(), class_weight=0.1), "decides the task"),
        (lambda: sb.LinearDGP(outcome="logit"), "must be an Outcome"),
        (lambda: sb.LinearDGP(features=Patients()).generate(5, 4), "has 5 columns"),
        (
            lambda: sb.LinearDGP(outcome=Waiting(-1.0)).generate(5, 3),
            "Replicate 0 cannot meet.*Waiting",
        ),
        (
            lambda: sb.BenchPipeline(
                sb.LinearDGP(outcome=Censored()), None, [sb.LabelNoiseCorruptor()]
            ),
            "no meaning.*survival",
        ),
        (
            lambda: sb.sobol_indices(
                dgp := sb.LinearDGP(features=HeavyTails()), dgp.init(KEY), KEY
            ),
            "given the others",
        ),
        (lambda: sb.BenchPipeline(sb.GeometricDGP(), test_features=sb.AR1(0.5)), "lie on curves"),
    ],
)
def test_incompatible_components_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_n_features_is_optional_if_the_dgp_determines_it():
    for dgp, p in [
        (sb.LinearDGP(coef=[1, 2, 3]), 3),
        (sb.TreeDGP(features=sb.Covariance(np.eye(4))), 4),
        (sb.PolynomialDGP(coef={(0, 5): 1}), 6),
        (sb.TreeDGP(features=Patients()), 5),
        (sb.TreeDGP(), 10),
    ]:
        assert jax.eval_shape(lambda key, dgp=dgp: dgp(key, 7), KEY).X.shape == (7, p)
    study = sb.simulate(
        sb.LinearDGP(coef=[1, 2, 3]), {"p": lambda key, data: {"p": data.X.shape[1]}}, 2, 7
    )
    assert study.summary().value.item() == 3


@pytest.mark.slow
@pytest.mark.parametrize("n", [20_000, 20_003])
def test_user_defined_components_generate_the_same_first_rows_at_any_n(n):
    pipeline = sb.BenchPipeline(
        sb.LinearDGP(features=HeavyTails(), outcome=Censored(), random_state=0)
    )
    large, small = pipeline.run(n, 200), pipeline.run(8001, 200)
    np.testing.assert_allclose(large.truth["time"][:8001], small.truth["time"], rtol=1e-4)
    assert len(np.unique(large.truth["time"])) > 0.99 * n


# Test rows.


@pytest.mark.slow
def test_test_rows_are_independent_and_do_not_change_training_rows():
    corruptors = [sb.CollinearityCorruptor(columns=[0]), sb.MissingDataCorruptor(proportion=0.25)]
    pipeline = sb.BenchPipeline(
        sb.PolynomialDGP(n_classes=3), corruptors, [sb.LabelNoiseCorruptor(0.1)]
    )
    without_test, result = pipeline.run(40, 4, 3, 2), pipeline.run(40, 4, 3, 2, n_test=200)
    test = result.test
    assert_same_data(result, without_test)
    assert {**without_test.metadata, "n_test": 200} == result.metadata
    assert (without_test.test, test.X.shape, np.isnan(test.X).sum(0).tolist()) == (
        None,
        (200, 5),
        [50] * 5,
    )
    assert (test.y != test.y_clean).sum() == 20
    assert np.isin(test.X_clean, result.X_clean).sum() < 3  # A few float32 values may coincide.
    np.testing.assert_allclose(
        pipeline.dgp.signal(test.params, test.X_clean), test.signal, atol=1e-4
    )
    for other in (
        pipeline(sb.replicate_key(3, 2), 40, 4, n_test=200),
        pipeline.replicates(3, 40, 4, 3, n_test=200)[2],
        next(pipeline.batches(1, 40, 4, 3, 2, n_test=200))[0],
        sb.replay(result.metadata),
    ):
        assert_same_data(other.test, test)

    def overwrite_test_features(seed, data):
        data.test.X[:] = 0
        return {"x": data.test.X_clean[0, 0]}

    methods = {
        "jax": lambda key, data: {"x": data.test.X_clean[0, 0]},
        "host": sb.host(overwrite_test_features),
    }
    table = sb.simulate(pipeline, methods, 3, 40, 4, 3, n_test=200).to_pandas()
    assert table.x[table.replicate == 2].tolist() == pytest.approx([test.X_clean[0, 0]] * 2)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("n", [7, 11, 200])
def test_test_rows_use_the_bin_edges_of_the_training_rows(n):
    pipeline = sb.BenchPipeline(
        sb.LinearDGP(features=Patients()), [sb.CategoricalCorruptor()], test_features=Patients(2.0)
    )
    result = pipeline.run(n, n_test=3000)
    for train, values, bins in zip(
        to_float64(result.X_clean).T, result.test.X_clean.T, result.test.X.T, strict=True
    ):
        edges = np.quantile(train, [0.2, 0.4, 0.6, 0.8])
        np.testing.assert_array_equal(
            bins, np.where(values <= train.min(), 0, np.digitize(values, edges))
        )


@pytest.mark.slow
def test_shifted_test_rows_use_the_corruption_parameters_of_the_training_rows():
    corruptors = [
        sb.MeasurementNoiseCorruptor(relative=True, columns=[1]),
        sb.OutlierCorruptor(proportion=1.0, magnitude_range=(5, 5), columns=[2]),
        sb.MissingDataCorruptor(proportion=0.1, mechanism="mar", columns=[3]),
    ]
    high_variance = sb.Covariance(9 * np.eye(4))
    result = sb.BenchPipeline(sb.LinearDGP(), corruptors, test_features=high_variance).run(
        50_000, 4, n_test=50_000
    )
    test = result.test
    assert test.X_clean.std() == pytest.approx(3, rel=0.01)
    assert (test.X - test.X_clean)[:, 1:3].std(0) == pytest.approx([0.5, 5], rel=0.02)
    missing_rates = [
        np.isnan(data.X[np.abs(data.X[:, 0] - 1.3) < 0.2, 3]).mean() for data in (result, test)
    ]
    assert missing_rates[1] == pytest.approx(missing_rates[0], abs=0.04)
    assert np.isnan(test.X[:, 3]).mean() > 0.25
    assert_same_data(sb.replay(result.metadata).test, test)


def test_calibration_of_a_user_defined_outcome_does_not_depend_on_n():
    pipeline = sb.BenchPipeline(sb.LinearDGP(outcome=Waiting(3)))
    assert pipeline.run(5, 3).params.intercept == pipeline.run(900, 3).params.intercept


# Files.

SURVIVAL_PIPELINE = sb.BenchPipeline(
    sb.RandomNeuralDGP(1, 3, features=Patients(), outcome=Censored(), activation="relu"),
    [
        sb.CollinearityCorruptor(columns=["age"]),
        sb.MissingDataCorruptor(columns=["age_proxy"], mechanism="mar", pivot_col="income"),
    ],
)


def assert_same_observations(actual, expected, **tolerance):
    for left, right in ((actual, expected), (actual.test, expected.test)):
        assert left.feature_names == right.feature_names == (*Patients.names, "age_proxy")
        for name in ("X", "y", "event"):
            np.testing.assert_allclose(
                getattr(left, name), getattr(right, name), **{"rtol": 0, **tolerance}, strict=True
            )


@pytest.mark.parametrize("extension", ["csv", "parquet", "json"])
def test_a_file_stores_names_extras_and_test_rows(tmp_path, extension):
    result, path = SURVIVAL_PIPELINE.run(9, None, 7, n_test=4), tmp_path / f"x.{extension}"
    save_result(result, path)
    loaded = load_result(path)
    assert_same_observations(loaded, result)
    assert (loaded.metadata, loaded.truth, loaded.signal) == (result.metadata, {}, None)
    assert result.metadata["snr"] is None
    assert main(["replay", str(path)]) == 0
    assert list(result.to_pandas()) == [*result.feature_names, "__y__", "__event__"]
    if extension == "csv":
        frame = pd.read_csv(path)
        assert (frame.columns[2][:2], frame.__test__.tolist()) == ("'=", [0] * 9 + [1] * 4)
        frame.iloc[:, ::-1].to_csv(path, sep=";")
        assert_same_observations(load_result(path), result)
    stored = load_result(DATA_DIRECTORY / f"format2.{extension}")
    assert_same_observations(stored, result, rtol=1e-4)
    assert_same_observations(sb.replay(stored.metadata), stored, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["npz", "parquet"])
def test_a_batch_file_stores_names_extras_and_test_rows(tmp_path, extension):
    batch = SURVIVAL_PIPELINE.replicates(3, 9, None, 7, 5, n_test=4)
    read_batch = getattr(sb.Replicates, f"from_{extension}")
    path = tmp_path / f"x.{extension}"
    stored_path = DATA_DIRECTORY / f"format2-replicates.{extension}"
    getattr(batch, f"to_{extension}")(path)
    loaded = read_batch(path)
    assert_same_observations(loaded, batch)
    assert_same_observations(loaded[1:][1], batch[2])
    assert_same_observations(read_batch(stored_path), batch, rtol=1e-4)
    assert loaded[2].metadata["feature_retention"] == pytest.approx(
        batch[2].metadata["feature_retention"]
    )
    assert main(["replay", str(path)]) == main(["replay", str(stored_path)]) == 0
    if extension == "npz":
        jax.tree.map(np.testing.assert_array_equal, loaded.data, batch.data)
        assert loaded.test.truth["time"].shape == (3, 4)


@pytest.mark.slow
def test_the_cli_accepts_user_defined_components(tmp_path):
    outcome = '{"key": "test-censored", "params": {"mean": 3}}'
    command = [
        "generate",
        "tree",
        "--set",
        f"outcome={outcome}",
        "--set",
        'features={"key": "test-patients"}',
    ]
    assert main([*command, "--samples", "9", "--test", "4", "-o", str(tmp_path / "x.csv")]) == 0
    expected = sb.BenchPipeline(sb.TreeDGP(outcome=Censored(3), features=Patients())).run(
        9, n_test=4
    )
    assert_same_data(load_result(tmp_path / "x.csv").test, expected.test)


@pytest.mark.slow
def test_corruptor_presets_scale_with_the_feature_distribution():
    pipeline = sb.BenchPipeline(sb.LinearDGP(features=Patients()), [sb.MeasurementNoiseCorruptor()])
    for data in (pipeline.run(20_000), jax.jit(lambda p: p(KEY, 20_000))(pipeline)):
        ratio = to_float64(data.X - data.X_clean).std(0) / to_float64(data.X_clean).std(0)
        np.testing.assert_allclose(ratio, 0.5, rtol=0.03)


@pytest.mark.slow
def test_a_direct_subclass_of_dgp_works_in_a_pipeline():
    class Mixture(sb.DGP, key="test-mixture"):
        label_mechanism, task_type = "mixture", "classification"

        def init(self, key, n_features=None):
            return sb.Params({"centre": sb.normal(key, (n_features,))}, n_features)

        def sample(self, key, params, n_samples):
            y = (sb.uniform(key, (n_samples,)) < 0.5).astype(jnp.int32)
            noise = sb.normal(key, (params.n_features, n_samples), name="rows").T
            return sb.Dataset(
                noise + jnp.outer(y.astype(noise.dtype), params.centre),
                y,
                params=params,
                n_classes=2,
            )

        def importances(self, params):
            return params.centre**2 / (params.centre**2).sum()

    pipeline = sb.BenchPipeline(Mixture(), [sb.OutlierCorruptor()], [sb.LabelNoiseCorruptor(0.1)])
    result = pipeline.replicates(3, 20, 4, n_test=5)[2]
    assert_same_data(sb.replay(result.metadata).test, result.test)
    assert (result.metadata["bayes_error_analytic"], sum(result.metadata["class_counts"])) == (
        None,
        20,
    )
    with pytest.raises(ValueError, match="no closed form"):
        Mixture().conditional(result.params, result.X)
    del sb.DGP.registry["test-mixture"]
