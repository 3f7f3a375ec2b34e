"""`corrupt` and `corrupt_labels` on pandas frames and labels of many dtypes."""

import decimal

import numpy as np
import pandas as pd
import pytest
from helpers import make_all_corruptors
from pandas.testing import assert_frame_equal, assert_series_equal

import synthbench_jax as sb

ROW_COUNT, RNG = 200, np.random.default_rng(0)
ROWS = np.arange(ROW_COUNT)
FRAME = pd.DataFrame(
    {
        "income": RNG.normal(50_000, 20_000, ROW_COUNT),
        "rate": RNG.normal(0.01, 0.002, ROW_COUNT).astype(np.float32),
        "age": RNG.integers(18, 90, ROW_COUNT, np.int8),
        "visits": pd.array([None, *ROWS[1:]], "Int64"),
        "id": 10**18 + ROWS,
        "day": pd.date_range("2020-01-01", periods=ROW_COUNT, freq="37h") + pd.Timedelta(1, "ns"),
        "zoned": pd.date_range("2020-01-01", periods=ROW_COUNT, tz="UTC"),
        "wait": pd.to_timedelta(ROWS, "s"),
        "month": pd.period_range("2020-01", periods=ROW_COUNT, freq="M"),
        "code": [f"{i:03}" for i in ROWS],
        "objects": pd.Series([[i] if i % 2 else str(i) for i in ROWS], dtype=object),
        "grade": pd.Categorical.from_codes(ROWS % 3, ["low", "mid", "high"], ordered=True),
        "group": pd.Categorical(ROWS % 4),
        "smokes": ROWS % 2 == 0,
    }
).set_axis(pd.Index(ROWS[::-1] // 2, name="row"))
NUMERIC_COLUMNS = ["income", "rate", "age", "visits"]


@pytest.mark.parametrize("corruptor", make_all_corruptors(), ids=repr)
def test_unselected_columns_are_unchanged(corruptor):
    original = FRAME.copy(deep=True)
    corrupted, metadata = corruptor.replace(columns=["income"]).corrupt(FRAME, {}, 0)
    name = "income_proxy" if corruptor.appends else "income"
    assert_frame_equal(
        corrupted.drop(columns=name), FRAME.drop(columns=name, errors="ignore"), check_exact=True
    )
    assert list(metadata["feature_retention"]) == list(corrupted)
    assert not corrupted[name].equals(FRAME.income)
    assert_frame_equal(corruptor.replace(columns=[0]).corrupt(FRAME, {}, 0)[0], corrupted)
    corrupted.iloc[0, :3] = 1
    assert_frame_equal(FRAME, original, check_exact=True)


@pytest.mark.case_table(quick=1)
@pytest.mark.parametrize("corruptor", make_all_corruptors()[:-1], ids=repr)
def test_arithmetic_corruptors_skip_non_numeric_columns(corruptor):
    corruptor = corruptor.replace(relative=False) if hasattr(corruptor, "relative") else corruptor
    corrupted, _ = corruptor.corrupt(FRAME, {}, 0)
    other_columns = [name for name in FRAME if name not in NUMERIC_COLUMNS]
    assert_frame_equal(corrupted[other_columns], FRAME[other_columns], check_exact=True)
    array_result, _ = corruptor.corrupt(
        FRAME[NUMERIC_COLUMNS].to_numpy(float, na_value=np.nan), {}, 0
    )
    numeric_result = corrupted.drop(columns=other_columns)
    np.testing.assert_allclose(
        numeric_result.to_numpy(float, na_value=np.nan), array_result, rtol=1e-6
    )
    is_integral = corruptor.key == "categorical"
    expected = [
        "float64",
        "float32",
        *(["int8", "Int64"] if is_integral else ["float64", "Float64"]),
    ]
    assert numeric_result.dtypes.iloc[-4:].tolist() == expected
    for name in ("id", "code", "day", "group"):
        with pytest.raises(TypeError, match=f"needs real numbers.*'{name}'"):
            corruptor.replace(columns=[name]).corrupt(FRAME, {}, 0)
    with pytest.raises(TypeError, match="no column"):
        corruptor.corrupt(FRAME[other_columns], {}, 0)


@pytest.mark.parametrize("mechanism", ["mcar", "mnar"])
def test_any_column_can_go_missing(mechanism):
    corrupted, _ = sb.MissingDataCorruptor(proportion=0.3, mechanism=mechanism).corrupt(
        FRAME, {}, 0
    )
    nullable_dtypes = {"age": "Int8", "id": "Int64", "smokes": "boolean"}
    assert_series_equal(corrupted.dtypes, FRAME.astype(nullable_dtypes).dtypes)
    for name in FRAME:
        is_missing = corrupted[name].isna().to_numpy()
        assert is_missing.sum() == pytest.approx(60, abs=1 if mechanism == "mcar" else 15), name
        assert corrupted[name][~is_missing].tolist() == FRAME[name][~is_missing].tolist()
        if mechanism == "mnar" and name in ("id", "day", "code", "month"):
            assert ROWS[is_missing].mean() > 140, name


@pytest.mark.slow
@pytest.mark.parametrize("pivot", ["day", "grade", "smokes", "y"])
def test_any_column_or_the_target_can_be_the_pivot(pivot):
    corruptor = sb.MissingDataCorruptor("high", None, ["income"], "mar", pivot)
    y = np.where(ROWS % 2, "alive", "dead") if pivot == "y" else None
    is_missing = corruptor.corrupt(FRAME, {}, 0, y=y)[0].income.isna().to_numpy()
    has_high_pivot = {"day": ROWS >= 100, "grade": ROWS % 3 == 2}.get(pivot, ROWS % 2 == 0)
    assert is_missing[has_high_pivot].mean() > 4 * is_missing[~has_high_pivot].mean()


def test_presets_on_a_frame_are_relative_to_each_columns_std():
    frame = pd.DataFrame(RNG.normal(size=(20_000, 2)) * [20_000, 0.002], columns=["income", "rate"])

    def measure_noise(corruptor, X=frame):
        corrupted, metadata = corruptor.corrupt(X, {}, 0)
        return (np.asarray(corrupted)[:, -2:] - np.asarray(X)).std(0), metadata

    column_stds = frame.std().to_numpy()
    noise_stds, metadata = measure_noise(sb.MeasurementNoiseCorruptor("high"))
    assert noise_stds == pytest.approx(1.5 * column_stds, rel=0.02)
    assert metadata["feature_retention"] == pytest.approx(dict.fromkeys(frame, 1 / (1 + 1.5**2)))
    assert metadata["applied_afterwards"][0]["params"]["relative"] is True
    assert measure_noise(sb.CollinearityCorruptor("low"))[0] == pytest.approx(
        0.8 * column_stds, rel=0.02
    )
    relative = sb.MeasurementNoiseCorruptor(noise_level=0.5, relative=True)
    assert measure_noise(relative, frame.to_numpy())[0] == pytest.approx(
        0.5 * column_stds, rel=0.02
    )
    for corruptor, X in [
        (sb.MeasurementNoiseCorruptor(noise_level=0.5), frame),
        (sb.MeasurementNoiseCorruptor(relative=False), frame),
        (sb.MeasurementNoiseCorruptor(), frame.to_numpy()),
    ]:
        assert measure_noise(corruptor, X)[0] == pytest.approx([0.5, 0.5], rel=0.02)


def test_relative_noise_in_a_pipeline_replays():
    dgp = sb.LinearDGP(features=sb.Covariance(np.diag([1e6, 1e-6])))
    result = sb.BenchPipeline(dgp, [sb.MeasurementNoiseCorruptor(relative=True)]).run(20_000, 2)
    assert (result.X - result.X_clean).std(0) == pytest.approx([500, 5e-4], rel=0.02)
    np.testing.assert_array_equal(sb.replay(result.metadata).X, result.X)


def test_a_results_metadata_follows_its_columns_by_name():
    result = sb.LinearDGP(coef=[3, 0, 4]).generate(50, 3)
    frame = result.to_pandas().drop(columns="__y__").iloc[:, ::-1]
    corrupted, metadata = sb.CollinearityCorruptor(noise_std=0, columns=[0]).corrupt(
        frame, result.metadata, 0
    )
    assert corrupted.feature_3.equals(frame.feature_2)
    expected = {"feature_0": 0.36, "feature_1": 0, "feature_2": 0.32, "feature_3": 0.32}
    assert metadata["effective_feature_importances"] == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"4 columns.*describes 3"):
        sb.OutlierCorruptor().corrupt(corrupted, result.metadata, 0)


def remove_values(X, y=None, **options):
    return sb.MissingDataCorruptor(**options).corrupt(X, {}, 0, y=y)[0]


@pytest.mark.slow
def test_unusual_column_labels_and_dtypes_are_preserved():
    integer_names = FRAME[NUMERIC_COLUMNS].set_axis([2019, 2020, 2021, 2022], axis=1)
    assert remove_values(integer_names, columns=[2020, 0]).isna().sum().tolist() == [30, 30, 0, 1]
    multi_index = FRAME[NUMERIC_COLUMNS].set_axis(
        pd.MultiIndex.from_product([["a", "b"], ["x", "y"]]), axis=1
    )
    duplicates = FRAME[["income", "income"]]
    for frame in (
        multi_index,
        duplicates,
        FRAME[NUMERIC_COLUMNS].convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert remove_values(frame).columns.equals(frame.columns)
        assert sb.CollinearityCorruptor().corrupt(frame, {}, 0)[0].shape[1] == 2 * frame.shape[1]
    decimals = pd.DataFrame({"x": [decimal.Decimal(i) / 10 for i in range(ROW_COUNT)]})
    assert remove_values(decimals).x.dropna().map(type).unique().tolist() == [decimal.Decimal]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: remove_values(FRAME, columns=["incom"]),
            "no column 'incom'. Did you mean 'income'",
        ),
        (lambda: remove_values(FRAME, columns=["income", 0]), "at most once"),
        (lambda: remove_values(FRAME, columns=[99]), "index 99"),
        (lambda: remove_values(FRAME, columns=["income"], mechanism="mar"), "pivot stays complete"),
        (lambda: remove_values(FRAME, mechanism="mar", pivot_col="z"), "no column 'z'"),
        (lambda: remove_values(FRAME[["age", "age"]], columns=["age"]), "2 columns called"),
        (
            lambda: remove_values(pd.DataFrame(np.ones((3, 3)))[[1, 2]], columns=[1]),
            "could be the position",
        ),
        (
            lambda: remove_values(FRAME.assign(y=1), ROWS, mechanism="mar", pivot_col="y"),
            "could be",
        ),
        (
            lambda: remove_values(FRAME, FRAME.age[::-1], mechanism="mar", pivot_col="y"),
            "different orders",
        ),
        (lambda: remove_values(FRAME[:0]), r"shape \(n, p\)"),
        (lambda: remove_values(np.ones((3, 3)), columns=["a"]), "only a DataFrame"),
        (lambda: remove_values(FRAME[["id", "age"]].to_numpy()), r"2\*\*53"),
    ],
)
def test_ambiguous_or_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


BINARY_LABELS = ROWS % 2
LABELS = {
    "text": BINARY_LABELS.astype(str),
    "objects": BINARY_LABELS.astype(object),
    "floats": BINARY_LABELS.astype(np.float32),
    "long integers": 10**18 + BINARY_LABELS,
    "category": pd.Categorical.from_codes(BINARY_LABELS, ["no", "yes", "unused"]),
    "nullable": pd.array(BINARY_LABELS, "Int8"),
    "strings": pd.array(BINARY_LABELS.astype(str), "string"),
    "dates": BINARY_LABELS.astype("datetime64[s]"),
    "booleans": BINARY_LABELS == 1,
}


@pytest.mark.parametrize("kind", LABELS)
def test_flipped_labels_keep_their_type(kind):
    corruptor, labels = sb.LabelNoiseCorruptor(0.2), LABELS[kind]
    series = pd.Series(labels, FRAME.index, object if kind == "objects" else None, "label")
    is_flipped = corruptor.corrupt_labels(FRAME, BINARY_LABELS, {}, 0)[0] != BINARY_LABELS
    assert is_flipped.sum() == 40
    for y in (labels, series, series.to_frame()):
        corrupted, metadata = corruptor.corrupt_labels(FRAME, y, {}, 0)
        assert type(corrupted) is type(y)
        if y is not labels:
            assert_frame_equal(
                pd.DataFrame(corrupted),
                pd.DataFrame(series.iloc[BINARY_LABELS ^ is_flipped]).set_axis(FRAME.index),
            )
        else:
            assert (corrupted.dtype, list(corrupted)) == (
                labels.dtype,
                list(labels[BINARY_LABELS ^ is_flipped]),
            )
        assert metadata["class_counts"] == np.bincount(BINARY_LABELS ^ is_flipped).tolist()


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", np.nan, "c"] * 50,
        pd.Series([0, 1, np.nan, 2] * 50),
        pd.Series(["a", "b", None, "c"] * 50, dtype="category"),
        np.ma.masked_equal([0, 1, 9, 2] * 50, 9),
    ],
)
def test_missing_labels_stay_missing(y):
    corrupted, metadata = sb.LabelNoiseCorruptor(0.2).corrupt_labels(
        np.ones((ROW_COUNT, 1)), y, {}, 0
    )
    before, after = (pd.Series(x.astype(float) if np.ma.isMA(x) else x) for x in (y, corrupted))
    assert after.isna().tolist() == [False, False, True, False] * 50
    assert (after != before)[before.notna()].sum() == 30
    assert sum(metadata["class_counts"]) == 150


def test_an_explicit_option_is_never_silently_ignored():
    def corrupt_labels(y, metadata=None, **options):
        return sb.LabelNoiseCorruptor(**options).corrupt_labels(FRAME, y, metadata or {}, 0)[0]

    assert (corrupt_labels(BINARY_LABELS * 1.0) != BINARY_LABELS).sum() == 10
    assert (corrupt_labels(ROWS % 3 * 1.0, noise_rate=0.05) != ROWS % 3).sum() == 10
    assert (
        corrupt_labels(BINARY_LABELS * 1.0, noise_std=2) - BINARY_LABELS
    ).std() == pytest.approx(2, rel=0.15)
    noisy = corrupt_labels(FRAME.rate)
    assert (noisy.dtype, noisy.name, noisy.index.equals(FRAME.index)) == (np.float32, "rate", True)
    with pytest.raises(ValueError, match="noise_rate is for class labels"):
        corrupt_labels(FRAME.income, noise_rate=0.05)
    with pytest.raises(ValueError, match="noise_std is for regression"):
        corrupt_labels(FRAME.age, noise_std=1)
    with pytest.warns(UserWarning, match="noise_rate is for classification") as warning_records:
        corrupt_labels(FRAME.income, {"dgp_params": {"task_type": "regression"}}, noise_rate=0.2)
        sb.BenchPipeline(sb.LinearDGP(), None, [sb.LabelNoiseCorruptor(0.2)])
    assert len(warning_records) == 2
    assert warning_records[1].filename == __file__


def test_class_weight_mappings_are_ordered_by_class():
    y = pd.Series([2] * 7 + [0] * 2 + [1])
    for weight in (
        y.value_counts(normalize=True),
        y.map("abc".__getitem__).value_counts(normalize=True),
        {2: 0.7, 1: 0.1, 0: 0.2},
        {"10": 0.7, "9": 0.1, "8": 0.2},
    ):
        assert sb.LinearDGP(n_classes=3, class_weight=weight).class_weight == (0.2, 0.1, 0.7)
    for weight, message in [({0.4, 0.6}, "no order"), ({0: 0.5, "a": 0.5}, "must have an order")]:
        with pytest.raises(TypeError, match=message):
            sb.LinearDGP(class_weight=weight)


@pytest.mark.slow
def test_class_counts_include_empty_classes():
    result = sb.PolynomialDGP(n_classes=34).generate(40, 3)
    counts = result.metadata["class_counts"]
    assert counts == [int((result.y == k).sum()) for k in range(34)]
    assert 0 in counts
    assert sb.LinearDGP().generate(40, 3).metadata["class_counts"] is None


@pytest.mark.slow
def test_a_second_call_with_the_same_seed_uses_a_new_stream_as_in_a_pipeline():
    first, second = (sb.MissingDataCorruptor(columns=[j]) for j in (0, 1))
    clean, first_only, combined = (
        sb.BenchPipeline(sb.LinearDGP(), corruptors).run(ROW_COUNT, 2, 5)
        for corruptors in ([], [first], [first, second])
    )
    assert np.isnan(combined.X).all(1).sum() < 15
    for X, metadata in (first.corrupt(clean.X, {}, 5), (first_only.X, first_only.metadata)):
        np.testing.assert_array_equal(
            np.isnan(second.corrupt(X, metadata, 5)[0]), np.isnan(combined.X)
        )
