"""Parquet files: a read gives the original data or one clear error."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_formats import assert_identical, generate_batch
from paths import DATA_DIRECTORY

import synthbench_jax as sb


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("is_batch", [False, True], ids=["result", "replicates"])
def test_resaved_file_loads_unless_its_values_changed(is_batch):
    original = generate_batch() if is_batch else generate_batch()[0]
    original.to_parquet("original.parquet")
    table, read_parquet = pq.read_table("original.parquet"), type(original).from_parquet
    float64_schema = pa.schema(
        [field.with_type(pa.float64()) for field in table.schema], metadata=table.schema.metadata
    )
    pq.write_table(table.cast(float64_schema).select(table.column_names[::-1]), "x.parquet")
    assert_identical(read_parquet("x.parquet"), original)
    for modified_table, message in [
        (table.filter(np.asarray(table["__y__"]) > 0), "filtered"),
        (table.sort_by("__y__"), "sorted"),
        (table.drop_columns("feature_2"), "no column 'feature_2'"),
    ]:
        pq.write_table(modified_table, "x.parquet")
        with pytest.raises(ValueError, match=message):
            read_parquet("x.parquet")


@pytest.mark.parametrize("stem", ["format1", "peer"])
def test_sliced_file_without_a_content_record_is_rejected(stem):
    pq.write_table(pq.read_table(DATA_DIRECTORY / f"{stem}.parquet")[1:], "x.parquet")
    with pytest.raises(ValueError, match="filtered"):
        sb.BenchResult.from_parquet("x.parquet")


def test_file_without_metadata_is_rejected():
    table = pq.read_table(DATA_DIRECTORY / "format1.parquet")
    pq.write_table(table.replace_schema_metadata(), "x.parquet")
    with pytest.raises(ValueError, match="no synthbench_metadata"):
        sb.BenchResult.from_parquet("x.parquet")


def test_reading_replicates_as_one_result_names_the_correct_reader():
    with pytest.raises(ValueError, match=r"Replicates\.from_parquet"):
        sb.BenchResult.from_parquet(DATA_DIRECTORY / "format1-replicates.parquet")


def test_metadata_may_exceed_the_default_thrift_size_limit():
    result = sb.BenchResult(np.ones((1, 1)), np.ones(1), {"matrix": "0.12345," * 13_000_000})
    result.to_parquet("x.parquet")
    assert_identical(sb.BenchResult.from_parquet("x.parquet"), result)
