"""Store compiled programs between processes, in the user's cache directory.

An entry is machine code, so the directory is used only if no other user can write to it. Any
failure here only causes a recompilation.
"""

import contextlib
import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import platformdirs

from synthbench_jax.io.atomic_write import open_atomic_writer

ENVIRONMENT_VARIABLE = "SYNTHBENCH_JAX_CACHE"
MAX_BYTES = 2**29

_SUFFIX = ".program"
_CHECKSUM_BYTES = 32


def get_cache_directory() -> Path | None:
    """Create and return the cache directory. Return None if it is disabled or not private."""
    setting = os.environ.get(ENVIRONMENT_VARIABLE, "")
    if setting.lower() in ("off", "0", "false", "no", "none"):
        return None
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home directory.
        if setting:
            root = Path(setting).expanduser()
        else:
            root = platformdirs.user_cache_path("synthbench-jax")
        directory = root / f"programs-{_get_user_id() or 0}"
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(directory.stat()):
            return directory
    return None


def _get_user_id() -> int | None:
    """Return the effective user id, or None on Windows."""
    return os.geteuid() if hasattr(os, "geteuid") else None


def _is_private(status: os.stat_result) -> bool:
    """Return whether only the current user can access a file. On Windows that is assumed."""
    user_id = _get_user_id()
    return user_id is None or (status.st_uid == user_id and not status.st_mode & 0o077)


def _compute_checksum(key: str, contents: bytes | memoryview) -> bytes:
    """Return the SHA-256 digest of an entry's key and pickled contents."""
    digest = hashlib.sha256(key.encode())
    digest.update(contents)
    return digest.digest()


def load_entry(directory: Path, key: str) -> Any:
    """Return the entry stored under `key`, or None if it is missing, corrupt or not private."""
    path = directory / f"{key}{_SUFFIX}"
    with contextlib.suppress(Exception), path.open("rb") as file:
        data = memoryview(file.read())
        checksum, contents = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if _is_private(os.fstat(file.fileno())) and checksum == _compute_checksum(key, contents):
            with contextlib.suppress(OSError):
                os.utime(path)  # Eviction goes by modification time.
            return pickle.loads(contents)
    return None


def store_entry(directory: Path, key: str, entry: object) -> None:
    """Store an entry under `key`, unless it would take over an eighth of `MAX_BYTES`."""
    contents = pickle.dumps(entry)
    if len(contents) > MAX_BYTES // 8:
        return
    with open_atomic_writer(directory / f"{key}{_SUFFIX}") as file:
        os.chmod(file.name, 0o600)
        file.write(_compute_checksum(key, contents) + contents)
    _evict_entries(directory)


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries, until the rest total at most `MAX_BYTES`."""
    entries = []
    for path in directory.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # Another process may be deleting it too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total_bytes = 0
    for _, byte_count, path in sorted(entries, reverse=True):
        total_bytes += byte_count
        if total_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)
