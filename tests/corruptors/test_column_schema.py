"""Corruptors on columns with units: discrete columns, dummies, and agreement between APIs."""

import copy
import shutil

import jax
import numpy as np
import pytest
import stored_designs
from helpers import assert_same_data
from paths import DATA_DIRECTORY

import synthbench_jax as sb
from synthbench_jax import dist
from synthbench_jax.cli import main
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.metadata import replay_config

FEATURES = sb.Copula(
    {
        "age": dist.Normal(60, 10),
        "smokes": dist.Bernoulli(0.3),
        "stage": dist.Categorical([0.5, 0.3, 0.2], dummies=True),
        "visits": dist.Poisson(3),
    }
)
DGP = sb.LinearDGP(coef=[0.1, 1, 0, 1, 0], features=FEATURES)
ROW_COUNT, SEED = 500, 4
CORRUPTORS = [
    sb.MeasurementNoiseCorruptor(),
    sb.CollinearityCorruptor(),
    sb.OutlierCorruptor(),
    sb.MissingDataCorruptor(pivot_col="stage"),
    sb.CategoricalCorruptor(),
    sb.MissingDataCorruptor(),
    sb.MissingDataCorruptor(columns=["stage"], mechanism="mnar"),
]


@pytest.fixture(scope="module")
def clean():
    return sb.BenchPipeline(DGP).run(ROW_COUNT, None, SEED)


@pytest.mark.case_table(slow=4)
@pytest.mark.parametrize("corruptor", CORRUPTORS, ids=repr)
def test_pure_calls_and_corrupt_match_the_pipeline(corruptor, clean):
    expected = sb.BenchPipeline(DGP, [corruptor]).run(ROW_COUNT, None, SEED)
    if corruptor.any_dtype:
        is_missing = np.isnan(expected.X)
        assert is_missing.any() and (is_missing[:, 2] == is_missing[:, 3]).all()
    else:
        np.testing.assert_array_equal(expected.X[:, 1:5], clean.X[:, 1:])
        assert expected.X.shape[1] == 5 + corruptor.appends
    if corruptor.key == "measurement_noise":
        assert (expected.X - clean.X)[:, 0].std() == pytest.approx(0.5 * 10, rel=0.1)

    key = sb.replicate_key(SEED)
    pure_result = corruptor(key, DGP(key, ROW_COUNT))
    assert_same_data(pure_result, expected)
    assert pure_result.feature_names == expected.feature_names
    for X in (clean.X, clean.to_pandas().drop(columns="__y__")):
        corrupted, metadata = corruptor.corrupt(X, clean.metadata, SEED)
        np.testing.assert_allclose(corrupted, expected.X, rtol=1e-5)
        for name in ("feature_retention", "effective_feature_importances"):
            assert metadata[name] == pytest.approx(expected.metadata[name], rel=1e-4)
        assert metadata["feature_names"] == expected.metadata["feature_names"]


def test_the_schema_follows_reordered_columns_through_two_calls(clean):
    frame = clean.to_pandas()[["stage_2", "visits", "age", "stage_1", "smokes"]]
    noisy, metadata = sb.MeasurementNoiseCorruptor().corrupt(frame, clean.metadata, 0)
    assert [name for name in frame if not noisy[name].equals(frame[name])] == ["age"]
    is_missing = sb.MissingDataCorruptor().corrupt(noisy, metadata, 0)[0].isna()
    assert is_missing.stage_1.equals(is_missing.stage_2)
    assert is_missing.stage_1.sum() == 75 and not is_missing.stage_1.equals(is_missing.smokes)


def test_a_missing_schema_is_derived_from_the_feature_distribution(clean):
    old_metadata = copy.deepcopy(clean.metadata)
    del old_metadata["column_schema"]
    corruptor = sb.MeasurementNoiseCorruptor()
    expected = corruptor.corrupt(clean.X, clean.metadata, 0)[0]
    np.testing.assert_array_equal(corruptor.corrupt(clean.X, old_metadata, 0)[0], expected)


def test_indicator_columns_are_discrete_in_a_frame_and_in_a_resampled_table(clean):
    frame = clean.to_pandas()[["age", "smokes", "stage_1", "stage_2", "visits"]]
    frame = frame.astype({"smokes": bool, "stage_1": int})
    noisy = sb.MeasurementNoiseCorruptor().corrupt(frame, {}, 0)[0]
    assert [name for name in frame if not noisy[name].equals(frame[name])] == ["age", "visits"]
    dgp = sb.LinearDGP(features=sb.Resampled(frame))
    data = jax.eval_shape(lambda key: dgp(key, 5), jax.random.key(0))
    assert data.column_schema.discrete == (1, 2, 3)


def test_discrete_columns_are_corrupted_only_when_listed(clean):
    noisy = sb.MeasurementNoiseCorruptor(columns=["visits"]).corrupt(clean.X, clean.metadata, 0)[0]
    assert (noisy != clean.X).any(axis=0).tolist() == [False] * 4 + [True]
    binary = sb.LinearDGP(features=sb.Copula(dist.Bernoulli(0.5)))
    with pytest.raises(
        TypeError, match=r"only continuous columns by default.*list them in columns"
    ):
        sb.BenchPipeline(binary, [sb.OutlierCorruptor()]).run(10, 3)


@pytest.mark.slow
def test_a_loaded_batch_keeps_its_schema(tmp_path):
    batch = sb.BenchPipeline(DGP).replicates(2, 20)
    batch.to_npz(tmp_path / "x.npz")
    schema = sb.Replicates.from_npz(tmp_path / "x.npz").data.column_schema
    assert (schema.discrete, schema.dummies) == ((1, 2, 3, 4), ((2, 3),))
    assert schema == batch.data.column_schema


@pytest.mark.slow
@pytest.mark.parametrize("name", ["outlier", "pivot"])
def test_legacy_metadata_replays_unchanged_and_its_checkpoint_is_rejected(name, tmp_path):
    path = DATA_DIRECTORY / f"format2-units-{name}.csv"
    stored = sb.BenchResult.from_csv(path)
    replayed = sb.replay(stored.metadata)
    assert_same_data(replayed, stored)
    assert_same_data(sb.replay(replayed.metadata), stored)
    assert main(["replay", str(path)]) == 0
    directory = shutil.copytree(
        DATA_DIRECTORY / "format2-units-checkpoint", tmp_path / "checkpoint"
    )
    with pytest.raises(ValueError, match=r"skipped_columns|mechanism"):
        stored_designs.run_study(5, directory, {name: stored_designs.make_conditions()[name]})


def test_legacy_default_columns_include_proxies():
    corruptors = [sb.CollinearityCorruptor(), sb.OutlierCorruptor(), sb.MissingDataCorruptor()]
    metadata = replay_config.build_config(
        DatasetRequest(sb.BenchPipeline(DGP, corruptors), 10, None, 0), 0
    )
    assert list(sb.BenchPipeline.from_metadata(metadata).corruptors) == corruptors
    del metadata["column_schema"], metadata["skipped_columns"]
    columns = [
        corruptor.columns for corruptor in sb.BenchPipeline.from_metadata(metadata).corruptors
    ]
    assert columns == [tuple(range(5)), tuple(range(10)), None]
