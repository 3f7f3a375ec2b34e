"""Atomic writes under interrupts and operating system limits. Windows' behaviour is simulated."""

import collections
import os
import shutil
import stat
import sys
import types
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from file_formats import PIPELINE, assert_identical, generate_batch, load_result, save_result
from shared_study import simulate_study

import synthbench_jax as sb
from synthbench_jax.io import atomic_write
from synthbench_jax.studies.checkpoints.store import Store


@pytest.mark.parametrize("file_format", ["csv", "parquet", "npz"])
def test_interrupted_write_leaves_the_old_files(tmp_path, monkeypatch, file_format):
    def write_file(seed):
        if file_format == "csv":
            data = PIPELINE.run(12, 3, seed)
        else:
            data = PIPELINE.replicates(3, 12, 3, seed)
        getattr(data, f"to_{file_format}")(tmp_path / f"x.{file_format}")

    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    write_file(0)
    expected_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("synthbench_jax.io.encoding.format_rows", raise_interrupt)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", raise_interrupt)
    monkeypatch.setattr(shutil, "copyfileobj", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_file(1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected_contents


@pytest.mark.skipif(os.name == "nt", reason="syncs a directory")
def test_replacing_a_file_syncs_it_and_then_its_directory(tmp_path, monkeypatch):
    is_directory_by_call = []

    def record_fsync(descriptor):
        is_directory_by_call.append(stat.S_ISDIR(os.fstat(descriptor).st_mode))

    batch = generate_batch()
    batch.to_npz(tmp_path / "x.npz")
    monkeypatch.setattr(os, "fsync", record_fsync)
    batch.to_npz(tmp_path / "x.npz")
    assert is_directory_by_call == [False, True]


@pytest.mark.parametrize("read_only_name", ["x.csv", "x.meta.json"])
def test_read_only_file_is_not_replaced(tmp_path, read_only_name):
    batch, path = generate_batch(), tmp_path / "x.csv"
    batch[0].to_csv(path)
    (tmp_path / read_only_name).chmod(0o444)
    with pytest.raises(PermissionError, match=f"{read_only_name}: the file is read-only"):
        batch[1].to_csv(path)
    assert_identical(load_result(path), batch[0])
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_file_name_near_the_length_limit_can_be_replaced(tmp_path, monkeypatch, file_format):
    monkeypatch.chdir(tmp_path)
    path = Path("数" * 80 + f".{file_format}")
    for result in generate_batch()[:2]:
        save_result(result, path)
    assert_identical(load_result(path), result)


def test_windows_ignores_the_read_only_attribute_of_a_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic_write, "sys", types.SimpleNamespace(platform="win32"))
    tmp_path.chmod(0o555)
    try:
        assert atomic_write.check_writable_path(tmp_path / "x.csv") == tmp_path.resolve() / "x.csv"
    finally:
        tmp_path.chmod(0o755)


def raise_sharing_violations(monkeypatch, method_name, count):
    """Make the first `count` calls of a `Path` method on each existing file fail as on Windows."""
    method, attempt_counts = getattr(Path, method_name), collections.Counter()

    def call_or_raise(path, *args, **kwargs):
        attempt_counts[path] += 1
        if path.exists() and attempt_counts[path] <= count:
            error = PermissionError(13, "The file is in use by another process")
            error.winerror = 32
            raise error
        return method(path, *args, **kwargs)

    monkeypatch.setattr(Path, method_name, call_or_raise)


def test_checkpoint_writer_and_reader_retry_on_windows(tmp_path, monkeypatch):
    for method_name in ("replace", "unlink"):
        raise_sharing_violations(monkeypatch, method_name, 2)
    expected = simulate_study(5, tmp_path).to_pandas()
    store = Store.read(tmp_path)
    store.remove_files(tmp_path, store.merge_files(tmp_path, list(store.files)))
    assert len(list(tmp_path.glob("results-*"))) == 1
    raise_sharing_violations(monkeypatch, "read_bytes", 1)
    assert sb.Study.load(tmp_path).to_pandas().equals(expected)


def test_file_that_stays_open_raises_after_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic_write, "_SHARING_TIMEOUT_SECONDS", 0.05)
    raise_sharing_violations(monkeypatch, "replace", sys.maxsize)
    with (
        pytest.raises(PermissionError, match="in use"),
        atomic_write.open_atomic_writer(tmp_path / "x"),
    ):
        pass
    assert not list(tmp_path.iterdir())
