"""Atomic file writes: a write either completes or leaves the previous file unchanged."""

import contextlib
import errno
import os
import platform
import re
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from synthbench_jax.io.file_lock import try_lock

type PathLike = str | os.PathLike[str]

_TEMP_FILE_PATTERN = re.compile(r"\..*\.(?P<host_id>[0-9a-f]{8})-[0-9a-f]{8}\.partial", re.DOTALL)
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_STALE_AGE_SECONDS = 3600  # Since the last write, for a temporary file whose lock is unreliable.
_SHARING_ERROR_CODES = (5, 32)  # Windows' ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_SHARING_TIMEOUT_SECONDS = 10.0
_next_cleanup_times: dict[Path, float] = {}


def check_writable_path(path: PathLike) -> Path:
    """Return `path` with symbolic links resolved. Raise OSError if it cannot be written."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the directory {target.parent} does not exist."
        )
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists and is not a regular file.")
    checked_paths = {"directory": target.parent, "file": target}
    if sys.platform == "win32":  # There a directory's read-only attribute does not restrict writes.
        del checked_paths["directory"]
    for label, entry in checked_paths.items():
        # A rename ignores the file's mode, and `os.access` ignores it for the superuser.
        if entry.exists() and not (os.access(entry, os.W_OK) and entry.stat().st_mode & 0o222):
            raise PermissionError(
                f"Cannot write {path}: the {label} is read-only. Make it writable, or choose "
                "another path."
            )
    return target


@contextlib.contextmanager
def open_atomic_writer(path: PathLike, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that is renamed to `path` when the context exits without an error.

    If `durable` is true or `path` already exists, the file and the rename are synced to disk, so
    that a power failure leaves either the previous file or the new one.
    """
    target = check_writable_path(path)
    _remove_stale_temp_files(target.parent)
    temp_path = target.with_name(f".{target.name[:20]}.{_HOST_ID}-{secrets.token_hex(4)}.partial")
    try:
        with temp_path.open("xb") as file:
            try_lock(file)  # Tells other processes that the temporary file is not stale.
            yield file
            file.flush()
            if target.exists():
                shutil.copymode(target, temp_path)
                durable = True
            if durable:
                os.fsync(file.fileno())
            if sys.platform == "win32":  # Elsewhere the lock must be held until after the rename.
                file.close()
            _retry_on_sharing_error(lambda: temp_path.replace(target))
        if durable:
            _sync_directory(target.parent)
    finally:
        temp_path.unlink(missing_ok=True)


def remove_file(path: Path) -> None:
    """Delete `path` if it exists. On Windows, wait for other processes to close it."""
    _retry_on_sharing_error(lambda: path.unlink(missing_ok=True))


def _retry_on_sharing_error(operation: Callable[[], object]) -> None:
    """Run a rename or deletion, retrying while Windows rejects it because the file is open."""
    deadline = time.monotonic() + _SHARING_TIMEOUT_SECONDS
    while True:
        try:
            operation()
        except PermissionError as error:
            is_sharing_error = getattr(error, "winerror", None) in _SHARING_ERROR_CODES
            if not is_sharing_error or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        else:
            return


def _sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, if the operating system supports that."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _remove_stale_temp_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`."""
    start_time = time.monotonic()
    if start_time < _next_cleanup_times.get(directory, 0):
        return
    with contextlib.suppress(OSError):
        names = os.listdir(directory)
        if len(names) > 1000:  # Without a rate limit, filling a directory takes quadratic time.
            _next_cleanup_times[directory] = start_time + 50 * (time.monotonic() - start_time)
        for name in names:
            if name.endswith(".partial") and (match := _TEMP_FILE_PATTERN.fullmatch(name)):
                with contextlib.suppress(OSError):
                    if _is_stale(directory / name, is_from_this_host=match["host_id"] == _HOST_ID):
                        (directory / name).unlink()


def _is_stale(temp_path: Path, *, is_from_this_host: bool) -> bool:
    """Return whether the process that wrote a temporary file has ended, by its lock and its age."""
    file_stat = temp_path.stat()
    is_expired = time.time() - file_stat.st_mtime > _STALE_AGE_SECONDS
    # An empty file may not be locked yet, and some file systems show a lock only on its own host.
    is_lock_reliable = is_from_this_host and file_stat.st_size > 0
    if not is_expired and not is_lock_reliable:
        return False
    with temp_path.open("r+b") as file:
        is_acquired = try_lock(file)
    return is_expired if is_acquired is None else is_acquired
