"""The invariants that every registered DGP satisfies, for every task type."""

import json
import pickle

import jax
import numpy as np
import pytest
from helpers import CASES, KEY, assert_same_data_and_params, make_dgp, to_float64

import synthbench_jax as sb

N, P = 200_000, 6


@pytest.mark.case_table(quick=3, slow=len(CASES))
@pytest.mark.parametrize(("key", "task"), CASES)
def test_every_dgp_satisfies_the_contract(key, task):
    dgp = make_dgp(key, task, random_state=5)
    result = sb.BenchPipeline(dgp).run(N, P, random_state=1)
    params, metadata = result.params, result.metadata

    assert (result.X.shape, result.X.dtype) == ((N, P), np.float32)
    assert (result.y.shape, result.y.dtype) == (
        (N,),
        np.float32 if task == "regression" else np.int32,
    )
    assert np.isfinite(result.X).all()
    assert json.loads(json.dumps(metadata, allow_nan=False)) == metadata
    assert sum(metadata["signal_feature_importances"].values()) == 1.0
    np.testing.assert_array_equal(sb.replay(metadata).y, result.y)
    assert type(dgp)(**dgp.get_params()) == pickle.loads(pickle.dumps(dgp)) == dgp

    importances, support = jax.jit(lambda p: (dgp.importances(p), dgp.support(p)))(params)
    np.testing.assert_allclose(
        importances, list(metadata["signal_feature_importances"].values()), atol=1e-6
    )
    np.testing.assert_array_equal(support, np.asarray(importances) > 0)
    if key == "geometric":
        assert result.signal is None
        assert dgp.signal(params, result.X) is None
    else:
        X_perturbed = np.where(support, result.X, 3.0)
        np.testing.assert_allclose(
            dgp.signal(params, X_perturbed), result.signal, rtol=1e-5, atol=2e-5
        )

    if task == "regression":
        noise = to_float64(result.y) - result.signal
        assert noise.var() == pytest.approx(metadata["noise_variance"], rel=0.015)
        if metadata["snr"] is not None:
            assert metadata["snr"] == pytest.approx(
                to_float64(result.signal).var() / noise.var(), rel=0.06
            )
        return

    proba = to_float64(dgp.proba(params, result.X))
    np.testing.assert_allclose(proba.sum(1), 1, atol=1e-5)
    assert proba.min() >= 0
    for k, probability in enumerate(proba.T):
        for low, high in [(0, 0.05), (0.05, 0.3), (0.3, 0.7), (0.7, 0.95), (0.95, 1.01)]:
            rows = (probability >= low) & (probability < high)
            count_sd = np.sqrt((probability[rows] * (1 - probability[rows])).sum())
            assert abs((result.y[rows] == k).sum() - probability[rows].sum()) <= 4.5 * count_sd + 1
    np.testing.assert_allclose(np.bincount(result.y) / N, dgp.class_proportions, atol=0.009)
    error = (proba.argmax(1) != result.y).mean()
    assert error == pytest.approx(metadata["bayes_error_analytic"], abs=0.005)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize(("key", "task"), CASES)
def test_padded_calls_match_vmap_which_uses_highest_matmul_precision(key, task):
    pipeline = sb.BenchPipeline(make_dgp(key, task, noise_std=0.4))
    keys = jax.vmap(lambda i: sb.replicate_key(9, i))(np.arange(3, dtype=np.uint32))
    lowered = jax.jit(jax.vmap(lambda k: pipeline.dgp(k, 1301, P))).lower(keys)
    expected = lowered.compile()(keys)
    assert_same_data_and_params(pipeline.replicates(3, 1301, P, random_state=9), expected)
    assert_same_data_and_params(
        pipeline.run(1301, P, 9, replicate=2), jax.tree.map(lambda x: np.asarray(x)[2], expected)
    )

    matmul_lines = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert all("HIGHEST" in line for line in matmul_lines)
    assert matmul_lines or key not in ("neural", "linear")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "task"),
    [
        ("neural", "regression"),
        ("polynomial", "multiclass"),
        ("linear", "multiclass"),
        ("tree", "binary"),
        ("geometric", "binary"),
    ],
)
def test_gradients_through_calibration_match_finite_differences(key, task):
    def compute_loss(noise_std):
        dgp = make_dgp(key, task, noise_std=noise_std, dtype="float64")
        data = dgp(KEY, 40, 4)
        values = data.y if task == "regression" else dgp.proba(data.params, data.X)[:, 0]
        return (values**2).mean()

    with jax.enable_x64(True):
        compute_value_and_grad = jax.jit(jax.vmap(jax.value_and_grad(compute_loss)))
        values, gradients = map(np.asarray, compute_value_and_grad(np.array([0.6999, 0.7, 0.7001])))
    assert gradients[1] != 0
    assert gradients[1] == pytest.approx((values[2] - values[0]) / 0.0002, rel=1e-4)
