"""Locks on open files."""

import errno

import numpy as np
import pytest

import synthbench_jax as sb
from synthbench_jax.io.file_lock import try_lock


@pytest.fixture
def open_files(tmp_path):
    """Two independent handles to one file."""
    with open(tmp_path / "lock", "wb") as first, open(tmp_path / "lock", "wb") as second:
        yield first, second


def test_lock_excludes_other_handles_until_its_file_is_closed(open_files):
    first, second = open_files
    assert (try_lock(first), try_lock(second)) == (True, False)
    first.close()
    assert try_lock(second) is True


def test_lock_conflicts_with_the_flock_of_earlier_releases(open_files):
    fcntl = pytest.importorskip("fcntl")
    old_release_file, file = open_files
    fcntl.flock(old_release_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert try_lock(file) is False
    fcntl.flock(old_release_file, fcntl.LOCK_UN)
    assert try_lock(file) is True
    with pytest.raises(BlockingIOError):
        fcntl.flock(old_release_file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_file_system_without_locks_is_still_writable(tmp_path, monkeypatch, open_files, error_code):
    def raise_unsupported(*_):
        raise OSError(error_code, "Locks are not supported")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_unsupported)
    assert try_lock(open_files[0]) is None
    sb.BenchResult(np.ones((1, 1)), np.ones(1)).to_csv(tmp_path / "x.csv")
    assert {path.name for path in tmp_path.iterdir()} == {"lock", "x.csv", "x.meta.json"}
