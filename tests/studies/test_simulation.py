"""`simulate`: the data that methods receive, their failures, and their compilation."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from script_process import run_script
from shared_study import PIPELINE, fit_ols, report_first_element, report_or_raise

import synthbench_jax as sb


def test_ols_measures_match_theory():
    summary = sb.simulate(PIPELINE, {"ols": fit_ols}, 100_000, [12, 40], 3).summary()
    assert list(summary) == [
        "condition",
        "n_samples",
        "method",
        "quantity",
        "measure",
        "value",
        "mcse",
        "n_ok",
    ]
    assert set(summary.n_ok) == {100_000}
    for n, rows in summary.groupby("n_samples"):
        expected_values = {
            "bias": 0,
            "coverage": 0.95,
            "mse": 4 / (n - 4),
            "model_se": (4 / (n - 4)) ** 0.5,
            "test_mse": 4 * (1 + 3 / (n - 4)),
        }
        for measure, expected in expected_values.items():
            measure_rows = rows[rows.measure == measure]
            assert len(measure_rows) == (1 if measure == "test_mse" else 3)
            assert ((measure_rows.value - expected).abs() < 3.5 * measure_rows.mcse).all(), measure
        assert rows.query(
            "measure == 'rejection_rate' and quantity == 1"
        ).value.item() == pytest.approx(0.05, abs=0.003)


@pytest.mark.slow
def test_methods_that_factorize_large_matrices_terminate():
    assert float(run_script("solve_large_ridge_systems.py")) < 1e-4


def test_methods_receive_the_pipeline_replicates_and_failures_are_counted():
    def overwrite_features(seed, data):
        data.X[:] = 0
        return {"x": data.X_clean[0, 0]}

    def return_inf_if_large(key, data):
        return {"x": jnp.where(data.X[0, 0] > 1, jnp.inf, data.X[0, 0])}

    methods = {
        "overwriting": sb.host(overwrite_features),
        "fragile": sb.host(report_or_raise),
        "jax": report_first_element,
        "infinite": return_inf_if_large,
    }
    study = sb.simulate({"only": PIPELINE}, methods, 600, 12, 3, random_state=4)
    x = np.asarray(PIPELINE.replicates(600, 12, 3, 4).X[:, 0, 0])
    table, summary = study.to_pandas(), study.summary()
    for name, rows in table.groupby("method"):
        is_ok = (x <= 1) | (name in ("overwriting", "jax"))
        np.testing.assert_array_equal(rows.ok, is_ok)
        np.testing.assert_allclose(rows.x[is_ok], x[is_ok], atol=1e-6)
        assert set(summary[summary.method == name].n_ok) == {is_ok.sum()}
    for name, error in [("fragile", "ArithmeticError: too large"), ("infinite", "x is not finite")]:
        failures = study.failures[study.failures.method == name]
        assert (failures.replicate.tolist(), set(failures.error)) == (
            np.flatnonzero(x > 1).tolist(),
            {error},
        )
    assert summary.query("measure == 'failure_rate'").value.tolist() == [(x > 1).mean()] * 2

    draws = table[table.method == "jax"].draw.to_numpy()
    assert abs(np.corrcoef(draws, x)[0, 1]) < 0.15
    assert draws[77] == int(
        jax.random.poisson(sb.method_key(sb.replicate_key(4, 77), "jax"), 1000.0)
    )


def test_a_method_that_always_fails_stops_the_study_with_its_traceback():
    def raise_key_error(seed, data):
        return {}["absent"]

    with pytest.raises(
        RuntimeError,
        match=r"(?s)'broken' failed on each of its first 20.*in raise_key_error.*KeyError",
    ):
        sb.simulate(PIPELINE, {"broken": sb.host(raise_key_error)}, 10**6, 12, 3)


def test_a_method_that_fails_in_one_condition_only_is_reported_there():
    conditions = {
        "missing": PIPELINE.replace(corruptors=[sb.MissingDataCorruptor()]),
        "complete": PIPELINE,
    }
    summary = sb.simulate(
        conditions, {"m": lambda key, data: {"mean": data.X.mean()}}, 50, 12, 3
    ).summary()
    assert summary[["condition", "measure", "n_ok"]].to_numpy().tolist() == [
        ["missing", "failure_rate", 0],
        ["complete", "mean", 50],
    ]


@pytest.mark.parametrize(
    "make_scale", [float, lambda x: np.full(5000, x), lambda x: jnp.full(5000, x)]
)
def test_a_changed_closure_variable_invalidates_the_compile_cache(compiles, make_scale):
    def return_scale(key, data):
        return {"value": jax.jit(lambda: jnp.ravel(scale)[-1])()}

    for number in (1.0, 2.0):
        scale = make_scale(number)
        assert sb.simulate(PIPELINE, {"m": return_scale}, 5, 12, 3).summary().value.item() == number
    compiles.clear()
    sb.simulate(PIPELINE, {"m": return_scale}, 5000, 12, 3, random_state=9)
    assert not compiles


def test_methods_that_read_different_fields_do_not_share_a_program():
    pipeline = PIPELINE.replace(label_corruptors=[sb.LabelNoiseCorruptor(noise_std=5)])
    batch = pipeline.replicates(30, 12, 3)
    for field in ("y", "y_clean", "signal"):
        study = sb.simulate(
            pipeline, {"m": lambda key, data, name=field: {"v": getattr(data, name)[0]}}, 30, 12, 3
        )
        np.testing.assert_allclose(study.to_pandas().v, getattr(batch, field)[:, 0], atol=1e-5)


def test_a_method_is_traced_for_each_shape_and_conditions_share_its_program(compiles):
    traced_shapes = []

    def record_shape(key, data):
        traced_shapes.append(data.X.shape)
        return {"x": data.X[0, 1] + 17}

    conditions = {str(sd): PIPELINE.dgp.replace(noise_std=sd) for sd in range(1, 9)}
    sb.simulate(PIPELINE, {"m": report_first_element}, 5, [12, 40], 3)
    compiles.clear()
    sb.simulate(conditions, {"m": record_shape}, 5, [12, 40], 3)
    assert (traced_shapes, len(compiles)) == ([(12, 3), (12, 3), (40, 3)], 2)


GLOBAL_RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.laplace(),
        lambda: np.random.rand() < 2,
        lambda: random.random(),
        lambda: GLOBAL_RNG.integers(2),
        lambda: np.random.default_rng().laplace(size=5000).mean(),
        lambda: stats.laplace.rvs(),
    ],
)
def test_a_jax_method_that_draws_outside_jax_raises_and_leaves_rng_state_unchanged(draw):
    initial_state = np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()
    with pytest.raises(TypeError, match=r"'private' draws.*sb\.host"):
        sb.simulate(
            PIPELINE, {"private": lambda key, data: {"m": data.y.mean() + float(draw())}}, 30, 12, 3
        )
    assert (
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        random.getstate(),
    ) == initial_state


def test_a_jax_method_may_use_a_seeded_numpy_generator():
    def draw_with_fixed_seed(key, data):
        return {"m": np.random.default_rng(3).normal()}

    value = sb.simulate(PIPELINE, {"m": draw_with_fixed_seed}, 5, 12, 3).summary().value.item()
    assert value == pytest.approx(np.random.default_rng(3).normal())


def test_constructing_a_study_from_a_path_suggests_load():
    with pytest.raises(TypeError, match=r"Study\.load\('results'\)"):
        sb.Study("results")
