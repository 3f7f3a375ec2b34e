"""The `truth=` argument of a study's reports."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from shared_study import PIPELINE

import synthbench_jax as sb

TRUTH = {"a": 0.5, "b": -1.0}


def make_method(labels=None, truth=None, scale=1):
    """Return a host method with one estimate for each label, which raises on some replicates."""

    def estimate_means(seed, data):
        if data.X[0, 0] > 1:
            raise ArithmeticError("too large")
        means = dict(zip("ab", data.X[: len(data.y) // scale, :2].mean(0), strict=True))
        estimate = means["a"] if labels is None else {label: means[label] for label in labels}
        return {"estimate": estimate, "se": 0.3} | ({} if truth is None else {"truth": truth})

    return sb.host(estimate_means)


def run_study(conditions=PIPELINE, n_samples=12, **methods):
    return sb.simulate(conditions, methods, 30, n_samples, 3)


@pytest.fixture(scope="module")
def scalar_study():
    conditions = sb.grid(lambda effect, noise: PIPELINE, effect=[1, 2], noise=["low", "high"])
    return run_study(conditions, [11, 12], plain=make_method(), own=make_method(truth=7.0))


@pytest.fixture(scope="module")
def labelled_study():
    return run_study(full=make_method("ab"), half=make_method("ab", scale=2))


@pytest.mark.parametrize(
    "truth",
    [
        TRUTH,
        {"b": -1, "a": sb.Estimate(0.5, 0.1)},
        pd.Series(TRUTH).iloc[::-1],
        (0.5, -1),
        np.array([[0.5, -1]]),
        [sb.Estimate(0.5, 0.1), sb.Estimate(-1, 0.1)],
        sb.Estimate(TRUTH, {"a": 0.1, "b": 0.1}),
        lambda: sb.Estimate(jnp.array([0.5, -1]), jnp.ones(2)),
    ],
)
def test_each_form_equals_a_truth_that_the_method_returns(labelled_study, truth):
    expected = run_study(full=make_method("ab", TRUTH), half=make_method("ab", TRUTH, 2))
    pd.testing.assert_frame_equal(labelled_study.summary(truth=truth), expected.summary())
    actual = labelled_study.compare("full", truth=truth)
    pd.testing.assert_frame_equal(actual, expected.compare("full"))


@pytest.mark.parametrize("truth", [2, jnp.float32(2), sb.Estimate(2.0, 0.1), {0: 2}, {"0": 2}, [2]])
def test_a_method_keeps_its_own_truth(scalar_study, truth):
    bias = scalar_study.summary(truth=truth).query("measure == 'bias'").groupby("method").value
    np.testing.assert_allclose(bias.get_group("plain"), bias.get_group("own") + 5)


@pytest.mark.parametrize("reference", [None, "full"])
def test_an_omitted_quantity_has_the_rows_that_it_has_without_truth(labelled_study, reference):
    def compute_rows(truth, query):
        study = labelled_study
        frame = study.compare(reference, truth=truth) if reference else study.summary(truth=truth)
        return frame.query(query).reset_index(drop=True)

    omitted_rows = compute_rows({"b": -1}, "quantity != 'b'")
    assert {"estimate", "failure_rate"} <= set(omitted_rows.measure)
    pd.testing.assert_frame_equal(omitted_rows, compute_rows(None, "quantity != 'b'"))
    pd.testing.assert_frame_equal(
        compute_rows({"b": -1}, "quantity == 'b'"), compute_rows(TRUTH, "quantity == 'b'")
    )


def test_a_function_is_called_once_for_each_combination_of_its_arguments(scalar_study):
    calls = []

    def compute_truth(effect, scale=10):
        calls.append(effect)
        return scale * effect

    rows = scalar_study.summary(truth=compute_truth).query("measure == 'bias'")
    assert calls == [1, 2]
    plain, own = (rows[rows.method == name] for name in ("plain", "own"))
    np.testing.assert_allclose(plain.value + 10 * plain.effect, own.value + 7)
    scalar_study.table(["bias", "mse"], where={"effect": 2}, reference="plain", truth=compute_truth)
    assert calls == [1, 2, 2]


def test_a_function_receives_the_identifying_columns(scalar_study):
    calls = []

    def record_arguments(n_samples, condition, *, method, **factors):
        calls.append((n_samples, condition, method, factors))
        return 0

    scalar_study.summary(truth=record_arguments)
    assert len(calls) == 8
    assert calls[0] == (11, "effect=1, noise=low", "plain", {"effect": 1, "noise": "low"})


def test_one_number_applies_to_a_selected_quantity(labelled_study):
    table = labelled_study.table("bias", where={"quantity": "b"}, truth=-1)
    assert table.equals(labelled_study.table("bias", where={"quantity": "b"}, truth=TRUTH))


def test_a_loaded_study_takes_a_truth_and_is_unchanged(labelled_study, tmp_path):
    labelled_study.save(tmp_path / "study.zip")
    loaded = sb.Study.load(tmp_path / "study.zip")
    pd.testing.assert_frame_equal(loaded.summary(truth=TRUTH), labelled_study.summary(truth=TRUTH))
    assert "truth" not in loaded.to_pandas()
    with pytest.raises(ValueError, match=r"'bias' needs a truth.*\['full', 'half'\].*truth="):
        loaded.table("bias")


@pytest.mark.parametrize(
    ("truth", "error_type", "message"),
    [
        (0.5, ValueError, r"one number, but method 'full' estimates the quantities \['a', 'b'\]"),
        (sb.Estimate(0.5, 0.1), ValueError, "has one number"),
        ([1, 2, 3], ValueError, "has 3 numbers"),
        ({"a": 1, "c": 2}, ValueError, r"label 'c'.*Allowed: \['a', 'b'\]"),
        ({"a": [1, 2]}, ValueError, "one number for each distinct label"),
        ({}, ValueError, "applies to no method"),
        ([1, np.nan], ValueError, "truth must be finite"),
        (lambda method: np.inf, ValueError, r"truth\(method='full'\) must be finite"),
        (lambda effect: 1, ValueError, r"parameter 'effect'.*'condition', 'n_samples', 'method'"),
        (lambda: None, TypeError, r"truth\(\) must be a real number"),
        ("0.5", TypeError, "must be a real number"),
        ([True, 1.0], TypeError, "must be a real number"),
    ],
)
def test_an_invalid_truth_raises(labelled_study, truth, error_type, message):
    with pytest.raises(error_type, match=message):
        labelled_study.summary(truth=truth)


def test_an_array_is_rejected_if_methods_order_their_labels_differently():
    study = run_study(forward=make_method("ab"), backward=make_method("ba"))
    with pytest.raises(ValueError, match="Use a dict by label"):
        study.summary(truth=[0.5, -1])
    assert study.compare("forward", truth={"b": -1}).query("measure == 'bias'").value.item() == 0


def test_a_truth_that_no_method_uses_raises():
    with pytest.raises(ValueError, match="applies to no method"):
        run_study(own=make_method(truth=7.0)).summary(truth=1)
    with pytest.raises(ValueError, match=r"no value for any quantity of \['plain'\]"):
        run_study(own=make_method("a", 7.0), plain=make_method("b")).summary(truth={"a": 1})
