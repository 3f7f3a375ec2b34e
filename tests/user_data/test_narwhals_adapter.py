"""`corrupt` and `corrupt_labels` on Polars frames, and on sparse and Arrow view columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal as assert_polars_equal
from scipy import sparse

import synthbench_jax as sb

ROW_COUNT = 200
ROWS, RNG = np.arange(ROW_COUNT), np.random.default_rng(0)
POLARS_FRAME = pl.DataFrame(
    {
        "id": pl.Series([None, *(10**18 + ROWS[1:]).tolist()]),
        "income": RNG.normal(50_000, 20_000, ROW_COUNT),
        "rate": RNG.normal(0.01, 0.002, ROW_COUNT).astype(np.float32),
        "visits": pl.Series([*ROWS[1:].tolist(), None], dtype=pl.Int16),
        "site": [f"{index % 7:03}" for index in ROWS],
        "grade": pl.Series(["low", "high"] * 100, dtype=pl.Enum(["low", "high"])),
        "smokes": ROWS % 3 == 0,
        "day": [datetime.date(2020, 1, 1) + datetime.timedelta(int(index)) for index in ROWS],
    }
)
CORRUPTORS = [
    sb.MeasurementNoiseCorruptor(),
    sb.MissingDataCorruptor(),
    pytest.param(sb.CollinearityCorruptor(), marks=pytest.mark.slow),
    pytest.param(sb.CategoricalCorruptor(), marks=pytest.mark.slow),
    pytest.param(sb.OutlierCorruptor(), marks=pytest.mark.exhaustive),
    pytest.param(sb.MissingDataCorruptor(mechanism="mnar"), marks=pytest.mark.exhaustive),
]


def convert_to_pandas(frame):
    converted = frame.to_pandas(use_pyarrow_extension_array=True)
    return converted.assign(grade=frame["grade"].to_pandas())


@pytest.mark.parametrize("corruptor", CORRUPTORS, ids=repr)
def test_a_polars_frame_matches_a_pandas_frame(corruptor):
    result, metadata = corruptor.corrupt(POLARS_FRAME, {}, 0)
    expected, expected_metadata = corruptor.corrupt(convert_to_pandas(POLARS_FRAME), {}, 0)
    assert_polars_equal(
        result,
        pl.from_pandas(expected).cast({"grade": POLARS_FRAME.schema["grade"]}),
        check_exact=True,
    )
    assert metadata == expected_metadata
    assert result["id"].drop_nulls().is_unique().all() and result["id"].dtype == pl.Int64
    if corruptor.key == "measurement_noise":
        assert (result["income"] - POLARS_FRAME["income"]).std() == pytest.approx(10_000, rel=0.15)


def test_missing_polars_values_are_null_and_keep_their_dtype():
    frame = pl.DataFrame(
        {
            "^.*$": pl.Series([decimal.Decimal(int(index)) / 10 for index in ROWS]),
            "lists": [[int(index)] for index in ROWS],
            "records": [{"a": int(index)} for index in ROWS],
            "category": POLARS_FRAME["site"].cast(pl.Categorical),
            "zoned": POLARS_FRAME["day"].cast(pl.Datetime("ns", "Europe/Paris")),
            "time": [datetime.time(index % 24) for index in ROWS],
            "wide": pl.Series([10**30 + int(index) for index in ROWS], dtype=pl.Int128),
            "floats": [np.nan, *RNG.normal(size=ROW_COUNT - 1)],
        }
    )
    result = sb.MissingDataCorruptor(proportion=0.3).corrupt(frame, {}, 0)[0]
    assert result.schema == frame.schema
    for before, after in zip(frame, result, strict=True):
        assert after.null_count() in ((59, 60) if before.name == "floats" else (60,))
        assert after.drop_nulls().equals(before.filter(after.is_not_null()))


def test_an_arrow_table_gives_an_arrow_table():
    table = pa.table(
        {"id": POLARS_FRAME["id"].to_arrow(), "income": POLARS_FRAME["income"].to_numpy()}
    )
    result = sb.MissingDataCorruptor(proportion=0.3).corrupt(table, {}, 0)[0]
    assert (result.schema, result["income"].null_count) == (table.schema, 60)


@pytest.mark.parametrize("name", ["id", "site", "grade", "smokes", "day", "income"])
def test_polars_targets_keep_their_type(name):
    y = POLARS_FRAME[name] if name == "income" else POLARS_FRAME[name].gather(ROWS % 4)
    corruptor = sb.LabelNoiseCorruptor() if name == "income" else sb.LabelNoiseCorruptor(0.2)
    result = corruptor.corrupt_labels(POLARS_FRAME, y, {}, 0)[0]
    pandas_y = convert_to_pandas(POLARS_FRAME.with_columns(y))[name]
    expected = corruptor.corrupt_labels(POLARS_FRAME, pandas_y, {}, 0)[0]
    assert (result.name, result.dtype) == (name, y.dtype)
    assert result.to_list() == [None if pd.isna(x) else x for x in expected]
    assert (result != y).sum() == {"income": 200, "id": 30}.get(name, 40)
    assert corruptor.corrupt_labels(POLARS_FRAME, y.to_frame(), {}, 0)[0].equals(result.to_frame())


@pytest.mark.parametrize("corruptor", CORRUPTORS, ids=repr)
def test_sparse_and_view_columns_match_dense_ones(corruptor):
    dense = pd.DataFrame(
        {
            "dose": np.where(ROWS % 2, RNG.normal(size=ROW_COUNT), 0),
            "count": ROWS % 5 * (ROWS % 2),
            "flag": ROWS % 3 == 0,
            "site": POLARS_FRAME["site"].to_list(),
        }
    )
    view = pd.arrays.ArrowExtensionArray(pa.array(dense.site.tolist(), pa.string_view()))
    dtypes = {"dose": pd.SparseDtype(float, 0.0), "count": "Sparse[int]", "flag": "Sparse[bool]"}
    frame = dense.astype(dtypes).assign(site=view)
    result, expected = (corruptor.corrupt(X, {}, 0)[0] for X in (frame, dense))
    assert (result.dose.dtype, result.site.dtype) == (frame.dose.dtype, frame.site.dtype)
    for name in expected:
        values = [[None if pd.isna(x) else x for x in X[name].array] for X in (result, expected)]
        assert values[0] == values[1], name


def test_sparse_and_view_labels_keep_their_dtype():
    view = pd.arrays.ArrowExtensionArray(pa.array(["no", "yes"] * 100, pa.string_view()))
    for y in (pd.Series(view), pd.Series(ROWS % 2, dtype="Sparse[int]")):
        result = sb.LabelNoiseCorruptor(0.2).corrupt_labels(POLARS_FRAME, y, {}, 0)[0]
        assert result.dtype == y.dtype
        assert sum(new != old for new, old in zip(result.array, y.array, strict=True)) == 40


@pytest.mark.parametrize(
    ("X", "message"), [(POLARS_FRAME.lazy(), "Collect it"), (sparse.eye_array(3), r"X.toarray\(\)")]
)
def test_lazy_frames_and_sparse_matrices_raise(X, message):
    with pytest.raises(TypeError, match=message):
        sb.MissingDataCorruptor().corrupt(X, {}, 0)
