"""Encoding that the file formats share: metadata as JSON, and numbers as text."""

import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from synthbench_jax.components.serialization import to_json_compatible
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.validation import DTYPES, format_value

FORMAT_VERSION = 2
_MAX_INTEGER_DIGITS = 308  # A longer integer may overflow float64.


class _RejectedJSONError(Exception):
    """Raised by a parser hook. Its message is a predicate that follows the source's name."""


def check_dtypes(dtypes: Any, count: int, source: object) -> None:
    """Raise ValueError unless `dtypes`, read from `source`, is a list of `count` dtype names."""
    if (
        not isinstance(dtypes, list)
        or len(dtypes) != count
        or any(name not in DTYPES for name in dtypes)
    ):
        raise ValueError(
            f"{source}: 'dtypes' must name {count} dtypes, got {format_value(dtypes)}."
        )


def dump_json(value: Any, indent: int | None = None) -> str:
    """Serialize `value` as strict JSON, in which NaN and infinity become null."""
    try:
        return json.dumps(value, allow_nan=False, indent=indent)
    except TypeError, ValueError:
        finite_value = json.loads(
            json.dumps(to_json_compatible(value)), parse_constant=lambda _: None
        )
        return json.dumps(finite_value, indent=indent)


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Convert the key-value pairs of a JSON object to a dict, and reject a duplicate key."""
    if len(mapping := dict(pairs)) < len(pairs):
        key_counts = collections.Counter(key for key, _ in pairs)
        raise _RejectedJSONError(f"repeats the key {format_value(key_counts.most_common(1)[0][0])}")
    return mapping


def _parse_bounded_integer(digits: str) -> int:
    """Parse a JSON integer, and reject one that is too long to convert to a float."""
    if len(digits) > _MAX_INTEGER_DIGITS:
        raise _RejectedJSONError(f"has a number of {len(digits)} digits, which is too large")
    return int(digits)


def parse_json(text: str | bytes, source: object) -> Any:
    """Parse any JSON value. `source` names the file or argument in error messages.

    msgspec's decoder cannot replace this one: it accepts duplicate keys, and rejects the `NaN`
    and `1e999` that stored datasets contain.

    Raises:
        ValueError: If a key is duplicated, an integer is too long, or the nesting is too deep.
        json.JSONDecodeError: If the syntax is invalid.
    """
    try:
        return json.loads(
            text, object_pairs_hook=_build_unique_dict, parse_int=_parse_bounded_integer
        )
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply.") from None
    except _RejectedJSONError as error:
        raise ValueError(f"{source} {error}.") from None


def parse_json_object(text: str | bytes, source: object) -> dict[str, Any]:
    """Parse a JSON object. For any other text, raise a ValueError that names `source`."""
    try:
        value = parse_json(text, source)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{source} is not valid JSON, or is truncated: {error}.") from None
    if not isinstance(value, dict):
        raise ValueError(f"{source} must contain a JSON object, got a {type(value).__name__}.")
    return value


def read_text(path: PathLike) -> str:
    """Read a UTF-8 text file, ignoring a byte order mark."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def check_format_version(
    metadata: dict[str, Any], source: object, max_version: int = FORMAT_VERSION
) -> dict[str, Any]:
    """Return `metadata`. Raise ValueError if its `format_version` is not 1 to `max_version`."""
    if not isinstance(metadata, dict):
        raise ValueError(
            f"The metadata of {source} must be an object, got {format_value(metadata)}."
        )
    version = metadata.get("format_version", max_version)
    if version not in range(1, max_version + 1):
        raise ValueError(
            f"{source} has format_version {format_value(version)}, and this release reads up to "
            f"{max_version}. Upgrade synthbench_jax."
        )
    return metadata


def get_recorded_row_count(metadata: dict[str, Any]) -> int | None:
    """Return the `n_samples` of one dataset, or None if `metadata` does not record it."""
    dgp_params = metadata.get("dgp_params")
    n_samples = dgp_params.get("n_samples") if isinstance(dgp_params, dict) else None
    return n_samples if isinstance(n_samples, int) else None


def get_number_format(dtype: np.dtype) -> str:
    """Return a %-format with enough digits for every value of `dtype` to round-trip exactly."""
    if dtype.kind != "f":
        return "%d"
    return "%.9g" if dtype.itemsize <= 4 else "%r"


def format_rows(row_format: str, *arrays: np.ndarray) -> Iterator[str]:
    """Stack 2-D `arrays` side by side, and yield their rows as text, many rows in each string."""
    column_count = sum(array.shape[1] for array in arrays)
    block_size = max(1, 2**16 // max(column_count, 1))
    for start in range(0, len(arrays[0]), block_size):
        block = np.hstack([array[start : start + block_size].astype(object) for array in arrays])
        yield row_format * len(block) % tuple(block.ravel().tolist())


def restore_dtype(values: np.ndarray, dtype: Any, name: str, source: object) -> np.ndarray:
    """Cast parsed `values` to the `dtype` that they were saved with.

    If an integer dtype cannot represent them, raise a ValueError that names the array `name` and
    the file `source`.
    """
    dtype = np.dtype(dtype)
    if values.dtype == dtype and values.flags.c_contiguous:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(result, values):
        row_index = np.argwhere(result != values)[0][0]
        raise ValueError(
            f"{source}: {name} must contain integers, but row {row_index + 1} has "
            f"{values[row_index]}."
        )
    return result
