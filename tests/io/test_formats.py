"""Guarantees that several file formats share: round trips, old files and corruption checks."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from file_formats import (
    FORMATS,
    PIPELINE,
    assert_identical,
    generate_batch,
    load_result,
    save_result,
)
from helpers import assert_same_data
from paths import DATA_DIRECTORY

import synthbench_jax as sb
from synthbench_jax.cli import main


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("n_samples", [1, 12])
def test_result_round_trips(tmp_path, file_format, n_samples):
    result = PIPELINE.run(n_samples, 3)
    result.metadata["note"] = '=1+1, "naïve"\n'
    save_result(result, tmp_path / f"a.b.{file_format}")
    loaded = load_result(tmp_path / f"a.b.{file_format}")
    assert_identical(loaded, result)
    assert loaded.X.flags.writeable
    assert loaded.y.flags.writeable


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_float_round_trips_exactly(tmp_path, file_format, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(16_000), dtype).copy()
    values[np.isnan(values)] = np.nan
    values[:4] = np.nan, np.inf, -np.inf, -0.0
    result = sb.BenchResult(values.reshape(-1, 1), values[::-1])
    save_result(result, tmp_path / f"x.{file_format}")
    loaded = load_result(tmp_path / f"x.{file_format}")
    assert_identical(loaded, result)
    assert np.signbit(loaded.X[3, 0])


@pytest.mark.parametrize("file_format", FORMATS)
def test_subset_of_rows_round_trips_with_the_original_metadata(tmp_path, file_format):
    result = generate_batch()[0]
    subset = sb.BenchResult(result.X[:5], result.y[:5], result.metadata)
    save_result(subset, tmp_path / f"x.{file_format}")
    assert_identical(load_result(tmp_path / f"x.{file_format}"), subset)


@pytest.mark.parametrize("file_format", FORMATS)
def test_format_1_result_loads(file_format):
    loaded = load_result(DATA_DIRECTORY / f"format1.{file_format}")
    assert_same_data(loaded, PIPELINE.run(12, 3, 7))
    assert_same_data(loaded, sb.replay(loaded.metadata))
    assert loaded.metadata == json.loads((DATA_DIRECTORY / "format1.json").read_text())["metadata"]


@pytest.mark.parametrize("file_format", ["npz", "parquet"])
def test_replicates_round_trip_and_load_from_format_1(tmp_path, file_format):
    batch = PIPELINE.replicates(3, 12, 3, 7, start=5)
    getattr(batch, f"to_{file_format}")(tmp_path / "new")
    read_batch = getattr(sb.Replicates, f"from_{file_format}")
    assert_identical(read_batch(tmp_path / "new"), batch)
    old = read_batch(DATA_DIRECTORY / f"format1-replicates.{file_format}")
    assert_same_data(old, batch)
    assert old[2].metadata["label_noise"] == batch[2].metadata["label_noise"]
    if file_format == "npz":
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), old.data, batch.data)
    else:
        assert old.X_clean is old.y_clean is old.params is old[0].X_clean is None
        replicate_indices = pd.read_parquet(tmp_path / "new").replicate.tolist()
        assert replicate_indices == [5] * 12 + [6] * 12 + [7] * 12


@pytest.mark.parametrize(
    "suffix", ["-replicates.npz", "-replicates.parquet", ".parquet", ".csv", ".json"]
)
def test_format_1_file_matches_its_replay(suffix):
    assert main(["replay", str(DATA_DIRECTORY / f"format1{suffix}")]) == 0


@pytest.mark.parametrize("file_format", FORMATS)
def test_synthbench_file_loads_but_cannot_be_replayed(file_format):
    loaded = load_result(DATA_DIRECTORY / f"peer.{file_format}")
    document = json.loads((DATA_DIRECTORY / "peer.json").read_text())
    expected = sb.BenchResult(
        np.array(document["X"]), np.array(document["y"]), document["metadata"]
    )
    assert_identical(loaded, expected)
    with pytest.raises(ValueError, match="NumPy's random streams"):
        sb.replay(loaded.metadata)


@pytest.mark.parametrize("file_format", ["npz", "parquet"])
def test_truncated_replicates_are_rejected(tmp_path, file_format):
    contents = (DATA_DIRECTORY / f"format1-replicates.{file_format}").read_bytes()
    (tmp_path / "x").write_bytes(contents[:-40])
    with pytest.raises(ValueError, match="is truncated"):
        getattr(sb.Replicates, f"from_{file_format}")(tmp_path / "x")


@pytest.mark.parametrize(
    ("is_batch", "file_format"), [(False, "parquet"), (True, "parquet"), (True, "npz")]
)
def test_flipped_bit_never_yields_different_data(tmp_path, is_batch, file_format):
    original = generate_batch() if is_batch else generate_batch()[0]
    path = tmp_path / "x"
    getattr(original, f"to_{file_format}")(path)
    contents, rng, rejected_count = path.read_bytes(), np.random.default_rng(0), 0
    for byte_index in rng.integers(len(contents), size=400):
        corrupted = bytearray(contents)
        corrupted[byte_index] ^= 1 << rng.integers(8)
        path.write_bytes(corrupted)
        try:
            loaded = getattr(type(original), f"from_{file_format}")(path)
        except ValueError:
            rejected_count += 1
        else:
            assert_identical(loaded, original)
    assert rejected_count > 300
