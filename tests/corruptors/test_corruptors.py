"""The contract of all corruptors, and the effects of noise, outliers, proxies and bins."""

import copy

import jax
import numpy as np
import pytest
from helpers import KEY, assert_same_data, make_all_corruptors, to_float64
from scipy import stats

import synthbench_jax as sb

X = np.random.default_rng(0).normal(size=(100, 4))
MEANS, STDS = [0, 5, 1000], [1, 2, 30]
LARGE_X = np.random.default_rng(1).normal(size=(100_000, 3)).astype(np.float32) * STDS + MEANS
LARGE_METADATA = {
    "signal_feature_importances": {f"feature_{j}": v for j, v in enumerate([0.5, 0.3, 0.2])}
}
METADATA = {"signal_feature_importances": {f"feature_{j}": 0.25 for j in range(4)}}


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("corruptor", make_all_corruptors(), ids=repr)
def test_corrupt_changes_only_the_selected_columns_of_a_copy(corruptor):
    corruptor = corruptor.replace(columns=[-1, 1])
    original, metadata = X.copy(), copy.deepcopy(METADATA)
    corrupted, new_metadata = corruptor.corrupt(X, metadata, 3)
    assert corrupted.dtype == np.float64
    np.testing.assert_array_equal(X, original)
    assert metadata == METADATA
    np.testing.assert_array_equal(corrupted[:, [0, 2]], X[:, [0, 2]])
    assert not np.array_equal(corrupted, X)
    assert sum(new_metadata["effective_feature_importances"].values()) == 1.0
    assert len(new_metadata["feature_retention"]) == corrupted.shape[1]
    assert not jax.config.jax_enable_x64

    float32_result, _ = corruptor.corrupt(X.astype(np.float32), {}, 3)
    assert float32_result.dtype == np.float32
    np.testing.assert_allclose(float32_result, corrupted, rtol=1e-5, atol=2e-5)
    pure_result = corruptor(sb.replicate_key(3), sb.Dataset(X.astype(np.float32)))
    np.testing.assert_allclose(pure_result.X, float32_result, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(pure_result.X_clean, X.astype(np.float32))


@pytest.mark.parametrize(
    ("input_dtype", "expected_dtype"),
    [("int64", "float64"), ("float16", "float16"), ("longdouble", "longdouble")],
)
def test_unchanged_values_keep_their_precision(input_dtype, expected_dtype):
    values = ((100 * X).astype(input_dtype) / 3).astype(input_dtype)
    corrupted, _ = sb.MissingDataCorruptor(proportion=0.29).corrupt(values, {}, 0)
    assert corrupted.dtype == expected_dtype
    assert np.isnan(corrupted).sum(0).tolist() == [29] * 4
    np.testing.assert_array_equal(corrupted[~np.isnan(corrupted)], values[~np.isnan(corrupted)])


@pytest.mark.slow
def test_every_rate_and_scale_can_be_vmapped():
    data, rates = sb.LinearDGP(n_classes=3)(KEY, 100, 4), np.float32([0, 0.29, 1])

    def map_over_rates(make_corruptor, field="X"):
        return np.asarray(
            jax.vmap(lambda rate: getattr(make_corruptor(rate)(KEY, data), field))(rates)
        )

    is_missing = np.isnan(map_over_rates(lambda rate: sb.MissingDataCorruptor(proportion=rate)))
    is_shifted = map_over_rates(lambda rate: sb.OutlierCorruptor(proportion=rate)) != np.asarray(
        data.X
    )
    assert (
        is_missing.sum(1).tolist() == is_shifted.sum(1).tolist() == [[0] * 4, [29] * 4, [100] * 4]
    )
    is_flipped = map_over_rates(sb.LabelNoiseCorruptor, "y") != np.asarray(data.y)
    assert is_flipped.sum(1).tolist() == [0, 29, 100]
    is_mnar_missing = np.isnan(
        map_over_rates(lambda rate: sb.MissingDataCorruptor(proportion=rate, mechanism="mnar"))
    )
    assert is_mnar_missing.mean((1, 2)).tolist() == [0, pytest.approx(0.29, abs=0.06), 1]
    noisy = map_over_rates(lambda level: sb.MeasurementNoiseCorruptor(noise_level=level))
    noise = noisy - np.asarray(data.X)
    np.testing.assert_allclose(noise[1], 0.29 * noise[2], atol=1e-6)
    proxies = map_over_rates(
        lambda noise_std: sb.CollinearityCorruptor(noise_std=noise_std, scale=2)
    )
    np.testing.assert_array_equal(proxies[0, :, 4:], 2 * data.X)


def test_a_negative_gradient_bypasses_option_validation():
    data = sb.LinearDGP()(KEY, 1000, 3)

    def compute_negative_error(corruptor):
        return -((corruptor(KEY, data).X - data.X) ** 2).mean()

    gradient = jax.grad(compute_negative_error)(sb.MeasurementNoiseCorruptor())
    assert gradient.noise_level == pytest.approx(-1, abs=0.1)


def test_measurement_noise_is_normal_and_reduces_importances():
    corrupted, metadata = sb.MeasurementNoiseCorruptor("high").corrupt(LARGE_X, LARGE_METADATA, 0)
    assert stats.kstest((corrupted - LARGE_X).ravel() / 1.5, "norm").pvalue > 0.001
    retention = LARGE_X.var(0) / (LARGE_X.var(0) + 1.5**2)
    np.testing.assert_allclose(list(metadata["feature_retention"].values()), retention)
    weights = retention * [0.5, 0.3, 0.2]
    np.testing.assert_allclose(
        list(metadata["effective_feature_importances"].values()), weights / weights.sum()
    )


def test_outlier_shifts_are_uniform_with_a_random_sign():
    corrupted, metadata = sb.OutlierCorruptor().corrupt(LARGE_X, LARGE_METADATA, 0)
    shifts = ((corrupted - LARGE_X) / LARGE_X.std(0))[corrupted != LARGE_X]
    assert len(shifts) == 15_000
    assert stats.kstest(np.abs(shifts), "uniform", (10, 10)).pvalue > 0.001
    assert (shifts > 0).mean() == pytest.approx(0.5, abs=0.015)
    assert metadata["feature_retention"]["feature_0"] == pytest.approx(0.95)


def test_collinearity_rises_with_severity_and_proxies_take_importance():
    squared_correlations = []
    for severity in ("low", "medium", "high"):
        corrupted, metadata = sb.CollinearityCorruptor(severity, columns=[1]).corrupt(
            LARGE_X, LARGE_METADATA, 0
        )
        squared_correlations.append(np.corrcoef(corrupted[:, 1], corrupted[:, 3])[0, 1] ** 2)
        importances = metadata["effective_feature_importances"]
        assert metadata["proxy_source_map"] == {"feature_3": "feature_1"}
        assert importances["feature_1"] + importances["feature_3"] == pytest.approx(0.3)
        assert importances["feature_3"] / importances["feature_1"] == pytest.approx(
            squared_correlations[-1], abs=0.003
        )
    assert squared_correlations == sorted(squared_correlations)


def test_quantile_bins_handle_ties_constants_and_nan():
    values = np.c_[np.arange(9.0), np.full(9, 0.1), [np.nan, *range(8)], [0] * 8 + [1]]
    corrupted, _ = sb.CategoricalCorruptor(n_bins=4).corrupt(values, {}, 0)
    expected = [
        [0, 0, 1, 1, 2, 2, 3, 3, 3],
        [0] * 9,
        [np.nan, 0, 0, 1, 1, 2, 2, 3, 3],
        [0] * 8 + [3],
    ]
    np.testing.assert_array_equal(corrupted.T, expected)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_host_methods_match_the_pipelines_data_and_metadata(task):
    dgp = sb.LinearDGP("high", task)
    noise, missingness = sb.LabelNoiseCorruptor(0.2, 0.3), sb.MissingDataCorruptor()
    clean = sb.BenchPipeline(dgp).run(100, 4, 7)
    pipeline_result = sb.BenchPipeline(dgp, [missingness], [noise]).run(100, 4, 7)
    y, metadata = noise.corrupt_labels(clean.X, clean.y, clean.metadata, 7)
    X, metadata = missingness.corrupt(clean.X, metadata, 7)
    assert_same_data(sb.BenchResult(X, y), pipeline_result)
    for name in (
        "bayes_error_analytic",
        "snr",
        "max_r2",
        "effective_rank",
        "feature_retention",
        "class_counts",
    ):
        expected = pipeline_result.metadata[name]
        assert metadata[name] == (expected and pytest.approx(expected, rel=1e-5))
    with pytest.raises(ValueError, match="outside its pipeline"):
        sb.replay(metadata)


def test_corruptors_use_independent_streams():
    dgp = sb.LinearDGP()
    noise, missingness = sb.MeasurementNoiseCorruptor(), sb.MissingDataCorruptor()

    def run_pipeline(*corruptors):
        return sb.BenchPipeline(dgp, corruptors).run(100, 4)

    combined = run_pipeline(noise, missingness)
    np.testing.assert_array_equal(combined.X_clean, run_pipeline().X)
    np.testing.assert_array_equal(np.isnan(combined.X), np.isnan(run_pipeline(missingness).X))
    np.testing.assert_array_equal(
        combined.X[~np.isnan(combined.X)], run_pipeline(noise).X[~np.isnan(combined.X)]
    )
    first_noise = to_float64(run_pipeline(noise).X) - combined.X_clean
    second_noise = to_float64(run_pipeline(noise, noise).X) - run_pipeline(noise).X
    assert abs(np.corrcoef(first_noise.ravel(), second_noise.ravel())[0, 1]) < 0.15


def test_corruptors_in_non_canonical_order_are_sorted_with_a_warning():
    with pytest.warns(
        UserWarning, match="canonical order.*collinearity.*missing_data"
    ) as warning_records:
        pipeline = sb.BenchPipeline(sb.LinearDGP(), make_all_corruptors()[::-1])
    assert warning_records[0].filename == __file__
    assert list(pipeline.corruptors) == make_all_corruptors()
