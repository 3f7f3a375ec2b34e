"""Recomputing stored replicates detects changes that are outside the user's code."""

import os
import sys
import warnings

import numpy as np
import pytest
from checkpoint_helpers import assert_resume_is_rejected
from shared_study import assert_same_study, simulate_study

import synthbench_jax as sb


@pytest.mark.parametrize("wrap_method", [lambda function: function, sb.host], ids=["jax", "host"])
def test_a_small_change_is_detected_next_to_a_large_estimate(tmp_path, monkeypatch, wrap_method):
    def add_shift(key, data):
        return {"estimate": data.X[0, :2] * 0.01 + np.float32([1e4, os.environ["SHIFT"]])}

    methods = {"m": wrap_method(add_shift)}
    monkeypatch.setenv("SHIFT", "0")
    simulate_study(30, tmp_path, methods=methods)
    monkeypatch.setenv("SHIFT", "0.001")
    assert_resume_is_rejected(tmp_path, "another ('estimate'|JAX program)", methods=methods)


def test_a_dependency_that_now_raises_leaves_the_checkpoint_unchanged(tmp_path, monkeypatch):
    def call_scipy(seed, data):
        from scipy import special

        return {"x": special.expit(data.y[0])}

    methods = {"m": sb.host(call_scipy)}
    simulate_study(30, tmp_path, methods=methods)
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert_resume_is_rejected(tmp_path, "now raises 'ModuleNotFoundError", 1000, methods=methods)


def test_failures_that_no_longer_occur_are_recomputed(tmp_path):
    def read_table(seed, data):
        if data.X[0, 0] > 1:
            (tmp_path / "table").read_text()
        return {"x": data.X[0, 0] + 1 / int(data.X[0, 0] > -1)}

    methods, checkpoint = {"m": sb.host(read_table)}, tmp_path / "checkpoint"
    errors = simulate_study(50, checkpoint, methods=methods).failures.error
    assert set(errors.str.partition(":")[0]) == {"FileNotFoundError", "ZeroDivisionError"}
    (tmp_path / "table").touch()
    expected = simulate_study(60, methods=methods)
    assert_same_study(simulate_study(60, checkpoint, methods=methods), expected)
    assert_same_study(sb.Study.load(checkpoint), expected)


def test_warnings_that_became_errors_are_a_change(tmp_path):
    def warn_if_large(seed, data):
        if data.X[0, 0] > 1:
            warnings.warn("stalled", UserWarning, stacklevel=1)
        return {"x": 1}

    methods = {"m": sb.host(warn_if_large)}
    with warnings.catch_warnings(action="default"):
        simulate_study(50, tmp_path, methods=methods)
    assert_resume_is_rejected(tmp_path, "now raises 'UserWarning: stalled'", methods=methods)


def test_a_changed_file_is_detected_through_a_rare_flag(tmp_path):
    def apply_stored_threshold(seed, data):
        threshold = float((tmp_path / "threshold").read_text())
        return {"x": data.y[0], "reject": abs(data.X[0, 0]) > threshold}

    checkpoint = tmp_path / "checkpoint"
    methods = {"a": sb.host(apply_stored_threshold), "b": sb.host(apply_stored_threshold)}
    (tmp_path / "threshold").write_text("1.96")
    simulate_study(300, checkpoint, methods=methods)
    (tmp_path / "threshold").write_text("1.645")
    assert_resume_is_rejected(checkpoint, r"another 'reject'.*rerun=\['a', 'b'\]", methods=methods)
