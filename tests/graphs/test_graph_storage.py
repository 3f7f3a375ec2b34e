"""Graph data passes through corruptors, files and checkpoints."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from example_graphs import CLUSTER_TRIAL, assert_same_columns
from file_formats import load_result, save_result

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.cli import main

slow = pytest.mark.slow
PANEL = sb.GraphDGP(
    {
        "arm": sb.Assignment(level="subject"),
        "years": lambda time: time / 2,
        "smokes": dist.Bernoulli(0.3),
        "weight": dist.Normal(70, 10),
        "event": lambda weight: weight > 70,
        "days": lambda arm, years: dist.LogNormal(arm * years),
    },
    groups={"subject": sb.Groups(size=4, index="time")},
    target="days",
)


@slow
def test_corruptors_skip_assignments_and_times_by_default():
    corruptors = [sb.MeasurementNoiseCorruptor(), sb.MissingDataCorruptor(proportion=0.25)]
    data = sb.BenchPipeline(PANEL, corruptors).run(40)
    assert data.feature_names == ("arm", "years", "smokes", "weight", "time")
    assert np.isnan(data.X).sum(axis=0).tolist() == [0, 0, 10, 10, 0]
    assert (np.abs(data.X - data.X_clean) > 0).sum(axis=0).tolist() == [0, 0, 0, 30, 0]
    clean = PANEL.generate(40)
    X, _ = corruptors[1].corrupt(clean.X, clean.metadata, 0)
    assert np.isnan(X).sum(axis=0).tolist() == [0, 0, 10, 10, 0]


@pytest.mark.parametrize("extension", ["csv", "parquet", "json"])
def test_a_file_stores_the_long_format(tmp_path, extension):
    data, path = CLUSTER_TRIAL.generate(600), tmp_path / f"x.{extension}"
    save_result(data, path)
    pd.testing.assert_frame_equal(load_result(path).to_pandas(), data.to_pandas())
    assert main(["replay", str(path)]) == 0


@slow
def test_a_batch_file_stores_named_columns(tmp_path):
    batch = sb.BenchPipeline(PANEL).replicates(3, 8, n_test=4)
    batch.to_npz(tmp_path / "x.npz")
    batch.to_parquet(tmp_path / "x.parquet")
    assert_same_columns(sb.Replicates.from_npz(tmp_path / "x.npz"), batch)
    loaded = sb.Replicates.from_parquet(tmp_path / "x.parquet")
    np.testing.assert_array_equal(loaded["days"], batch.y)
    pd.testing.assert_frame_equal(loaded[2].test.to_pandas(), batch[2].test.to_pandas())
    assert list(loaded[2].to_pandas())[-3:] == ["days", "event", "subject"]
    assert main(["replay", str(tmp_path / "x.npz")]) == 0


@slow
@pytest.mark.parametrize("extension", ["csv", "parquet", "json", "npz"])
def test_a_file_stores_a_graph_without_features(tmp_path, extension):
    path = str(tmp_path / f"x.{extension}")
    nodes = 'nodes={"y": {"key": "normal", "kind": "distribution"}}'
    assert main(["generate", "graph", "--set", nodes, "--samples", "9", "-o", path]) == 0
    assert main(["replay", path]) == 0


def fit_cluster_robust(seed, data):
    frame = data.to_pandas()
    fit = smf.ols("y ~ arm + age", frame).fit(cov_type="cluster", cov_kwds={"groups": frame.site})
    return {"estimate": fit.params["arm"], "se": fit.bse["arm"]}


@slow
def test_a_checkpoint_resumes_and_detects_an_edited_node(tmp_path):
    def run_study(dgp, replicate_count, checkpoint):
        methods = {"ols": sb.host(fit_cluster_robust)}
        return sb.simulate(dgp, methods, replicate_count, 600, checkpoint=checkpoint).to_pandas()

    run_study(CLUSTER_TRIAL, 2, tmp_path)
    resumed = run_study(CLUSTER_TRIAL, 4, tmp_path)
    pd.testing.assert_frame_equal(resumed, run_study(CLUSTER_TRIAL, 4, None))
    edited_nodes = {**CLUSTER_TRIAL.nodes, "y": lambda arm, effect: dist.Normal(effect * arm)}
    for changes in ({"parameters": {"effect": 1}}, {"nodes": edited_nodes}):
        with pytest.raises(ValueError, match="rerun"):
            run_study(CLUSTER_TRIAL.replace(**changes), 4, tmp_path)
