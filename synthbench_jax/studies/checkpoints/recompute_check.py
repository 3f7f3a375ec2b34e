"""Recompute stored replicates, to detect changes that no fingerprint shows.

Examples are a changed file that a method reads, a new version of a library that it calls, and a
warning filter that now turns its warnings into errors.
"""

import dataclasses
import itertools
import time
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from synthbench_jax.studies.design.plan import Plan
from synthbench_jax.studies.execution.cell_runner import CellRunner
from synthbench_jax.studies.execution.worker_pool import WORKER_DIED, WorkerPool
from synthbench_jax.studies.methods.host_runner import HostMethodRunner
from synthbench_jax.studies.results.result_block import ResultBlock, ResultSeries, SeriesKey

_TIMEOUT_SECONDS = 5.0  # For each method, counted from the end of its first comparison.
_MAX_RECOMPUTED_REPLICATES = 4096
_SAMPLE_BOUNDARIES = (0, 1, 4, 16, 64, 256, 1024, 4096)
# On another machine, rounding may occasionally move a value across a threshold.
_REPLICATES_PER_TOLERATED_MISMATCH = 200
_RELATIVE_TOLERANCE = 1e-4


def get_exception_name(error: tuple[str, str]) -> str:
    """Return the exception's class name from a stored ("Name: message", traceback) pair."""
    return error[0].partition(":")[0]


class RecomputeCheck:
    """Compares one method's stored results with its current ones, in the cells that a plan runs."""

    def __init__(
        self,
        plan: Plan,
        method_name: str,
        stored_series: Mapping[SeriesKey, ResultSeries],
        worker_pool: WorkerPool,
    ) -> None:
        self._plan = plan
        self._method = plan.methods[method_name]
        self._worker_pool = worker_pool
        self._series_by_key = {
            key: series for key, series in stored_series.items() if key[:2] in plan.requests
        }
        self._cached_runner: tuple[SeriesKey, CellRunner] | None = None
        self._nondeterministic_names: set[str] = set()

    def describe_result_change(self, *, has_fingerprint: bool) -> str | None:
        """Describe the first stored result that is not reproduced, or return None if all are.

        A few replicates are recomputed. Many more are if the stored method has no code
        fingerprint, as in format 1, or if a result is a flag or a count, which a change in the
        method rarely affects.
        """
        if not has_fingerprint and not self._series_by_key:
            return (
                "its code was not recorded, and this call runs none of its stored cells, so its "
                "results cannot be compared"
            )
        deadline = None
        samples = itertools.chain(
            self._select_initial_sample(), self._select_extended_sample(has_fingerprint)
        )
        for key, stored in samples:
            if change := self._compare_block(key, stored, is_format_1=not has_fingerprint):
                return change
            deadline = deadline or time.monotonic() + _TIMEOUT_SECONDS
            if time.monotonic() > deadline:
                break
        return None

    def find_resolved_exceptions(self) -> set[str]:
        """Return the names of the stored exceptions whose first occurrence no longer raises."""
        first_occurrences: dict[str, tuple[SeriesKey, range]] = {}
        for key, result_block in self._iterate_stored_blocks():
            for replicate, error in result_block.errors.items():
                occurrence = key, range(replicate, replicate + 1)
                first_occurrences.setdefault(get_exception_name(error), occurrence)
        if self._worker_pool.is_in_process:  # Such a replicate would kill this process.
            first_occurrences.pop(WORKER_DIED, None)
        return {
            name
            for name, occurrence in first_occurrences.items()
            if name
            not in map(get_exception_name, self._recompute_results(*occurrence).errors.values())
        }

    def _iterate_stored_blocks(self) -> Iterator[tuple[SeriesKey, ResultBlock]]:
        """Yield each stored result block, with the key of its series."""
        for key, series in self._series_by_key.items():
            for result_block in series.blocks:
                yield key, result_block

    def _recompute_results(
        self, key: SeriesKey, replicates: range, seed_salt: int = 0
    ) -> ResultBlock:
        """Return the method's current results on `replicates` in the cell of `key`.

        A nonzero `seed_salt` gives a host method's shared generators a different seed.
        """
        if self._cached_runner is None or self._cached_runner[0] != key:
            request = self._plan.requests[key[:2]]
            self._cached_runner = key, CellRunner(key.condition, request, self._worker_pool)
        _, cell_runner = self._cached_runner
        method = self._method
        if seed_salt and isinstance(method, HostMethodRunner):
            method = dataclasses.replace(method, seed_salt=seed_salt)
        series = ResultSeries(key.method)
        for _, result_block, _ in cell_runner.run_locally({key.method: method}, replicates):
            series.add_block(result_block)
        return series.get_block(replicates)

    def _select_initial_sample(self) -> Iterator[tuple[SeriesKey, ResultBlock]]:
        """Yield one stored replicate for each warning category, then one for several series.

        Those series are the first with a usable result, and each one that the plan will extend.
        """
        seen_categories: set[str] = set()
        for key, result_block in self._iterate_stored_blocks():
            for replicate, stored_warnings in result_block.warnings.items():
                new_categories = {category for category, _ in stored_warnings} - seen_categories
                if new_categories and replicate not in result_block.errors:
                    seen_categories |= new_categories
                    yield key, result_block.select_replicates(range(replicate, replicate + 1))
        sampled_keys: set[SeriesKey] = set()
        planned_replicates = range(self._plan.replicate_count)
        for key, result_block in self._iterate_stored_blocks():
            needs_sample = not sampled_keys or (
                key not in sampled_keys and self._series_by_key[key].find_gaps(planned_replicates)
            )
            if needs_sample and (is_usable := result_block.compute_usable_mask()).any():
                sampled_keys.add(key)
                replicate = result_block.replicate_range[is_usable.argmax()]
                yield key, result_block.select_replicates(range(replicate, replicate + 1))

    def _select_extended_sample(
        self, has_fingerprint: bool
    ) -> Iterator[tuple[SeriesKey, ResultBlock]]:
        """Yield ever longer slices of every stored block, up to `_MAX_RECOMPUTED_REPLICATES`.

        With `has_fingerprint`, nothing is yielded unless a result is a flag or a count.
        """
        if has_fingerprint and not any(
            _has_integer_results(result_block, self._nondeterministic_names)
            for _, result_block in self._iterate_stored_blocks()
        ):
            return
        remaining_count = _MAX_RECOMPUTED_REPLICATES
        for start, stop in itertools.pairwise(_SAMPLE_BOUNDARIES):
            for key, result_block in self._iterate_stored_blocks():
                replicates = result_block.replicate_range[start:stop][:remaining_count]
                if replicates and result_block.results:
                    remaining_count -= len(replicates)
                    yield key, result_block.select_replicates(replicates)

    def _compare_block(
        self, key: SeriesKey, stored: ResultBlock, *, is_format_1: bool
    ) -> str | None:
        """Recompute the replicates of `stored`, and describe how they differ, or return None."""
        if not stored.results:
            return None
        replicates = stored.replicate_range
        max_mismatches = len(replicates) // _REPLICATES_PER_TOLERATED_MISMATCH
        current = self._recompute_results(key, replicates)
        new_failures = sorted(current.errors.keys() - stored.errors.keys())
        if len(new_failures) > max_mismatches:
            # A failure may be random or transient, so it counts only if it repeats.
            repeated_errors = self._recompute_results(
                key, replicates, 1 if is_format_1 else 0
            ).errors
            for replicate in new_failures:
                if replicate in repeated_errors:
                    message, _ = current.errors[replicate]
                    return f"it now raises {message!r} on {key.describe_replicate(replicate)}"
        if not current.results:
            return None
        if is_format_1 and not stored.labels:  # Format 1 neither stored nor matched quantity names.
            current = dataclasses.replace(current, labels={})
        return self._compare_values(key, stored, current, max_mismatches, is_format_1)

    def _compare_values(
        self,
        key: SeriesKey,
        stored: ResultBlock,
        current: ResultBlock,
        max_mismatches: int,
        is_format_1: bool,
    ) -> str | None:
        """Describe a deterministic result that differs in more than `max_mismatches` replicates.

        `stored` and `current` cover the same replicates. If there is no such result, return None.
        """
        longest_block = max(
            self._series_by_key[key].blocks,
            key=lambda block: len(block.replicate_range) if block.results else 0,
        )
        template = longest_block.merge_schema(stored).merge_schema(current)
        old_results = stored.align_results(template, key.method)
        typical_results = longest_block.align_results(template, key.method)
        try:
            new_results = current.align_results(template, key.method)
        except ValueError:
            location = key.describe_replicate(stored.replicate_range.start)
            return f"it now gives other names or shapes for {location}"
        succeeded_in_both = ~stored.make_replicate_mask([*stored.errors, *current.errors])
        for name in template.results:
            old, new = old_results[name], new_results[name]
            is_changed = succeeded_in_both & _flag_changed_rows(old, new, typical_results[name])
            if is_changed.sum() <= max_mismatches:
                continue
            if not self._is_nondeterministic(key, current, name, is_format_1):
                row = is_changed.argmax()
                column = np.argmax(np.abs(new[row].astype(float) - old[row]))
                location = key.describe_replicate(stored.replicate_range[row])
                return (
                    f"it now gives another {name!r} for {location}: "
                    f"{new[row, column]:.6g} instead of {old[row, column]:.6g}"
                )
        return None

    def _is_nondeterministic(
        self, key: SeriesKey, current: ResultBlock, result_name: str, is_format_1: bool
    ) -> bool:
        """Return whether a result in `current` varies between identical calls, as a timing does.

        Format 1 did not seed the global generators, so there a result that depends on them counts.
        """
        for attempt in (1, 2):
            if result_name not in self._nondeterministic_names:
                repeated = self._recompute_results(
                    key, current.replicate_range, attempt if is_format_1 else 0
                )
                self._nondeterministic_names |= {
                    name
                    for name, values in repeated.results.items()
                    if not np.array_equal(values, current.results.get(name, ()), equal_nan=True)
                }
        return result_name in self._nondeterministic_names


def _replace_nonfinite(values: np.ndarray) -> np.ndarray:
    """Return `values` as floats, with zeros instead of NaN and infinities."""
    return np.nan_to_num(values.astype(float), posinf=0, neginf=0)


def _has_integer_results(result_block: ResultBlock, ignored_names: Collection[str]) -> bool:
    """Return whether a result outside `ignored_names` is integer-valued and not constant."""
    arrays = (
        _replace_nonfinite(values)
        for name, values in result_block.results.items()
        if name not in ignored_names
    )
    return any((array == np.round(array)).all() and (array != array[:1]).any() for array in arrays)


def _flag_changed_rows(old: np.ndarray, new: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which `old` and `new` differ by more than rounding error.

    Each column's absolute tolerance is proportional to its median magnitude in `typical`.
    """
    magnitudes = np.median(np.abs(_replace_nonfinite(typical[:1000])), axis=0)
    is_close = np.isclose(
        new.astype(float),
        old.astype(float),
        rtol=_RELATIVE_TOLERANCE,
        atol=_RELATIVE_TOLERANCE * magnitudes,
        equal_nan=True,
    )
    return ~is_close.all(axis=1)
