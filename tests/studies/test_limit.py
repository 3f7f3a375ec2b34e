"""`estimate_limit`, against closed forms."""

import warnings

import numpy as np
import pytest
from shared_study import PIPELINE

import synthbench_jax as sb

SMALL_SIZES = {"n_samples": 12, "n_features": 3}


def test_measurement_error_attenuates_the_slope():
    def fit_slope(key, data):
        x = data.X[:, 0]
        return {"estimate": (x * data.y).sum() / (x * x).sum()}

    noise = sb.MeasurementNoiseCorruptor(noise_level=0.5)
    pipeline = sb.BenchPipeline(sb.LinearDGP(coef=[2], noise_std=1), [noise])
    value, se = sb.estimate_limit(pipeline, fit_slope)
    assert type(value) is type(se) is float
    assert value == pytest.approx(2 / 1.25, abs=4 * se)
    # Given the observed x, whose variance is 1.25, y has the variance 5 - 1.6² × 1.25.
    assert se == pytest.approx((1.8 / 1.25 / 2**16 / 32) ** 0.5, rel=0.4)


@pytest.mark.parametrize("labels", [None, "abc"])
def test_the_result_has_the_structure_of_the_estimate_and_is_a_valid_truth(labels):
    def compute_covariances(seed, data):
        covariances = data.y @ data.X / len(data.y)
        return {"estimate": dict(zip(labels, covariances, strict=True)) if labels else covariances}

    method = sb.host(compute_covariances)
    limit = sb.estimate_limit(PIPELINE, method, n_replicates=200, **SMALL_SIZES)
    if labels:
        assert list(limit.value) == list(limit.se) == list(labels)
    value, se = (np.array(list(x.values())) if labels else x for x in limit)
    assert (abs(value - [1, 0, -2]) < 4 * se).all()
    study = sb.simulate(PIPELINE, {"method": method}, 200, **SMALL_SIZES)
    bias = study.summary(truth=limit).query("measure == 'bias'")
    # The same replicates would give a bias of 0.
    assert len(bias) == 3 and (bias.value.abs() > 1e-4).all()


@pytest.mark.slow
def test_the_default_size_is_valid_and_replaces_the_size_of_a_grid():
    class ClusteredDGP(sb.LinearDGP):
        @property
        def valid_sample_sizes(self):
            return range(20, 2**31, 20)

    (condition,) = sb.grid(ClusteredDGP, n_samples=[40], n_features=[1]).values()
    method = sb.host(lambda seed, data: {"estimate": data.X.shape})
    assert sb.estimate_limit(condition, method, n_replicates=2).value.tolist() == [65_540, 1]


@pytest.mark.filterwarnings("default:no convergence")
def test_a_warning_of_the_method_is_logged(caplog):
    def warn_and_estimate(seed, data):
        warnings.warn("no convergence", stacklevel=1)
        return {"estimate": 1}

    assert sb.estimate_limit(PIPELINE, sb.host(warn_and_estimate), **SMALL_SIZES) == (1, 0)
    assert "UserWarning: no convergence" in caplog.text


@pytest.mark.parametrize(
    ("function", "options", "error_type", "message"),
    [
        (lambda x: {"estimate": 1 / int(x < 1)}, {}, RuntimeError, "of 32 .*ZeroDivisionError"),
        (lambda x: {"estimate": x if x < 1 else np.nan}, {}, RuntimeError, "is not finite"),
        (lambda x: {"mean": x}, {}, ValueError, r"'estimate', but it returned \['mean'\]"),
        (lambda x: {"estimate": x}, {"n_replicates": 1}, ValueError, "at least 2"),
    ],
)
def test_a_limit_that_cannot_be_estimated_raises(function, options, error_type, message):
    method = sb.host(lambda seed, data: function(data.X[0, 0]))
    with pytest.raises(error_type, match=message):
        sb.estimate_limit(PIPELINE, method, **SMALL_SIZES, **options)
