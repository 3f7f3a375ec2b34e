"""Compute the replicates that are missing from a study's results, one cell at a time."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from synthbench_jax.studies.checkpoints.checkpoint import Checkpoint
from synthbench_jax.studies.checkpoints.recompute_check import get_exception_name
from synthbench_jax.studies.design import stopping_rule
from synthbench_jax.studies.design.plan import Cell, Plan
from synthbench_jax.studies.execution.capacity import check_result_memory
from synthbench_jax.studies.execution.cell_runner import CellRunner
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.results.result_block import ResultBlock, ResultSeries, SeriesKey

_PILOT_REPLICATE_COUNT = 20
_IMPORT_ERROR_NAMES = ("ImportError", "ModuleNotFoundError")
_logger = logging.getLogger("synthbench_jax")


class Scheduler:
    """Computes the replicates that a plan's result series lack, and adds them to those series.

    Args:
        plan: The cells and methods to run.
        series_by_key: The results so far, with a series for each key of the plan.
        worker_pool: The workers that run host methods.
        checkpoint: The checkpoint that stores each new result, if there is one.
        advance_progress: Called with the number of results that were just computed or skipped.
    """

    def __init__(
        self,
        plan: Plan,
        series_by_key: Mapping[SeriesKey, ResultSeries],
        worker_pool: WorkerPool,
        checkpoint: Checkpoint | None,
        advance_progress: Callable[[int], object],
    ) -> None:
        self._plan = plan
        self._series_by_key = series_by_key
        self._worker_pool = worker_pool
        self._checkpoint = checkpoint
        self._advance_progress = advance_progress
        self._throughputs: dict[object, float] = {}

    def run_all_cells(self, target_mcse: Mapping[str, float]) -> dict[Cell, int]:
        """Run each cell until it meets `target_mcse`, if any, or has all of the plan's replicates.

        Returns:
            The final number of replicates in each cell.
        """
        plan, cells = self._plan, list(self._plan.requests)
        self._run_pilot(target_mcse)
        initial_count = plan.replicate_count
        if target_mcse:
            initial_count = min(plan.replicate_count, stopping_rule.INITIAL_REPLICATE_COUNT)
        replicate_counts, missed_target_count = {}, 0
        for cell, next_cell in itertools.zip_longest(cells, cells[1:]):
            if next_cell:  # Its programs compile while this cell runs.
                self._compile_ahead(next_cell, plan.methods, range(initial_count))
            replicate_counts[cell], meets_target = self._run_cell(cell, initial_count, target_mcse)
            if not meets_target:
                missed_target_count += 1
        if missed_target_count:
            _logger.warning(
                f"{missed_target_count} of {len(cells)} cells reached "
                f"n_replicates={plan.replicate_count} before they met target_mcse on at least "
                f"{stopping_rule.MIN_USABLE_REPLICATES} usable replicates. The mcse column of "
                "Study.summary() gives their errors."
            )
        return replicate_counts

    def _run_pilot(self, target_mcse: Mapping[str, float]) -> None:
        """Run the first replicates, and raise if they show that the full study cannot succeed."""
        pilot_replicates = range(min(_PILOT_REPLICATE_COUNT, self._plan.replicate_count))
        self.check_methods_succeed(pilot_replicates)
        if target_mcse:
            pilot_results = (
                series.get_block(pilot_replicates)
                for series in self._series_by_key.values()
                if not series.find_gaps(pilot_replicates)
            )
            stopping_rule.check_measure_names("target_mcse", target_mcse, pilot_results)
        else:
            check_result_memory(self._plan, self._series_by_key)

    def _run_cell(
        self, cell: Cell, initial_count: int, target_mcse: Mapping[str, float]
    ) -> tuple[int, bool]:
        """Run `cell` from `initial_count` replicates until the stopping rule or the limit ends it.

        Returns:
            The final number of replicates, and whether they meet `target_mcse`.
        """
        max_count = self._plan.replicate_count
        cell_series = [self._get_series(cell, name) for name in self._plan.methods]
        replicate_count = required_count = initial_count
        while True:
            self.compute_missing_results(cell, self._plan.methods, range(replicate_count))
            if target_mcse:
                results = (series.get_block(range(replicate_count)) for series in cell_series)
                required_count = stopping_rule.choose_replicate_count(
                    target_mcse, results, replicate_count
                )
            if replicate_count in (required_count, max_count):
                break
            replicate_count = min(max_count, required_count)
        skipped_ranges = (
            gap for series in cell_series for gap in series.find_gaps(range(max_count))
        )
        self._advance_progress(sum(map(len, skipped_ranges)))
        return replicate_count, required_count == replicate_count

    def _get_series(self, cell: Cell, method_name: str) -> ResultSeries:
        """Return the results so far of one method in one cell."""
        return self._series_by_key[SeriesKey(*cell, method_name)]

    def _compile_ahead(self, cell: Cell, method_names: Iterable[str], replicates: range) -> None:
        """Start compiling the programs of those methods that lack any of `replicates` in `cell`."""
        incomplete_names = [
            name for name in method_names if self._get_series(cell, name).find_gaps(replicates)
        ]
        if incomplete_names:
            self._plan.start_compilation(cell, incomplete_names)

    def check_methods_succeed(self, replicates: range) -> None:
        """Raise `RuntimeError` if a method has no usable result on `replicates` in any cell."""
        unverified_names = list(self._plan.methods)
        for cell in self._plan.requests:
            self._compile_ahead(cell, unverified_names, replicates)
            self.compute_missing_results(cell, unverified_names, replicates)
            unverified_names = [
                name
                for name in unverified_names
                if not self._get_series(cell, name)
                .get_block(replicates)
                .compute_usable_mask()
                .any()
            ]
        if unverified_names:
            key = SeriesKey(*next(iter(self._plan.requests)), unverified_names[0])
            problem = f"failed on each of its first {len(replicates)} replicates"
            result_block = self._series_by_key[key].get_block(replicates)
            _raise_method_failure(key, problem, result_block, replicates.start)

    def compute_missing_results(
        self, cell: Cell, method_names: Iterable[str], replicates: range
    ) -> None:
        """Compute the results that these methods lack among `replicates` of `cell`.

        Methods that lack the same replicates run together, so that they share the generated data.
        """
        series_by_name = {name: self._get_series(cell, name) for name in method_names}
        gaps = [gap for series in series_by_name.values() for gap in series.find_gaps(replicates)]
        boundaries = sorted({index for gap in gaps for index in (gap.start, gap.stop)})
        cell_runner = CellRunner(
            cell[0],
            self._plan.requests[cell],
            self._worker_pool,
            self._checkpoint.record_current_call if self._checkpoint else None,
            self._throughputs,
        )
        for subrange in itertools.starmap(range, itertools.pairwise(boundaries)):
            methods = {
                name: self._plan.methods[name]
                for name, series in series_by_name.items()
                if series.find_gaps(subrange)
            }
            with contextlib.closing(cell_runner.run_methods(methods, subrange)) as timed_records:
                for key, result_block, seconds in timed_records:
                    self._record_results(key, result_block, seconds)

    def _record_results(self, key: SeriesKey, result_block: ResultBlock, seconds: float) -> None:
        """Add `result_block` to its series and the checkpoint, and raise at any import error.

        A missing package says nothing about the data, so it must not count as a method's failure.
        Only the replicates before it are recorded.
        """
        import_failures = [
            replicate
            for replicate, error in result_block.errors.items()
            if get_exception_name(error) in _IMPORT_ERROR_NAMES
        ]
        stop = min(import_failures, default=result_block.replicate_range.stop)
        if accepted_replicates := range(result_block.replicate_range.start, stop):
            accepted_block = result_block.select_replicates(accepted_replicates)
            # The series rejects inconsistent shapes, which must not reach the checkpoint.
            self._series_by_key[key].add_block(accepted_block)
            if self._checkpoint:
                self._checkpoint.add_results(key, accepted_block, seconds)
            self._advance_progress(len(accepted_replicates))
        if import_failures:
            _raise_method_failure(key, "could not import a dependency", result_block, stop)


def _raise_method_failure(
    key: SeriesKey, problem: str, result_block: ResultBlock, replicate: int
) -> NoReturn:
    """Raise a `RuntimeError` that states a method's `problem` and its failure on `replicate`."""
    reason, traceback_text = result_block.describe_failures()[replicate]
    location = key.describe_replicate(replicate)
    raise RuntimeError(
        f"Method {key.method!r} {problem}. On {location}: {reason}\n{traceback_text}".rstrip()
    )
