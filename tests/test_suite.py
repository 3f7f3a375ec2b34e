"""Bundled and user-defined suites."""

import json

import pytest
from helpers import assert_same_data
from json_mutations import assert_success_or_concise_error, generate_mutations

import synthbench_jax as sb

ENTRY = {"label": "a", "dgp_key": "linear", "n_samples": 100, "n_features": 4, "random_state": 1}


@pytest.mark.slow
def test_bundled_suites_have_the_documented_datasets():
    assert sb.BenchSuite.list_suites() == ["easy-classification", "hard-regression"]
    easy_results, hard_results = (sb.BenchSuite(name).run() for name in sb.BenchSuite.list_suites())
    assert list(easy_results) == ["linear_low", "tree_low", "friedman_low"]
    for result in easy_results.values():
        assert result.X.shape == (500, 10)
        assert result.metadata["bayes_error_analytic"] < 0.05
    assert list(hard_results) == ["polynomial_high", "friedman_high", "additive_high"]
    for seed, result in enumerate(hard_results.values()):
        assert result.X.shape == (1000, 20)
        assert result.metadata["dgp_params"]["random_state"] == seed


def test_user_defined_spec_matches_its_pipeline(tmp_path):
    corruptors = [{"key": "missing_data", "params": {"severity": "low", "columns": [0]}}]
    path = tmp_path / "suite.json"
    path.write_text(json.dumps({"entries": [{**ENTRY, "corruptors": corruptors}]}), "utf-8-sig")
    pipeline = sb.BenchPipeline(sb.LinearDGP(), [sb.MissingDataCorruptor("low", columns=[0])])
    assert_same_data(sb.BenchSuite.from_json(path).run()["a"], pipeline.run(100, 4, 1))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("hard", "Unknown suite 'hard'"),
        ({}, "entries"),
        ({"entries": []}, "empty"),
        ({"entries": [ENTRY, ENTRY]}, "duplicate label 'a'"),
        ({"entries": [{**ENTRY, "n_feature": 3}]}, r"entries\[0\].*Did you mean 'n_features'"),
        ({"entries": [{**ENTRY, "dgp_key": "cubic"}]}, "dgp_key 'cubic'"),
        ({"entries": [{**ENTRY, "corruptors": [{"key": "outlier", "kwargs": {}}]}]}, "kwargs"),
        ({"entries": [{**ENTRY, "n_samples": 0}]}, r"entries\[0\].*n_samples"),
    ],
)
def test_invalid_spec_is_rejected(spec, message):
    with pytest.raises(ValueError, match=message):
        sb.BenchSuite(spec)


def test_mutated_spec_builds_or_raises_a_concise_error():
    entry = {
        "label": "a",
        "dgp_key": "linear",
        "dgp_kwargs": {
            "snr": 2,
            "class_weight": [0.5, 0.5],
            "coef": [1, 2],
            "dtype": "float32",
            "features": {"key": "covariance", "params": {"matrix": [[1, 0], [0, 1]]}},
        },
        "corruptors": [{"key": "outlier", "params": {"columns": [0], "magnitude_range": [1, 2]}}],
        "n_samples": 5,
        "n_features": 2,
        "random_state": 0,
    }
    for spec in generate_mutations({"name": "a", "entries": [entry]}):
        assert_success_or_concise_error(lambda spec=spec: sb.BenchSuite(spec))
