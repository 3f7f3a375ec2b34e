"""The results that a method may return, and how they become rows of the summary."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import to_float64
from shared_study import PIPELINE, assert_same_study

import synthbench_jax as sb


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda key, data: {"x": np.linalg.lstsq(data.X, data.y)[0]}, r"sb\.host"),
        (lambda key, data: {"x": float(data.y[0])}, r"sb\.host"),
        (lambda key, data: data.y, "Return a dict"),
        (sb.host(lambda seed, data: None), "Return a dict"),
        (sb.host(lambda seed, data: {"x": "text"}), "real number"),
        (sb.host(lambda seed, data: {"x": data.y[data.y > 0]}), "same names and shapes"),
        (lambda key, data: {"estimate": data.y, "se": data.y[:2]}, "same shape"),
        (lambda key, data: {"se": 1.0}, "'se' without 'estimate'"),
        (lambda key, data: {"method": 1.0}, "Choose another"),
        (lambda key, data: {"estimate": 1.0, "null": 1.0}, "'null' without 'se'"),
        (lambda key, data: {"estimate": data.y, "p_value": 0.5}, "another name"),
        (lambda key, data: {"estimate": {"a": 1.0}, "truth": {"b": 1.0}}, "cannot be matched"),
        (sb.host(lambda seed, data: {"x": pd.Series([1, 2], ["a", "a"])}), "a unique label"),
        (sb.host(lambda seed, data: {"x": {str(seed): 1}}), "same names and shapes"),
        ("ols", "must be a function"),
    ],
)
def test_an_invalid_method_raises_an_error_with_the_fix(method, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb.simulate(PIPELINE, {"m": method}, 30, 12, 3)


def simulate_and_summarize(method, n_replicates=200):
    """Return the study of one method, and its summary indexed by quantity and measure."""
    study = sb.simulate(PIPELINE, {"m": method}, n_replicates, 12, 3)
    return study, study.summary().set_index(["quantity", "measure"])


@pytest.mark.parametrize("wrap_method", [lambda f: f, sb.host], ids=["jax", "host"])
def test_an_invalid_value_affects_only_the_measures_that_need_it(wrap_method):
    def return_some_invalid_values(key, data):
        xp = jnp if isinstance(data.X, jax.Array) else np
        a, b, c = data.X[0]
        return {
            "estimate": xp.stack([xp.where(a > 1, np.nan, a), b]),
            "se": xp.where(c > 1, -1.0, 1.0),
            "truth": 0.0,
            "precision": xp.where(b < 0, np.nan, b),
            "separated": a > 1,
        }

    study, rows = simulate_and_summarize(wrap_method(return_some_invalid_values))
    a, b, c = to_float64(PIPELINE.replicates(200, 12, 3).X[:, 0].T)
    is_ok = (a <= 1) & (b >= 0) & (c <= 1)
    expected = {
        (0, "bias"): a[a <= 1],
        (1, "bias"): b,
        (0, "model_se"): np.ones((c <= 1).sum()),
        (0, "coverage"): np.abs(a[(a <= 1) & (c <= 1)]) < 1.959964,
        (1, "coverage"): np.abs(b[c <= 1]) < 1.959964,
        (0, "precision"): b[b >= 0],
        (0, "separated"): a > 1,
    }
    for row, values in expected.items():
        assert rows.value[row] == pytest.approx(values.mean(), abs=1e-6), row
        assert rows.n_ok[row] == len(values), row
    assert rows.value[0, "failure_rate"] == (~is_ok).mean()
    assert study.failures.replicate.tolist() == np.flatnonzero(~is_ok).tolist()
    assert "se is negative; precision is not finite" in set(study.failures.error)


def test_a_study_continues_if_se_is_always_nan_but_stops_if_estimate_is():
    _, rows = simulate_and_summarize(
        lambda key, data: {"estimate": data.y[0], "se": np.nan, "truth": 0.0}
    )
    assert rows.n_ok[0, "bias"] == 200
    with pytest.raises(RuntimeError, match="estimate is not finite"):
        simulate_and_summarize(lambda key, data: {"estimate": data.y[0] * np.nan, "truth": 0.0})


def test_bias_is_the_mean_error_and_error_slope_needs_a_varying_truth():
    def return_varying_truths(key, data):
        mean = data.y.mean()
        return {
            "estimate": jnp.stack([mean + 1, mean]),
            "truth": jnp.stack([mean, (data.y - mean).mean()]),
        }

    _, rows = simulate_and_summarize(return_varying_truths)
    assert rows.value[0, "bias"] == pytest.approx(1, abs=1e-6)
    assert (0, "error_slope") in rows.index
    assert list(rows.loc[1].index) == [
        "bias",
        "median_bias",
        "empirical_se",
        "mse",
        "rmse",
        "median_absolute_error",
    ]


def test_rejection_rate_uses_the_returned_null_or_p_value():
    def estimate_ratio(key, data):
        log_ratio = data.X[0, 0] / 4
        bounds = {
            "lower": jnp.exp(log_ratio - 1.959964 / 4),
            "upper": jnp.exp(log_ratio + 1.959964 / 4),
        }
        return {"estimate": jnp.exp(log_ratio), "truth": 1.0, "null": 1.0, **bounds}

    def compute_p_value(key, data):
        return {"p_value": 2 * jax.scipy.stats.norm.sf(jnp.abs(data.X[0, 0]))}

    z = to_float64(PIPELINE.replicates(2000, 12, 3).X[:, 0, 0])
    for method in (estimate_ratio, compute_p_value):
        assert (
            simulate_and_summarize(method, 2000)[1].value[0, "rejection_rate"]
            == (np.abs(z) > 1.959964).mean()
        )


def test_a_result_named_rmse_replaces_the_measure():
    _, rows = simulate_and_summarize(
        lambda key, data: {"estimate": data.y[0], "truth": 0.0, "rmse": 7.0}
    )
    assert rows.value[0, "rmse"] == 7


def test_labelled_quantities_are_matched_by_label(tmp_path):
    def return_labelled_results(seed, data):
        truth = pd.Series({"a": 1.0, "b": 4.0, "c": 7.0, "unused": 0.0})
        estimate = (truth[:3] + pd.Series({"a": 0.1, "b": 0.2, "c": 0.3})).sample(frac=1)
        proportions = {"retained": 1.0, "dropped": 0.0}
        return {
            "estimate": estimate,
            "truth": truth[::-1],
            "se": 1.0,
            "n": 3,
            "proportions": proportions,
        }

    study, rows = simulate_and_summarize(sb.host(return_labelled_results), 50)
    bias = rows.xs("bias", level="measure").value
    assert bias.to_dict() == pytest.approx({"a": 0.1, "b": 0.2, "c": 0.3})
    assert (rows.value["0", "n"], rows.value["retained", "proportions"]) == (3, 1)
    table = study.to_pandas()
    assert table.groupby("quantity").truth.max().dropna().to_dict() == {"a": 1, "b": 4, "c": 7}
    assert table.dropna(subset="n")[["quantity", "n"]].to_numpy().tolist() == [["0", 3]] * 50
    study.save(tmp_path / "study.zip")
    assert_same_study(sb.Study.load(tmp_path / "study.zip"), study)


@pytest.mark.parametrize(
    ("estimate", "truth", "bias"),
    [
        (pd.Series({"a": 1.0, "b": 5.0}), [1, 3], {"a": 0, "b": 2}),
        (pd.Series({"a": 1.0, "b": 5.0}), pd.Series([1, 3]), {"a": 0, "b": 2}),
        (pd.Series([1.0, 5.0])[::-1], pd.Series([1, 3]), {0: 0, 1: 2}),
        (pd.Series([1.0, 5.0]), pd.Series([1, 3])[::-1], {0: 0, 1: 2}),
        ([1, 5], {"a": 1, "b": 3}, {"a": 0, "b": 2}),
        (pd.Series([None, 5], dtype="Int64"), 3, {1: 2}),
        (np.ma.array([1, 5], mask=[True, False]), 3, {1: 2}),
        (
            pd.DataFrame({"x": [1.0], "y": [5.0]}),
            pd.DataFrame({"y": [3], "x": [1]}),
            {"0, x": 0, "0, y": 2},
        ),
    ],
)
def test_results_may_be_series_dicts_masked_arrays_or_dataframes(estimate, truth, bias):
    _, rows = simulate_and_summarize(
        sb.host(lambda seed, data: {"estimate": estimate, "truth": truth}), 3
    )
    assert rows.xs("bias", level="measure").value.to_dict() == bias


def test_mismatched_numeric_labels_are_not_matched_by_position():
    result = {"estimate": pd.Series([1.0, 5.0]), "truth": pd.Series({1: 1.0, 2: 5.0})}
    with pytest.raises(ValueError, match=r"'truth' with the labels \[1, 2\], which cannot be"):
        simulate_and_summarize(sb.host(lambda seed, data: result), 3)


def test_a_scalar_result_appears_once_per_replicate_among_vector_results():
    def return_mixed_shapes(seed, data):
        return {"estimate": data.X[0], "truth": 0, "loss": data.y[0], "pair": data.y[:2]}

    study, rows = simulate_and_summarize(sb.host(return_mixed_shapes), 150)
    table = study.to_pandas()
    assert table[["estimate", "truth", "loss", "pair"]].count().tolist() == [450, 450, 150, 300]
    assert set(table.dropna(subset="loss").quantity) == {0}
    assert table.loss.sem() == pytest.approx(rows.mcse[0, "loss"], rel=1e-5)
