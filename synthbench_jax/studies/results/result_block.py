"""Containers for the results of one method, on one condition, at one sample size."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from synthbench_jax.studies.results.measure_inputs import INPUT_NAMES, find_invalid_values
from synthbench_jax.studies.results.result_validation import (
    Label,
    LabelsByResult,
    find_label_indices,
)
from synthbench_jax.validation import format_value


class SeriesKey(NamedTuple):
    """The identifier of a `ResultSeries`. The field names are stored keys and DataFrame columns."""

    condition: str
    n_samples: int
    method: str

    def describe_replicate(self, replicate: int) -> str:
        """Return the replicate's index, condition and sample size as a phrase for a message."""
        return (
            f"replicate {replicate} of condition {self.condition!r} with n_samples={self.n_samples}"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class ResultBlock:
    """The results of one method on R consecutive replicates.

    Its schema is the name, the number of quantities and the labels of each result.

    Attributes:
        replicate_range: The indices of the replicates.
        results: (R, q) arrays by result name. The row of a replicate that raised contains zeros.
            It is empty if every replicate raised.
        labels: The labels of the q quantities, for the results that have labels.
        errors: The error message and traceback of each replicate that raised, by replicate index.
        warnings: The category and message of each distinct warning, by replicate index.
        dtypes: For a result that was returned in several dtypes, the first replicate index of each
            dtype. A prefix of the block thus gets the dtype that it would have had by itself.
        truth_mask: The (q,) mask of the quantities that have a truth, if a report's `truth=` omits
            some. The result `truth` contains zeros for the others. It is never stored.
    """

    replicate_range: range
    results: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    labels: LabelsByResult = dataclasses.field(default_factory=dict)
    errors: dict[int, tuple[str, str]] = dataclasses.field(default_factory=dict)
    warnings: dict[int, list[tuple[str, str]]] = dataclasses.field(default_factory=dict)
    dtypes: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    truth_mask: np.ndarray | None = None

    @classmethod
    def from_blocks(cls, blocks: Sequence[Self], method_name: str) -> Self:
        """Concatenate consecutive blocks. Labelled quantities take the order of the first block."""
        if len(blocks) == 1:
            return blocks[0]
        replicate_range = range(blocks[0].replicate_range.start, blocks[-1].replicate_range.stop)
        errors = {i: error for block in blocks for i, error in block.errors.items()}
        warnings = {i: caught for block in blocks for i, caught in block.warnings.items()}
        nonempty_blocks = [block for block in blocks if block.results]
        if not nonempty_blocks:
            return cls(replicate_range, errors=errors, warnings=warnings)
        schema = functools.reduce(cls.merge_schema, nonempty_blocks)
        aligned_results = [block.align_results(schema, method_name) for block in nonempty_blocks]
        results, dtypes = {}, {}
        for name, quantity_count in schema._quantity_counts.items():
            first_indices: dict[str, int] = {}
            for block in reversed(nonempty_blocks):
                first_indices.update(block._get_dtype_indices(name))
            shape = len(replicate_range), quantity_count
            results[name] = np.zeros(shape, np.result_type(*first_indices))
            for block, arrays in zip(nonempty_blocks, aligned_results, strict=True):
                offset = block.replicate_range.start - replicate_range.start
                results[name][offset : offset + len(block.replicate_range)] = arrays[name]
            if len(first_indices) > 1:
                dtypes[name] = first_indices
        return cls(replicate_range, results, schema.labels, errors, warnings, dtypes)

    @property
    def _quantity_counts(self) -> dict[str, int]:
        return {name: values.shape[1] for name, values in self.results.items()}

    def _get_dtype_indices(self, name: str) -> dict[str, int]:
        """Return the first replicate index at which the result `name` had each dtype."""
        first_index = next(i for i in self.replicate_range if i not in self.errors)
        return self.dtypes.get(name) or {self.results[name].dtype.str: first_index}

    def _has_same_schema(self, other: Self) -> bool:
        """Return whether both blocks have the same result names, quantity counts and labels."""
        return self.labels == other.labels and self._quantity_counts == other._quantity_counts

    def _is_placeholder(self, name: str) -> bool:
        """Return whether a result is unlabelled and all NaN, so that it fits any schema."""
        if name in INPUT_NAMES and "estimate" in self.results:
            name = "estimate"  # Every input of the measures has the quantities of `estimate`.
        values = self.results.get(name)
        if values is None or name in self.labels:
            return False
        return bool(
            (np.isnan(values).all(axis=1) | self.make_replicate_mask(list(self.errors))).all()
        )

    def merge_schema(self, other: Self) -> Self:
        """Return a block with this schema, but with that of `other` for results that are all NaN.

        Only the schema of the returned block is meaningful, not its values.
        """
        if self._has_same_schema(other):
            return self
        counts, other_counts = self._quantity_counts, other._quantity_counts
        results = {
            name: np.zeros((len(self.replicate_range), other_counts[name]))
            for name in other.results
            if name in self.results
            and self._is_placeholder(name)
            and (not other._is_placeholder(name) or other_counts[name] > counts[name])
        }
        labels = {name: other.labels[name] for name in results if name in other.labels}
        return dataclasses.replace(
            self, results={**self.results, **results}, labels={**self.labels, **labels}
        )

    def align_results(self, schema: Self, method_name: str) -> dict[str, np.ndarray]:
        """Return the results with their quantities in the order of the block `schema`.

        Raises:
            ValueError: If the result names, quantity counts or sets of labels differ.
        """
        if self._has_same_schema(schema):
            return self.results
        aligned, expected_counts = {}, schema._quantity_counts
        for name in self.results.keys() & schema.results.keys():
            values, expected_count = self.results[name], expected_counts[name]
            labels, expected_labels = self.labels.get(name), schema.labels.get(name)
            if self._is_placeholder(name) and values.shape[1] in (1, expected_count):
                aligned[name] = np.broadcast_to(values, (len(values), expected_count))
            elif values.shape[1] != expected_count:
                continue
            elif labels and expected_labels:
                if (indices := find_label_indices(expected_labels, labels)) is not None:
                    aligned[name] = values[:, indices]
            elif not labels and not expected_labels:
                aligned[name] = values
        if not aligned.keys() == self.results.keys() == schema.results.keys():
            expected, actual = ({**x._quantity_counts, **x.labels} for x in (schema, self))
            raise ValueError(
                f"Method {method_name!r} must return the same names and shapes for every "
                f"replicate, but returned {format_value(expected)} and then "
                f"{format_value(actual)}. Return NaN for a missing value."
            )
        return aligned

    def select_replicates(self, replicate_range: range) -> Self:
        """Return the block of the replicates in `replicate_range`, a subrange of this block's."""
        if replicate_range == self.replicate_range:
            return self
        errors = {i: error for i, error in self.errors.items() if i in replicate_range}
        warnings = {i: caught for i, caught in self.warnings.items() if i in replicate_range}
        if len(errors) == len(replicate_range):
            return type(self)(replicate_range, errors=errors, warnings=warnings)
        start, stop, offset = (
            replicate_range.start,
            replicate_range.stop,
            self.replicate_range.start,
        )
        rows = slice(start - offset, stop - offset)
        results, dtypes = {name: values[rows] for name, values in self.results.items()}, {}
        for name, first_indices in self.dtypes.items():
            dtypes[name] = {dtype: i for dtype, i in first_indices.items() if i < stop}
            results[name] = results[name].astype(np.result_type(*dtypes[name]))
        return type(self)(
            replicate_range, results, self.labels, errors, warnings, dtypes, self.truth_mask
        )

    def get_quantities(self, name: str) -> Sequence[Label]:
        """Return the labels of the result `name`, or its range of indices if it has no labels."""
        return self.labels.get(name) or range(self.results[name].shape[1])

    def is_truth_missing(self) -> bool:
        """Return whether any quantity has an estimate but no truth."""
        is_complete = "truth" in self.results and self.truth_mask is None
        return "estimate" in self.results and not is_complete

    def make_replicate_mask(self, replicates: Sequence[int]) -> np.ndarray:
        """Return the (R,) mask that is true at the rows of these replicate indices."""
        is_selected = np.zeros(len(self.replicate_range), bool)
        is_selected[np.array(replicates, np.int64) - self.replicate_range.start] = True
        return is_selected

    def compute_invalid_masks(self) -> dict[str, np.ndarray]:
        """Return (R, q) masks of the invalid elements, for the results that have any.

        Every element of a replicate that raised is invalid.
        """
        masks: dict[str, np.ndarray] = {}
        if self.errors:
            has_error = self.make_replicate_mask(list(self.errors))[:, None]
            masks = {name: np.broadcast_to(has_error, x.shape) for name, x in self.results.items()}
        for name, _, is_invalid in find_invalid_values(self.results):
            masks[name] = masks.get(name, False) | is_invalid
        return masks

    def describe_failures(self) -> dict[int, tuple[str, str]]:
        """Return (reason, traceback) for each replicate that raised or has an invalid value.

        The keys are replicate indices in ascending order. An invalid value has the traceback "".
        """
        reasons: dict[int, list[str]] = {}
        for _, reason, is_invalid in find_invalid_values(self.results):
            for row in np.flatnonzero(is_invalid.any(axis=1)).tolist():
                reasons.setdefault(self.replicate_range[row], []).append(reason)
        invalid_replicates = {i: ("; ".join(texts), "") for i, texts in reasons.items()}
        return dict(sorted({**invalid_replicates, **self.errors}.items()))

    def compute_ok_mask(self) -> np.ndarray:
        """Return the (R,) mask of the replicates that did not raise and have no invalid value."""
        has_failed = self.make_replicate_mask(list(self.errors))
        for _, _, is_invalid in find_invalid_values(self.results):
            has_failed |= is_invalid.any(axis=1)
        return ~has_failed

    def compute_usable_mask(self) -> np.ndarray:
        """Return the (R,) mask of the replicates that have at least one valid value.

        `truth`, `df` and `null` do not count, because they are valid even when a fit fails.
        """
        invalid_masks, is_usable = (
            self.compute_invalid_masks(),
            np.zeros(len(self.replicate_range), bool),
        )
        for name in self.results.keys() - {"truth", "df", "null"}:
            is_usable |= ~invalid_masks[name].all(axis=1) if name in invalid_masks else True
        return is_usable


class ResultSeries:
    """The results computed so far for one method, condition and sample size.

    Attributes:
        method: The method's name, for error messages.
        blocks: Disjoint blocks in order of replicate index. There may be gaps between them.
    """

    def __init__(self, method: str) -> None:
        self.method = method
        self.blocks: list[ResultBlock] = []
        self._schema: ResultBlock | None = None

    def add_block(self, block: ResultBlock) -> None:
        """Add the replicates of `block` that the series does not have yet.

        Raises:
            ValueError: If the schema of `block` differs from that of earlier blocks.
        """
        if block.results:
            schema = (self._schema or block).merge_schema(block)
            block.align_results(schema, self.method)
            self._schema = schema
        for gap in self.find_gaps(block.replicate_range):
            bisect.insort(
                self.blocks,
                block.select_replicates(gap),
                key=lambda other: other.replicate_range.start,
            )

    def _find_overlapping_blocks(self, replicate_range: range) -> Iterator[ResultBlock]:
        """Return the blocks that have a replicate in `replicate_range`, in order."""
        start, stop = replicate_range.start, replicate_range.stop
        first_index = bisect.bisect_right(
            self.blocks, start, key=lambda block: block.replicate_range.stop
        )
        candidates = (self.blocks[i] for i in range(first_index, len(self.blocks)))
        return itertools.takewhile(lambda block: block.replicate_range.start < stop, candidates)

    def find_gaps(self, replicate_range: range) -> list[range]:
        """Return the subranges of `replicate_range` that have no results yet."""
        ranges = [block.replicate_range for block in self._find_overlapping_blocks(replicate_range)]
        starts = [replicate_range.start, *(computed.stop for computed in ranges)]
        stops = [*(computed.start for computed in ranges), replicate_range.stop]
        return [gap for gap in map(range, starts, stops, strict=True) if gap]

    def get_block(self, replicate_range: range) -> ResultBlock:
        """Return the results of `replicate_range`, which must have no gaps, as one block."""
        blocks = [
            block.select_replicates(intersect_ranges(block.replicate_range, replicate_range))
            for block in self._find_overlapping_blocks(replicate_range)
        ]
        return ResultBlock.from_blocks(blocks, self.method)

    def iterate_contiguous_blocks(self) -> Iterator[ResultBlock]:
        """Yield all results, as one block for each maximal range of consecutive replicates."""
        start, stop = 0, self.blocks[-1].replicate_range.stop if self.blocks else 0
        for gap in [*self.find_gaps(range(stop)), range(stop, stop)]:
            if gap.start > start:
                yield self.get_block(range(start, gap.start))
            start = gap.stop


def intersect_ranges(first: range, second: range) -> range:
    """Return the intersection of two ranges of step 1, which may be empty."""
    return range(max(first.start, second.start), min(first.stop, second.stop))
