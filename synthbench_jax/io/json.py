"""Encode and decode one dataset as strict JSON: `{"X": rows, "y": values, "metadata": {...}}`."""

from typing import Any

import numpy as np

from synthbench_jax.io import content_record, encoding
from synthbench_jax.io.table import TARGET_COLUMN, ColumnLayout, Table
from synthbench_jax.validation import UnknownKeyError, format_value


def _encode_array(values: np.ndarray) -> str:
    """Return a 1-D or 2-D array as JSON text, with NaN as null and infinity as 1e999."""
    number_format = encoding.get_number_format(values.dtype)
    if values.ndim == 2:
        row_format = f"[{','.join([number_format] * values.shape[1])}],"
    else:
        row_format = f"{number_format},"
    text = "".join(encoding.format_rows(row_format, values.reshape(len(values), -1)))
    if values.dtype.kind == "f":
        # JSON has no literal for infinity, but parsers overflow 1e999 to it.
        text = text.replace("nan", "null").replace("inf", "1e999")
        if np.signbit(values[values == 0]).any():  # Parsed as an integer, -0 would lose its sign.
            text = text.replace("-0,", "-0.0,").replace("-0]", "-0.0]")
    return f"[{text[:-1]}]"


def _get_array_keys(layout: ColumnLayout) -> list[str]:
    """Return the JSON keys of a table's arrays: "X", "y", then the names of any further columns."""
    return ["X", *("y" if name == TARGET_COLUMN else name for name in layout.other_names)]


def encode_dataset(table: Table, metadata: dict[str, Any]) -> str:
    """Return the arrays of `table`, `metadata` and the content record as one JSON object."""
    record = content_record.build_text_record(table)
    trailing_members = encoding.dump_json({"metadata": metadata, **record}).removeprefix("{")
    arrays = zip(
        _get_array_keys(table.layout), [table.X, *table.non_feature_columns.values()], strict=True
    )
    array_members = "".join(
        f"{encoding.dump_json(key)}: {_encode_array(values)}, " for key, values in arrays
    )
    return "{" + array_members + trailing_members


def decode_dataset(text: str, source: object = "The text") -> tuple[Table, dict[str, Any]]:
    """Return the table and metadata in JSON text that this package or synthbench wrote."""
    if not isinstance(text, str | bytes) or text[-5:] == ".json":
        raise TypeError(
            f"from_json takes JSON text, got {format_value(text)}. Pass the file's contents."
        )
    document = encoding.parse_json_object(text, source)
    has_record = "fingerprints" in document
    if has_record:
        record = content_record.validate_record(document, source)
    else:  # synthbench writes only X, y and metadata.
        record = {"shape": (0, 0), "dtypes": document.get("dtypes", ["float64"] * 2)}
    array_keys = _get_array_keys(ColumnLayout.from_record(record))
    encoding.check_dtypes(record["dtypes"], len(array_keys), source)
    for key in (*array_keys, "metadata"):
        if key not in document:
            raise UnknownKeyError(f"{source} has no {key!r}. A dataset has X, y and metadata.")
    arrays = []
    for key in array_keys:
        try:
            arrays.append(np.array(document[key], np.float64))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{source}: {key} is not an array of numbers: {error!s:.200}"
            ) from None
    table = content_record.restore_table(arrays[0], arrays[1:], record, source)
    metadata = encoding.check_format_version(document["metadata"], source)
    if has_record:
        row_count, feature_count = record["shape"]
        content_record.check_row_count(len(table.X), row_count, source)
        if table.X.shape[1] == feature_count:
            changed_name = content_record.find_changed_column(table, record)
        else:
            changed_name = "X"
        if changed_name:
            raise ValueError(
                f"{source}: {changed_name} was edited, rounded or sorted since it was saved, so "
                "the metadata no longer describes it. To read it unverified, use json.loads."
            )
    return table, metadata
