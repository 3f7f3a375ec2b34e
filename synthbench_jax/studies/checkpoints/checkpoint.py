"""Lock a checkpoint directory, and add a running study's results to it as they arrive."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from synthbench_jax.introspection import code_fingerprint
from synthbench_jax.io.atomic_write import PathLike, check_writable_path
from synthbench_jax.io.file_lock import try_lock
from synthbench_jax.studies.checkpoints import migrate_v1
from synthbench_jax.studies.checkpoints.change_detection import (
    CompatibilityCheck,
    compute_condition_fingerprints,
    compute_method_fingerprints,
)
from synthbench_jax.studies.checkpoints.recompute_check import get_exception_name
from synthbench_jax.studies.checkpoints.store import DESIGN_FILE_NAME, Store
from synthbench_jax.studies.design.plan import Plan
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.results.result_block import ResultBlock, ResultSeries, SeriesKey
from synthbench_jax.studies.results.result_encoding import ResultRecord

_LOCK_FILE_NAME = "job.lock"
_FLUSH_INTERVAL_SECONDS = 1.0
_logger = logging.getLogger("synthbench_jax")


@contextlib.contextmanager
def open_checkpoint(
    directory: PathLike,
    plan: Plan,
    worker_pool: WorkerPool,
    rerun: Collection[str],
    keep: Collection[str],
) -> Iterator[Checkpoint]:
    """Lock `directory`, creating it if necessary, and yield a checkpoint for the plan's results.

    Args:
        directory: The `checkpoint` argument of `simulate`.
        plan: The work of this call.
        worker_pool: The workers on which stored replicates of host methods are recomputed.
        rerun: The names of the methods and conditions whose stored results are to be deleted.
        keep: The names of those whose stored results remain valid although their code changed.

    Raises:
        ValueError: If another process holds the lock, or if the stored results are incompatible
            with `plan`. The stored design and results are then unchanged.
    """
    path = Path(directory).absolute()  # A method may change the working directory.
    if path.exists() and not path.is_dir():
        raise ValueError(
            f"checkpoint must be a directory, but {directory} is a file. To extend a saved study, "
            "unzip it into a directory."
        )
    path.mkdir(parents=True, exist_ok=True)
    check_writable_path(path / DESIGN_FILE_NAME)
    descriptor = os.open(path / _LOCK_FILE_NAME, os.O_RDWR | os.O_CREAT, 0o666)
    with open(descriptor, "r+b", buffering=0) as lock_file:
        if try_lock(lock_file) is False:
            raise ValueError(
                f"Another process is running a study in the checkpoint {directory}. Wait for it "
                "to end, or use another directory. Study.load reads the results stored so far."
            )
        compatibility = CompatibilityCheck(Path(directory), plan, worker_pool, rerun, keep)
        checkpoint = Checkpoint(path, lock_file, compatibility)
        is_finished = False
        try:
            yield checkpoint
            is_finished = True
        finally:
            checkpoint.close(is_finished)


class Checkpoint:
    """A locked checkpoint directory, whose stored design has been merged with a plan's.

    While a host method runs in this process, the lock file names the call. If the process crashes,
    the next one to open the checkpoint can therefore report the cause.

    Attributes:
        stored_series: The stored result series that are still valid, by key.
    """

    def __init__(
        self, directory: Path, lock_file: BinaryIO, compatibility: CompatibilityCheck
    ) -> None:
        self._directory = directory
        self._lock_file = lock_file
        self._plan = compatibility.plan
        if stored := Store.read(directory):
            design = compatibility.merge_designs(stored.design, stored.collect_series())
            store = Store(design, stored.files)
        else:
            store = Store(compatibility.merge_designs(None, {}))
        # Files of format 1 are deleted only after their copy and the new design have been written.
        segment_names = [name for name in store.files if name.startswith(migrate_v1.SEGMENT_PREFIX)]
        store.merge_files(directory, segment_names)
        store.write_design(directory)
        store.remove_files(directory, segment_names)
        store.rewrite_records(directory, lambda record: _drop_stale_results(record, compatibility))
        self._store = store
        self.stored_series: dict[SeriesKey, ResultSeries] = store.collect_series()
        self._pending_records: list[ResultRecord] = []
        self._last_flush_time = time.monotonic()
        self._report_previous_crash()

    def add_results(self, key: SeriesKey, result_block: ResultBlock, seconds: float) -> None:
        """Buffer results that took `seconds` to compute, and write the buffer if that is due."""
        self._lock_file.truncate(0)
        self._pending_records.append((self._store.design.to_storage_key(key), result_block))
        if max(seconds, time.monotonic() - self._last_flush_time) >= _FLUSH_INTERVAL_SECONDS:
            self._flush_records()

    def _flush_records(self) -> None:
        """Write the buffered results to a new file."""
        self._store.append_records(self._directory, self._pending_records)
        self._pending_records = []
        self._last_flush_time = time.monotonic()

    def record_current_call(self, key: SeriesKey, replicate: int) -> None:
        """Write to the lock file which call of a host method this process is about to make."""
        self._lock_file.seek(0)
        self._lock_file.write(json.dumps([*key, replicate]).encode() + b"\n")

    def _report_previous_crash(self) -> None:
        """Log a warning if the lock file names a call that never returned, and clear the file."""
        self._lock_file.seek(0)
        with contextlib.suppress(ValueError, TypeError):
            *key_fields, replicate = json.loads(self._lock_file.readline())
            key = SeriesKey(*key_fields)
            location = key.describe_replicate(replicate)
            _logger.warning(
                f"The last process that used {self._directory} ended while method {key.method!r} "
                f"ran {location}. If that call crashes Python, pass n_jobs=2: it then kills only a "
                "worker, and counts as a failure."
            )
        self._lock_file.truncate(0)

    def close(self, is_finished: bool) -> None:
        """Write the buffered results, and record which values the user's code changed by running.

        `is_finished` is False if the study was interrupted, so that a `rerun` can later resume.
        """
        self._flush_records()
        self._lock_file.truncate(0)
        design = self._store.design
        previous_json = design.to_json()
        for entries, fingerprints in [
            (design.conditions, compute_condition_fingerprints(self._plan)),
            (design.methods, compute_method_fingerprints(self._plan)),
        ]:
            for name, fingerprint in fingerprints.items():
                entry = entries[name]
                assert entry.code is not None
                code_fingerprint.record_state(entry.code, fingerprint)
                if is_finished:
                    entry.rerunning = False
        if design.to_json() != previous_json:
            self._store.write_design(self._directory)


def _drop_stale_results(
    record: ResultRecord, compatibility: CompatibilityCheck
) -> list[ResultRecord]:
    """Return what remains of a stored record without the replicates that must be computed again.

    Those are all replicates of an invalidated condition or method, and any resolved failures.
    """
    storage_key, result_block = record
    if {storage_key.condition, storage_key.method} & compatibility.invalidated_ids:
        return []
    resolved_names = compatibility.resolved_exceptions.get(storage_key.method, ())
    stale_replicates = sorted(
        replicate
        for replicate, error in result_block.errors.items()
        if get_exception_name(error) in resolved_names
    )
    starts = [
        result_block.replicate_range.start,
        *(replicate + 1 for replicate in stale_replicates),
    ]
    stops = [*stale_replicates, result_block.replicate_range.stop]
    subranges = map(range, starts, stops, strict=True)
    return [
        (storage_key, result_block.select_replicates(subrange))
        for subrange in subranges
        if subrange
    ]
