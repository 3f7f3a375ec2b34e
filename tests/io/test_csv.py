"""CSV files and their sidecars: a read gives the original data or one clear error."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_formats import PIPELINE, assert_identical, generate_batch, load_result
from json_mutations import assert_success_or_concise_error, generate_mutations
from paths import DATA_DIRECTORY

import synthbench_jax as sb

EXPORTERS = {
    "pandas": lambda frame: frame.to_csv(),
    "R": lambda frame: frame.to_csv(quoting=2, na_rep="NA").replace('"NA"', "NA"),
    "spreadsheet": lambda frame: (
        "\ufeff"
        + frame.iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
        + ";;;\r\n"
    ),
    "uppercase": lambda frame: frame.rename(columns=str.upper).to_csv(index=False, na_rep="n/a"),
    "title and uppercase": lambda frame: "My data\n" + frame.rename(columns=str.upper).to_csv(),
    "tabs": lambda frame: frame.to_csv(index=False, sep="\t").rstrip("\n"),
    "title and notes": lambda frame: "My data\n\n" + frame.assign(note="a, b").to_csv(index=False),
}


@pytest.fixture
def csv_path(tmp_path):
    """The path of a writable copy of the format 1 CSV file, with its sidecar."""
    for name in ("format1.csv", "format1.meta.json"):
        shutil.copy(DATA_DIRECTORY / name, tmp_path)
    return tmp_path / "format1.csv"


def test_names_that_differ_only_after_a_dot_have_separate_sidecars(tmp_path):
    results = {name: PIPELINE.run(12, 3, seed) for seed, name in enumerate(["rho_0.1", "rho_0.2"])}
    for name, result in results.items():
        result.to_csv(tmp_path / name)
    for name, result in results.items():
        assert_identical(sb.BenchResult.from_csv(tmp_path / name), result)


def test_compressed_suffix_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="does not compress"):
        PIPELINE.run(12, 3).to_csv(tmp_path / "x.csv.gz")


def test_integer_beyond_float64_precision_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="Parquet"):
        sb.BenchResult(np.ones((1, 1)), np.array([2**60 + 1])).to_csv(tmp_path / "x.csv")


@pytest.mark.parametrize("exporter_name", EXPORTERS)
def test_resaved_csv_gives_the_same_data(csv_path, exporter_name):
    original = load_result(csv_path)
    csv_path.write_bytes(EXPORTERS[exporter_name](pd.read_csv(csv_path)).encode())
    assert_identical(load_result(csv_path), original)


@pytest.mark.parametrize("column_index", [0, 2, 4])
@pytest.mark.parametrize("column_name", ["note", "a long\nname"])
def test_added_column_with_quoted_newlines_is_ignored(tmp_path, column_index, column_name):
    result, path = generate_batch()[0], tmp_path / "x.csv"
    result.to_csv(path)
    frame = pd.read_csv(path)
    texts = ['two\nlines, "quoted"', "\n\n", "1,2,3,4\n5,6,7,8"] * 4
    frame.insert(column_index, column_name, texts)
    frame.to_csv(path, index=False)
    assert_identical(load_result(path), result)


@pytest.mark.parametrize(
    ("modify_frame", "message"),
    [
        (lambda frame: frame.round(3), "rounded"),
        (lambda frame: frame.sort_values("feature_1"), "sorted"),
        (lambda frame: frame[:-1], "is truncated.*11 rows.*12"),
        (lambda frame: frame.drop(columns="feature_2"), "no column 'feature_2'"),
        (lambda frame: frame.assign(feature_1="x"), "line 2, column 'feature_1': 'x'"),
        (lambda frame: frame.assign(__y__=0.5), "must contain integers"),
    ],
)
def test_modified_csv_is_rejected_with_the_cause(csv_path, modify_frame, message):
    modify_frame(pd.read_csv(csv_path)).to_csv(csv_path, index=False)
    with pytest.raises(ValueError, match=message):
        load_result(csv_path)


def test_csv_cut_at_any_byte_is_rejected(tmp_path):
    path = tmp_path / "x.csv"
    sb.LinearDGP().generate(3, 2).to_csv(path)
    contents = path.read_bytes()
    for size in range(len(contents) - 2):
        path.write_bytes(contents[:size])
        with pytest.raises(ValueError, match=" truncated"):
            load_result(path)


def test_newer_format_version_is_rejected(csv_path):
    sidecar_path = csv_path.with_suffix(".meta.json")
    text = sidecar_path.read_text()
    sidecar_path.write_text(text.replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(ValueError, match=r"format_version 99.*Upgrade"):
        load_result(csv_path)


def test_missing_sidecar_is_reported(csv_path):
    csv_path.with_suffix(".meta.json").unlink()
    with pytest.raises(FileNotFoundError, match="The sidecar"):
        load_result(csv_path)


@pytest.mark.filterwarnings("ignore:LabelNoiseCorruptor")
def test_mutated_sidecar_rebuilds_a_pipeline_or_raises_a_concise_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Relative paths keep the messages' lengths the same everywhere.
    path, sidecar_path = Path("x.csv"), Path("x.meta.json")
    generate_batch()[0].to_csv(path)
    for sidecar in generate_mutations(json.loads(sidecar_path.read_text())):
        sidecar_path.write_text(json.dumps(sidecar))
        assert_success_or_concise_error(
            lambda: sb.BenchPipeline.from_metadata(load_result(path).metadata)
        )


def interrupt_rename(monkeypatch, rename_index):
    """Make the call of `Path.replace` with this 0-based index raise KeyboardInterrupt."""
    call_counter, original_replace = itertools.count(), Path.replace

    def replace_or_interrupt(*paths):
        if next(call_counter) == rename_index:
            raise KeyboardInterrupt
        return original_replace(*paths)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)


@pytest.mark.parametrize("old_stem", ["format1", "peer"])
def test_crash_at_any_rename_leaves_a_consistent_csv_and_sidecar(tmp_path, monkeypatch, old_stem):
    batch, path = generate_batch(), tmp_path / "x.csv"
    for rename_indices in itertools.product(range(3), repeat=2):
        for suffix in (".csv", ".meta.json"):
            shutil.copyfile(DATA_DIRECTORY / f"{old_stem}{suffix}", tmp_path / f"x{suffix}")
        expected = load_result(path)
        for rename_index, new_result in zip(rename_indices, (batch[1], batch[2]), strict=True):
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                interrupt_rename(patch, rename_index)
                new_result.to_csv(path)
            if rename_index == 2:  # The renames are: sidecar, CSV file, sidecar.
                expected = new_result
            assert_identical(load_result(path), expected)
    batch[3].to_csv(path)
    assert "__pending__" not in (tmp_path / "x.meta.json").read_text()
