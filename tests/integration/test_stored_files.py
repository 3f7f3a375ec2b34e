"""Files from an earlier release that involve user-defined code or unstandardized columns."""

import shutil

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import stored_designs
import stored_user_code
from helpers import assert_same_data
from paths import DATA_DIRECTORY

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.cli import main


def assert_close_results(study, expected):
    """Assert that two studies agree, up to rounding that differs between processors."""
    pd.testing.assert_frame_equal(study.to_pandas(), expected.to_pandas(), rtol=1e-4, atol=1e-5)


def test_stored_checkpoint_with_user_code_loads():
    frame = sb.Study.load(DATA_DIRECTORY / "format2-user-checkpoint").to_pandas()
    assert frame.ok.all()
    assert frame.groupby(["condition", "method"]).size().to_dict() == {
        (condition, method): 8
        for condition in ("subclass", "function")
        for method in ("jax", "host")
    }


@pytest.mark.slow
def test_stored_checkpoint_with_user_code_resumes(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "format2-user-checkpoint", tmp_path / "checkpoint")
    stored = sb.Study.load(directory).to_pandas()
    resumed = stored_user_code.run_study(20, directory)
    assert_close_results(resumed, stored_user_code.run_study(20))
    reused = resumed.to_pandas().query("replicate < 8").reset_index(drop=True)
    pd.testing.assert_frame_equal(reused, stored, check_exact=True)
    assert_close_results(stored_user_code.run_study(20, directory), resumed)


@pytest.mark.slow
def test_stored_checkpoint_rejects_changed_user_code(tmp_path, monkeypatch):
    directory = shutil.copytree(DATA_DIRECTORY / "format2-user-checkpoint", tmp_path / "checkpoint")
    monkeypatch.setattr(stored_user_code, "THRESHOLD", 1.5)
    with pytest.raises(ValueError, match="'host'"):
        stored_user_code.run_study(20, directory)


@pytest.mark.parametrize("name", ["subclass", pytest.param("function", marks=pytest.mark.slow)])
def test_stored_metadata_with_user_code_replays(name):
    stored = sb.BenchResult.from_csv(DATA_DIRECTORY / f"format2-user-{name}.csv")
    assert_same_data(sb.replay(stored.metadata), stored)


@pytest.mark.parametrize("name", ["tree", "linear", "pivot", "outlier"])
def test_stored_dataset_with_unstandardized_columns_loads(name):
    path = DATA_DIRECTORY / f"format2-units-{name}.csv"
    stored, expected = sb.BenchResult.from_csv(path), pd.read_csv(path, dtype="float32")
    assert stored.X.shape == (20, 5)
    assert stored.metadata["stream_version"] == 1
    pd.testing.assert_frame_equal(stored.to_pandas(), expected)


def test_stored_checkpoint_with_unstandardized_columns_loads():
    frame = sb.Study.load(DATA_DIRECTORY / "format2-units-checkpoint").to_pandas()
    assert list(frame.condition.unique()) == list(stored_designs.make_conditions())
    for name, rows in frame.query("replicate == 2").groupby("condition"):
        stored = sb.BenchResult.from_csv(DATA_DIRECTORY / f"format2-units-{name}.csv")
        np.testing.assert_allclose(rows.estimate.iloc[0], stored.y.mean(), rtol=1e-5, atol=1e-6)
        column_means = np.nanmean(stored.X, axis=0)
        np.testing.assert_allclose(rows.column_means.dropna(), column_means, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["tree", "linear"])
def test_replay_of_a_changed_stream_raises_with_the_reason(name):
    stored = sb.BenchResult.from_csv(DATA_DIRECTORY / f"format2-units-{name}.csv")
    with pytest.raises(ValueError, match=r"stream_version 1.*columns with units.*0\.2\.0"):
        sb.replay(stored.metadata)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pivot", "outlier"])
def test_old_files_whose_data_is_unchanged_pass_verification(name):
    assert main(["replay", str(DATA_DIRECTORY / f"format2-units-{name}.csv")]) == 0


@pytest.mark.slow
def test_old_checkpoint_rejects_each_changed_condition_until_it_is_rerun(tmp_path):
    directory = shutil.copytree(
        DATA_DIRECTORY / "format2-units-checkpoint", tmp_path / "checkpoint"
    )
    conditions = stored_designs.make_conditions()
    for name, pipeline in conditions.items():
        with pytest.raises(ValueError, match=rf"condition '{name}' has changed.*rerun="):
            stored_designs.run_study(6, directory, {name: pipeline})
    tree_only = {"tree": conditions.pop("tree")}
    methods = {"mean": stored_designs.estimate_mean}
    rerun = sb.simulate(tree_only, methods, 6, 20, 5, 5, directory, rerun="tree")
    assert_close_results(rerun, stored_designs.run_study(6, conditions=tree_only))
    assert_close_results(stored_designs.run_study(6, directory, tree_only), rerun)
    with pytest.raises(ValueError, match="condition 'linear' has changed"):
        stored_designs.run_study(6, directory, {"linear": conditions["linear"]})


class TwoArms(sb.Outcome, key="test-two-arms"):
    task = "trial"

    def draw(self, params, f, X, noise):
        return f + (jnp.arange(len(X)) >= len(X) // 2).astype(f.dtype)


class Clusters(sb.FeatureLaw, key="test-cluster-index"):
    def from_normals(self, Z):
        return Z + (jnp.arange(len(Z)) // 10).astype(Z.dtype)[:, None]


class DropLabels(sb.BaseLabelCorruptor, key="test-drop-labels"):
    def apply(self, key, y, data):
        return jnp.full(y.shape, jnp.nan)


def make_linear_pipeline(marginal=None, **options):
    if marginal is not None:
        options["features"] = sb.Copula([marginal])
    return sb.BenchPipeline(sb.LinearDGP(coef=[1.0], **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pipeline", "reason"),
    [
        (make_linear_pipeline(dist.LogNormal(0, 1), snr=2), "snr"),
        (make_linear_pipeline(outcome=sb.Survival(dist.Weibull(9, 30_000**-9))), "rate"),
        (
            make_linear_pipeline(
                dist.Normal(-70, 1), outcome=sb.Survival(dist.Weibull(1, 1e30), 0.3)
            ),
            "censoring",
        ),
        (sb.BenchPipeline(sb.FunctionDGP(lambda X: jnp.exp(1.5 * X[:, 0]), snr=2)), "heavy-tailed"),
        (sb.BenchPipeline(sb.FunctionDGP(lambda X: X[:, 0] ** 2, snr=2)), None),
        (make_linear_pipeline(outcome=TwoArms()), "row index"),
        (make_linear_pipeline(features=Clusters()), "row index"),
        (make_linear_pipeline(class_weight=0.5).replace(label_corruptors=[DropLabels()]), "label"),
        (
            sb.BenchPipeline(
                sb.CausalDGP(sb.LinearDGP(), 1.0, features=sb.Copula([dist.Normal(5, 1)]))
            ),
            "LinearDGP",
        ),
        (
            make_linear_pipeline(
                dist.LogNormal(0, 1), outcome=sb.Survival(dist.Weibull(1, 1), 0.3)
            ),
            None,
        ),
    ],
)
def test_replay_detects_each_change_since_stream_version_1(pipeline, reason):
    result = pipeline.run(20, 1)
    assert_same_data(sb.replay(result.metadata), result)
    old_metadata = {**result.metadata, "stream_version": 1}
    if reason is None:
        assert_same_data(sb.replay(old_metadata), result)
        return
    with pytest.raises(ValueError, match=f"gives other data: .*{reason}"):
        sb.replay(old_metadata)
