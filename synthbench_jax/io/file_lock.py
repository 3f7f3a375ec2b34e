"""Locks on open files, which the operating system releases when the process ends.

This module uses `filelock.lock_descriptor` and not `filelock.FileLock`, because callers write to
the file that they lock, and must continue without a lock on a file system that has none.
"""

import os
import weakref
from typing import IO

lazy import filelock

_locked_files: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _release_inherited_locks() -> None:
    """Detach a forked child from its parent's locks, since the child might outlive the parent."""
    for file in _locked_files:
        if not file.closed:
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), file.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_inherited_locks)


def try_lock(file: IO[bytes]) -> bool | None:
    """Try to lock an open file exclusively, without blocking. Closing the file releases the lock.

    Returns:
        True if the lock was acquired, False if another open file holds it, and None if the file
        system does not support locks.
    """
    try:
        is_acquired = filelock.lock_descriptor(file.fileno(), blocking=False)
    except PermissionError:
        return False
    except OSError:
        return None
    if is_acquired:
        _locked_files.add(file)
    return is_acquired
