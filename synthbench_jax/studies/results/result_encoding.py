"""Serialize result blocks as an npz file, with a JSON index and one flat array for each dtype."""

import dataclasses
import io
import json
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
lazy import msgspec

from synthbench_jax.io.npz import ZIP_CORRUPTION_ERRORS
from synthbench_jax.studies.results.measure_inputs import check_input_names
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey

type ResultRecord = tuple[SeriesKey, ResultBlock]
"""A result block, and the key of the series that it belongs to."""

DECODE_ERRORS = (
    *ZIP_CORRUPTION_ERRORS,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
)
"""The exception types that decoding a corrupt file may raise."""


@dataclasses.dataclass
class _IndexEntry:
    """The description of one record in the JSON index. The fields are stored keys, in order.

    `results` has the dtype name and the quantity count of each result. This is a dataclass, which
    msgspec validates on decoding, because a `msgspec.Struct` would import msgspec at start-up.
    """

    condition: str
    n_samples: int
    method: str
    start: int
    stop: int
    results: dict[str, tuple[str, int]]
    labels: dict[str, list[int | str]]
    errors: dict[int, tuple[str, str]]
    warnings: dict[int, list[tuple[str, str]]]
    dtypes: dict[str, dict[str, int]]

    @classmethod
    def from_record(cls, key: SeriesKey, block: ResultBlock) -> Self:
        """Return the entry that describes everything in `block` but its values."""
        return cls(
            *key,
            start=block.replicate_range.start,
            stop=block.replicate_range.stop,
            results={name: (x.dtype.name, x.shape[1]) for name, x in block.results.items()},
            labels=block.labels,
            errors=block.errors,
            warnings=block.warnings,
            dtypes=block.dtypes,
        )

    def check_consistency(self) -> None:
        """Raise ValueError if the fields contradict each other, as in a corrupt file."""
        replicate_range = range(self.start, self.stop)
        counts = {name: quantity_count for name, (_, quantity_count) in self.results.items()}
        check_input_names(counts, "The index lists")
        if not (
            0 <= self.start < self.stop
            and all(i in replicate_range for i in (*self.errors, *self.warnings))
            and all(len(set(labels)) == counts[name] for name, labels in self.labels.items())
            and (min(counts.values()) > 0 if counts else len(self.errors) == len(replicate_range))
            and self.dtypes.keys() <= counts.keys()
        ):
            raise ValueError(
                f"The index entry with start={self.start} and stop={self.stop} is inconsistent."
            )


def encode_records(records: Iterable[ResultRecord]) -> bytes:
    """Return the contents of a results file. User-defined names appear only in its JSON index."""
    arrays_by_dtype: dict[str, list[np.ndarray]] = {}
    index = []
    for key, block in records:
        for values in block.results.values():
            arrays_by_dtype.setdefault(values.dtype.name, []).append(values.ravel())
        index.append(vars(_IndexEntry.from_record(key, block)))
    flat_arrays: dict[str, Any] = {
        dtype: np.concatenate(arrays) for dtype, arrays in arrays_by_dtype.items()
    }
    buffer = io.BytesIO()
    # Unlike msgspec, json can encode the lone surrogates that an error message may contain.
    np.savez(buffer, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **flat_arrays)
    return buffer.getvalue()


def read_index_and_arrays(data: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the parsed JSON index of a results file, and its other arrays by name."""
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("index").tobytes()), arrays


def decode_records(data: bytes) -> list[ResultRecord]:
    """Return the records in a results file. A corrupt file raises one of `DECODE_ERRORS`."""
    index, unread = read_index_and_arrays(data)
    records = []
    for entry in msgspec.convert(index, list[_IndexEntry], str_keys=True):
        entry.check_consistency()
        replicate_range, results = range(entry.start, entry.stop), {}
        for name, (dtype, quantity_count) in entry.results.items():
            element_count, values = len(replicate_range) * quantity_count, unread[dtype]
            results[name] = values[:element_count].reshape(len(replicate_range), quantity_count)
            unread[dtype] = values[element_count:]
        block = ResultBlock(
            replicate_range, results, entry.labels, entry.errors, entry.warnings, entry.dtypes
        )
        records.append((SeriesKey(entry.condition, entry.n_samples, entry.method), block))
    if unread_count := sum(map(len, unread.values())):
        raise ValueError(f"The file has {unread_count} values that its index does not list.")
    return records
