"""Invalid input raises before anything is compiled, with a message that names the cause."""

import jax
import numpy as np
import pytest
from helpers import KEY

import synthbench_jax as sb

X = np.ones((4, 3))
LINEAR = sb.LinearDGP()
PIPELINE = sb.BenchPipeline(LINEAR)


def run_pipeline(dgp=LINEAR, *corruptors, n_features=3):
    return sb.BenchPipeline(dgp, corruptors).run(4, n_features)


CASES = [
    (lambda: sb.LinearDGP(complexty="low"), "complexty.*Did you mean 'complexity'"),
    (lambda: sb.RandomNeuralDGP(complexity="low"), "unexpected keyword argument 'complexity'"),
    (lambda: LINEAR.replace(noise=1), "noise"),
    (lambda: sb.LinearDGP("extreme"), "complexity.*low.*extreme"),
    (lambda: sb.LinearDGP(task_type="x"), "task_type.*regression.*'x'"),
    (lambda: sb.LinearDGP(n_classes=1), "n_classes.*between 2 and 1024.*1"),
    (lambda: sb.LinearDGP(n_classes=2.5), "n_classes must be an int"),
    (lambda: sb.LinearDGP(n_classes=3, task_type="regression"), "n_classes=3.*regression"),
    (lambda: sb.LinearDGP(class_weight=1.0), r"class_weight.*\(0, 1\).*1.0"),
    (lambda: sb.LinearDGP(class_weight=0.3, n_classes=3), "class_weight=0.3.*n_classes=3"),
    (lambda: sb.LinearDGP(class_weight=[0.2, 0.3]), "sum to 1.*0.5"),
    (lambda: sb.LinearDGP(class_weight=[0.2, 0.3, 0.5]), "3 entries.*n_classes=2"),
    (lambda: sb.LinearDGP(class_weight="even"), "balanced.*even"),
    (lambda: sb.LinearDGP(random_state=-1), "random_state.*-1"),
    (lambda: sb.LinearDGP(random_state=True), "random_state must be an int"),
    (lambda: sb.LinearDGP(dtype="float16"), "dtype.*float16"),
    (lambda: sb.LinearDGP(shuffle_features="no"), "shuffle_features"),
    (lambda: sb.LinearDGP(noise_std=-1), "noise_std.*-1"),
    (lambda: sb.LinearDGP(noise_std=0, n_classes=3), r"noise_std.*\(0"),
    (lambda: sb.LinearDGP(snr=float("nan")), "snr.*nan"),
    (lambda: sb.LinearDGP(snr=1, noise_std=1), "noise_std and snr"),
    (lambda: sb.LinearDGP(target_bayes_error=0.1), "needs task_type='classification'"),
    (lambda: sb.LinearDGP(coef=[1, np.nan]), "coef.*finite"),
    (lambda: run_pipeline(sb.LinearDGP(coef=[1, 2])), r"coef.*\(3,\).*\(2,\)"),
    (lambda: run_pipeline(sb.LinearDGP(coef=[1, 2, 3], n_classes=3)), r"coef.*\(3, 3\)"),
    (lambda: sb.LinearDGP(features=0.5), "features must be AR1"),
    (lambda: sb.AR1(1), r"rho.*\(-1, 1\)"),
    (
        lambda: run_pipeline(sb.LinearDGP(features=sb.Equicorrelated(-0.5))),
        "positive definite.*n_features=3",
    ),
    (lambda: sb.Covariance([[1, 2], [2, 1]]), "positive definite"),
    (lambda: sb.Covariance([[1, 1], [1, 1]]), "positive definite"),
    (lambda: sb.Covariance([[1, 0.5], [0, 1]]), "symmetric"),
    (lambda: sb.Covariance([1, 2]), "square"),
    (lambda: run_pipeline(sb.LinearDGP(features=sb.Covariance(np.eye(2)))), "n_features=3"),
    (lambda: sb.SparseDGP(0), "k must be at least 1"),
    (lambda: run_pipeline(sb.SparseDGP(4)), "k=4.*n_features=3"),
    (lambda: sb.RandomNeuralDGP(2, 0), "hidden_size"),
    (lambda: run_pipeline(sb.PolynomialDGP(), n_features=1), "at least 2 features.*n_features=1"),
    (lambda: run_pipeline(sb.FriedmanDGP(), n_features=4), "at least 5 features"),
    (lambda: sb.FriedmanDGP(4), "function.*4"),
    (lambda: sb.FriedmanDGP(n_classes=3), "n_classes=2"),
    (lambda: sb.GeometricDGP(features=sb.AR1(0.5)), "lie on curves"),
    (lambda: sb.GeometricDGP(n_classes=3), "moons"),
    (lambda: sb.GeometricDGP(task_type="regression"), "classification"),
    (lambda: sb.GeometricDGP(snr=2), "no signal"),
    (lambda: sb.OutlierCorruptor("severe"), "severity.*severe"),
    (lambda: sb.OutlierCorruptor(proportion=1.5), r"proportion.*\[0, 1\].*1.5"),
    (lambda: sb.OutlierCorruptor(proportion="0.1"), "proportion must be a number"),
    (lambda: sb.OutlierCorruptor(magnitude_range=(3, 1)), "magnitude_range"),
    (lambda: sb.OutlierCorruptor(columns=[1, 1]), "at most once"),
    (lambda: sb.OutlierCorruptor(columns=1), "columns must be a list"),
    (lambda: sb.OutlierCorruptor(columns=[True, False]), "columns must be an int"),
    (lambda: run_pipeline(LINEAR, sb.OutlierCorruptor(columns=[2, -1])), "at most once"),
    (lambda: run_pipeline(LINEAR, sb.OutlierCorruptor(columns=[3])), "index 3.*3 columns"),
    (lambda: sb.MeasurementNoiseCorruptor(noise_level=-1), "noise_level.*-1"),
    (lambda: sb.CategoricalCorruptor(n_bins=1), "n_bins.*1"),
    (lambda: sb.LabelNoiseCorruptor(float("nan")), "noise_rate.*nan"),
    (lambda: sb.MissingDataCorruptor(mechanism="mar", columns=[0, 1]), "pivot.*columns"),
    (
        lambda: run_pipeline(LINEAR, sb.MissingDataCorruptor("low", None, [2], "mar", -1)),
        "pivot.*columns",
    ),
    (lambda: sb.MissingDataCorruptor(mechanism="mar", pivot_col="y").corrupt(X, {}, 0), "y=y"),
    (lambda: sb.OutlierCorruptor().corrupt(X[0], {}, 0), r"shape \(n, p\)"),
    (lambda: sb.OutlierCorruptor().corrupt([["a"]], {}, 0), "real numbers"),
    (lambda: sb.OutlierCorruptor()(KEY, X), "Dataset"),
    (
        lambda: sb.LabelNoiseCorruptor().corrupt_labels(
            X, [0, 1, -1, 1], {"dgp_params": {"n_classes": 2}}, 0
        ),
        r"labels \[0, 1\].*-1",
    ),
    (lambda: sb.BenchPipeline(sb.LinearDGP), "DGP instance"),
    (
        lambda: sb.BenchPipeline(LINEAR, [sb.LabelNoiseCorruptor()]),
        r"corruptors\[0\].*BaseCorruptor",
    ),
    (lambda: sb.BenchPipeline(LINEAR, sb.OutlierCorruptor()), "must be a list"),
    (lambda: PIPELINE.run(0), "n_samples.*at least 1.*0"),
    (lambda: PIPELINE.run(5.0), "n_samples must be an int"),
    (lambda: PIPELINE.run(5, 3, 2**64), "random_state"),
    (lambda: PIPELINE.run(5, 3, None), "random_state must be an int"),
    (lambda: PIPELINE.run(5, replicate=-1), "replicate"),
    (lambda: PIPELINE.replicates(0, 5), "n_replicates"),
    (lambda: PIPELINE.batches(5, 0), "n_samples"),
    (lambda: PIPELINE.batches(5, 5, start=2**32 - 2), r"2\*\*32"),
    (lambda: LINEAR(0, 5, 3), "key must be one JAX key"),
    (lambda: jax.jit(lambda n: LINEAR(KEY, n, 3))(5), "n_samples.*static"),
    (lambda: jax.jit(lambda seed: PIPELINE.run(5, 3, seed))(5), "cannot be traced"),
]


@pytest.fixture(autouse=True)
def compile_clean_data_program():
    """A corruptor's columns are checked while the DGP's program compiles on another thread."""
    run_pipeline(LINEAR)


@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_invalid_input_raises_before_compiling(call, message, compiles):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert not compiles


def test_misused_params_raise():
    params = LINEAR.init(KEY, 3)
    for call, message in [
        (lambda: LINEAR.signal(params, np.ones((4, 6))), r"\(n, 3\).*X_clean"),
        (lambda: LINEAR.proba(params, X), "classification"),
        (lambda: sb.bayes_error(LINEAR, params), "classification"),
        (lambda: sb.LinearDGP(n_classes=2).proba(params, X), "class_weight.*calibrate"),
        (lambda: sb.LinearDGP(n_classes=2).proba(params.replace(noise_std=1.0), X), "params.cuts"),
        (lambda: sb.sobol_indices(sb.GeometricDGP(), params, KEY), "signal"),
        (lambda: params.replace(coefs=1), "Did you mean 'coef'"),
        (lambda: LINEAR.importances(PIPELINE.replicates(2, 4, 3).params), "2 functions.*vmap"),
        (lambda: LINEAR(jax.random.split(KEY), 5, 3), "one JAX key"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
