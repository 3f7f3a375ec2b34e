"""Check whether a call may extend a stored study, so that results of different code never mix."""

import collections
import dataclasses
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import jax

from synthbench_jax import validation
from synthbench_jax._version import __version__
from synthbench_jax.components.base import Component
from synthbench_jax.data.checksums import Checksums, compute_checksums, find_changed_field
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.introspection import code_fingerprint, dependency_walk
from synthbench_jax.introspection.code_fingerprint import Fingerprint
from synthbench_jax.jax_utils import devices
from synthbench_jax.metadata.stream_changes import describe_stream_change
from synthbench_jax.sampling.keys import MAX_REPLICATES, STREAM_VERSION
from synthbench_jax.studies.checkpoints import migrate_v1
from synthbench_jax.studies.checkpoints.recompute_check import RecomputeCheck
from synthbench_jax.studies.design.manifest import Design, Entry, describe_config_change
from synthbench_jax.studies.design.plan import Cell, Plan
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.methods.jax_tracing import JaxMethod
from synthbench_jax.studies.results.result_block import ResultSeries, SeriesKey, intersect_ranges

_CHECKSUM_ROWS = 2**14
_MAX_CHECKSUM_REPLICATES = 1024
_MAX_REPORTED_CONFLICTS = 5
_MAX_REASON_LENGTH = 300


def compute_condition_fingerprints(plan: Plan) -> dict[str, Fingerprint]:
    """Return the current fingerprint of each condition's user-defined code, by name."""
    return {
        name: code_fingerprint.compute_fingerprint(_collect_user_code(request.chain), "")
        for name, request in plan.condition_requests.items()
    }


def compute_method_fingerprints(plan: Plan) -> dict[str, Fingerprint]:
    """Return the current fingerprint of each method's function, by name."""
    return {
        name: code_fingerprint.compute_fingerprint(method.function, name)
        for name, method in plan.methods.items()
    }


def _collect_user_code(value: object) -> dict[str, object]:
    """Return the user-defined classes and functions in a pipeline, by their dotted path in it.

    The paths enter stored fingerprints. The condition's config describes everything else.
    """
    user_code: dict[str, object] = {}
    if isinstance(value, Component):
        if dependency_walk.is_user_module(type(value).__module__):
            user_code[type(value).__name__] = type(value)
        children = {name: getattr(value, name) for name in value.__signature__.parameters}
    elif isinstance(value, collections.OrderedDict):  # A graph's nodes.
        children = value
    elif isinstance(value, tuple | list):
        children = {str(index): item for index, item in enumerate(value)}
    else:
        return {"function": getattr(value, "function", value)} if callable(value) else {}
    for name, child in children.items():
        for path, code in _collect_user_code(child).items():
            user_code[f"{name}.{path}"] = code
    return user_code


class _Conflict(NamedTuple):
    """A change that neither `rerun` nor `keep` covers, and whether `keep` could accept it."""

    kind: Literal["condition", "method"]
    name: str
    reason: str
    can_keep: bool


@dataclasses.dataclass
class CompatibilityCheck:
    """Compares a plan with a stored study, and merges their designs. It writes no files.

    Attributes:
        directory: The checkpoint's path, for error messages.
        plan: The work of this call.
        worker_pool: The workers on which stored replicates of host methods are recomputed.
        rerun: The names of the methods and conditions whose stored results are to be deleted.
        keep: The names of those whose stored results remain valid although their code changed.
        invalidated_ids: After `merge_designs`, the entry ids whose results must be deleted.
        resolved_exceptions: After `merge_designs`, the names of the stored exceptions that no
            longer occur, by method id. The replicates that raised them must be computed again.
    """

    directory: Path
    plan: Plan
    worker_pool: WorkerPool
    rerun: Collection[str]
    keep: Collection[str]
    invalidated_ids: set[str] = dataclasses.field(default_factory=set)
    resolved_exceptions: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    _conflicts: list[_Conflict] = dataclasses.field(default_factory=list)
    _condition_ids: dict[str, str] = dataclasses.field(default_factory=dict)
    _kept_conditions_with_new_data: set[str] = dataclasses.field(default_factory=set)
    _program_labels: dict[Cell, str] = dataclasses.field(default_factory=dict)

    def merge_designs(
        self, stored: Design | None, stored_series: Mapping[SeriesKey, ResultSeries]
    ) -> Design:
        """Return the union of the `stored` design and the plan's, which the checkpoint is to hold.

        Raises:
            ValueError: If the seed differs, or if a condition or method with stored results has
                changed and neither `rerun` nor `keep` covers the change.
        """
        requested = self.plan.design
        # These come first, because recomputing a replicate may change what the user's code holds.
        condition_fingerprints = compute_condition_fingerprints(self.plan)
        method_fingerprints = compute_method_fingerprints(self.plan)
        if stored is None or not stored_series:
            stored = dataclasses.replace(requested, conditions={}, n_samples=[], methods={})
        self._check_seed(stored)

        conditions = self._merge_conditions(stored, stored_series, condition_fingerprints)
        self._raise_conflicts()
        self._condition_ids = {name: entry.id for name, entry in conditions.items()}
        self._program_labels = {
            (name, n): _format_program_label(conditions[name].id, n)
            for name, n in self.plan.requests
        }
        methods = self._merge_methods(stored, stored_series, method_fingerprints)
        self._raise_conflicts()
        sample_sizes = list(dict.fromkeys([*stored.n_samples, *requested.n_samples]))
        return Design(stored.random_state, conditions, sample_sizes, methods)

    def _check_seed(self, stored: Design) -> None:
        """Raise if `stored` has another `random_state`, or an unknown `stream_version`."""
        requested = self.plan.design
        for name, is_compatible in [
            ("random_state", stored.random_state == requested.random_state),
            ("stream_version", 1 <= stored.stream_version <= requested.stream_version),
        ]:
            if not is_compatible:
                raise ValueError(
                    f"The checkpoint in {self.directory} is from another design: its {name} was "
                    f"{getattr(stored, name)} and is now {getattr(requested, name)}. Nothing was "
                    "changed. Use another directory."
                )

    def _merge_conditions(
        self,
        stored: Design,
        stored_series: Mapping[SeriesKey, ResultSeries],
        fingerprints: Mapping[str, Fingerprint],
    ) -> dict[str, Entry]:
        """Return the entries of the stored and the requested conditions, by name."""
        conditions = dict(stored.conditions)
        names_with_results = {key.condition for key in stored_series}
        for name, entry in self.plan.design.conditions.items():
            old = conditions.get(name) if name in names_with_results else None
            new = dataclasses.replace(
                entry, code=fingerprints[name], checksums=self._compute_data_checksums(name, old)
            )
            conditions[name] = self._reconcile_condition(name, old, new) if old else new
        return conditions

    def _merge_methods(
        self,
        stored: Design,
        stored_series: Mapping[SeriesKey, ResultSeries],
        fingerprints: Mapping[str, Fingerprint],
    ) -> dict[str, Entry]:
        """Return the entries of the stored and the requested methods, by name."""
        series_by_method: dict[str, dict[SeriesKey, ResultSeries]] = {}
        for key, series in stored_series.items():
            if stored.conditions[key.condition].id not in self.invalidated_ids:
                series_by_method.setdefault(key.method, {})[key] = series
        methods = dict(stored.methods)
        for name, entry in self.plan.design.methods.items():
            new = dataclasses.replace(
                entry, code=fingerprints[name], programs=self._compute_program_digests(name)
            )
            if method_series := series_by_method.get(name):
                methods[name] = self._reconcile_method(name, methods[name], new, method_series)
            else:
                methods[name] = new
        return methods

    def _compute_data_checksums(self, name: str, old: Entry | None) -> dict[int, Checksums]:
        """Return checksums of a condition's data by `n_samples`, if it has user-defined code.

        They use the `n_samples` of the stored entry `old`, if any, so that they can be compared.
        """
        smallest = self.plan.condition_requests[name]
        if not smallest.has_user_code:
            return {}
        n = min(old.checksums, default=smallest.n_samples) if old else smallest.n_samples
        request = self.plan.requests.get((name, n)) or DatasetRequest(
            smallest.chain, n, smallest.n_features, smallest.seed, smallest.size.n_test
        )
        batch = request.sample_batch(min(math.ceil(_CHECKSUM_ROWS / n), _MAX_CHECKSUM_REPLICATES))
        return {n: compute_checksums(batch, _CHECKSUM_ROWS, batched=True)}

    def _compute_program_digests(self, method_name: str) -> dict[str, str]:
        """Return a JAX method's digest in each cell by program label, or {} for a host method."""
        method = self.plan.methods[method_name]
        if not isinstance(method, JaxMethod):
            return {}
        return {
            self._program_labels[cell]: digest
            for cell, request in self.plan.requests.items()
            if (digest := method.trace_for_request(request).digest)
        }

    def _reconcile_condition(self, name: str, old: Entry, new: Entry) -> Entry:
        """Return the entry to store for a condition with results, and record any conflict."""
        config_change = describe_config_change(old.recipe, new.recipe)
        if not config_change and old.stream_version < STREAM_VERSION:
            reason = describe_stream_change(self.plan.condition_requests[name])
            config_change = f"its seed now gives other data: {reason}" if reason else None
        change = config_change or _describe_code_change(old, new) or _describe_data_change(old, new)
        if self._should_restart(name, old, change):
            return self._invalidate_results(old, new)
        if change and (config_change or name not in self.keep):
            self._conflicts.append(_Conflict("condition", name, change, not config_change))
        elif _describe_data_change(old, new):
            self._kept_conditions_with_new_data.add(name)
        return _inherit_results(old, new, has_changed=bool(change))

    def _reconcile_method(
        self, name: str, old: Entry, new: Entry, stored_series: Mapping[SeriesKey, ResultSeries]
    ) -> Entry:
        """Return the entry to store for a method with results, and record any conflict."""
        shared_labels = old.programs.keys() & new.programs.keys()
        digests_match = all(old.programs[label] == new.programs[label] for label in shared_labels)
        # A JAX method that traces to all its stored programs is unchanged, whatever its source.
        is_proven_equal = digests_match and all(
            self._program_labels.get(key[:2]) in shared_labels for key in stored_series
        )
        code_change = _describe_code_change(old, new)
        if migrate_v1.has_changed_bytecode(old, self.plan.methods[name].function):
            code_change = "its code was edited"
        change = None
        if not is_proven_equal:
            change = describe_config_change(old.recipe, new.recipe) or code_change
        if not change and not digests_match:
            change = "it traces to another JAX program"
        if self._should_restart(name, old, change):
            return self._invalidate_results(old, new)

        new.kept_counts = old.kept_counts | self._count_stored_replicates(
            stored_series, self._kept_conditions_with_new_data
        )
        if not is_proven_equal and (name in self.keep or not change):
            comparable_series = {
                key: self._drop_kept_replicates(key, series, new)
                for key, series in stored_series.items()
            }
            check = RecomputeCheck(self.plan, name, comparable_series, self.worker_pool)
            if result_change := check.describe_result_change(has_fingerprint=old.code is not None):
                new.kept_counts |= self._count_stored_replicates(stored_series, self._condition_ids)
            change = change or result_change
            if not change:
                check = RecomputeCheck(self.plan, name, stored_series, self.worker_pool)
                self.resolved_exceptions[old.id] = check.find_resolved_exceptions()

        if change and name not in self.keep:
            # A method that has only ever failed is restarted without `rerun`.
            if _has_usable_results(stored_series) and name not in self.rerun:
                self._conflicts.append(_Conflict("method", name, change, can_keep=True))
            return self._invalidate_results(old, new)
        return _inherit_results(old, new, has_changed=bool(change or code_change))

    def _format_cell_id(self, key: SeriesKey) -> str:
        """Return the string that identifies the cell of `key` in `Entry.kept_counts`."""
        return f"{self._condition_ids[key.condition]} {key.n_samples}"

    def _count_stored_replicates(
        self, stored_series: Mapping[SeriesKey, ResultSeries], condition_names: Collection[str]
    ) -> dict[str, int]:
        """Return the last stored replicate index plus one, by cell id, for these conditions."""
        return {
            self._format_cell_id(key): series.blocks[-1].replicate_range.stop
            for key, series in stored_series.items()
            if key.condition in condition_names
        }

    def _drop_kept_replicates(
        self, key: SeriesKey, series: ResultSeries, method_entry: Entry
    ) -> ResultSeries:
        """Return a copy of `series` without the leading replicates that `keep` has accepted."""
        kept_count = method_entry.kept_counts.get(self._format_cell_id(key), 0)
        later_replicates = range(kept_count, MAX_REPLICATES)
        comparable_series = ResultSeries(series.method)
        comparable_series.blocks = [
            result_block.select_replicates(replicates)
            for result_block in series.blocks
            if (replicates := intersect_ranges(result_block.replicate_range, later_replicates))
        ]
        return comparable_series

    def _should_restart(self, name: str, old: Entry, change: str | None) -> bool:
        """Return whether `rerun` discards the stored results of the method or condition `name`.

        An interrupted rerun resumes unless there is a `change`, so a requeued script loses nothing.
        """
        return name in self.rerun and bool(change or not old.rerunning)

    def _invalidate_results(self, old: Entry, new: Entry) -> Entry:
        """Mark the results of `old` for deletion, and return `new` as the start of a rerun."""
        self.invalidated_ids.add(old.id)
        return dataclasses.replace(new, rerunning=True, kept_counts={})

    def _raise_conflicts(self) -> None:
        """Raise a `ValueError` that lists the conflicts found so far, if there are any."""
        if not self._conflicts:
            return
        names = [conflict.name for conflict in self._conflicts]
        causes = "; ".join(
            f"{kind} {name!r} has changed since its results were stored "
            f"({validation.truncate_text(reason, _MAX_REASON_LENGTH)})"
            for kind, name, reason, _ in self._conflicts[:_MAX_REPORTED_CONFLICTS]
        )
        message = (
            f"The checkpoint in {self.directory} is from another design: {causes}. Nothing was "
            f"changed. Pass rerun={names} to delete and recompute those results, or use new names "
            "to store both versions."
        )
        if all(conflict.can_keep for conflict in self._conflicts):
            message += f" If the change cannot affect the results, pass keep={names} to reuse them."
        raise ValueError(message)


def _format_program_label(condition_id: str, n_samples: int) -> str:
    """Return the key under which `Entry.programs` stores a JAX method's digest for one cell.

    It includes the versions and the platform, because the same method may lower differently there.
    """
    versions = f"{__version__} {STREAM_VERSION} {jax.__version__}"
    return f"{versions} {devices.list_devices()[0].platform} {condition_id} {n_samples}"


def _has_usable_results(stored_series: Mapping[SeriesKey, ResultSeries]) -> bool:
    """Return whether any replicate in these series has a usable result."""
    return any(
        result_block.compute_usable_mask().any()
        for series in stored_series.values()
        for result_block in series.blocks
    )


def _describe_code_change(old: Entry, new: Entry) -> str | None:
    """Describe the first difference between the entries' code fingerprints, or return None."""
    if old.code is None or new.code is None:
        return None
    changed_paths = code_fingerprint.find_differences(old.code, new.code)
    if not changed_paths:
        return None
    description = f"`{changed_paths[0]}` differs"
    if old.code["python"] != new.code["python"]:
        description += ", or has no source to compare under another version of Python"
    return description


def _describe_data_change(old: Entry, new: Entry) -> str | None:
    """Describe the first difference between two conditions' data checksums, or return None."""
    for n in old.checksums.keys() & new.checksums.keys():
        if field := find_changed_field(old.checksums[n], new.checksums[n]):
            return f"it now gives another {field}, so something that its code reads has changed"
    return None


def _inherit_results(old: Entry, new: Entry, *, has_changed: bool) -> Entry:
    """Return `new` with the id of `old`, so that the stored results now belong to it.

    It also inherits the paths that the code is known to modify by running and, unless
    `has_changed`, the program digests of cells that this call does not run.
    """
    assert new.code is not None
    mutable_paths = {
        key: paths for key, paths in (old.code or {}).items() if key in ("state", "state_members")
    }
    fingerprint = Fingerprint(**{**new.code, **mutable_paths})  # type: ignore[typeddict-item]
    digests = new.programs if has_changed else old.programs | new.programs
    return dataclasses.replace(
        new, id=old.id, code=fingerprint, programs=digests, rerunning=old.rerunning
    )
