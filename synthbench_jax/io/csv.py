"""Write and read one dataset as a CSV file, with its metadata in a `.meta.json` sidecar file."""

import contextlib
import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from synthbench_jax import validation
from synthbench_jax.io import content_record, encoding
from synthbench_jax.io.atomic_write import PathLike, check_writable_path, open_atomic_writer
from synthbench_jax.io.table import FEATURE_PREFIX, TARGET_COLUMN, ColumnLayout, Table

_DELIMITERS = ",;\t| "
_MISSING_VALUE_MARKERS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None")
_MAX_HEADER_SEARCH_LINES = 1000
_PENDING_KEY = "__pending__"
"""The sidecar's list of metadata from writes that may or may not have replaced the CSV file."""


def _get_sidecar_path(path: PathLike) -> Path:
    """Return the path of the metadata file that belongs to the CSV file `path`."""
    path = Path(path)
    return path.with_name(f"{path.stem if path.suffix.lower() == '.csv' else path.name}.meta.json")


def write_dataset(path: PathLike, table: Table, metadata: dict[str, Any]) -> None:
    """Write a CSV file and its sidecar.

    If the write is interrupted at any point, the two files read as either the previous dataset or
    the new one.
    """
    if Path(path).suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".zst"):
        raise ValueError(
            f"to_csv does not compress, but {path} has the suffix of a compressed file. Use .csv "
            "or Parquet."
        )
    sidecar_path = _get_sidecar_path(path)
    sidecar = {**metadata, content_record.METADATA_KEY: content_record.build_text_record(table)}
    sidecar_text = encoding.dump_json(sidecar, indent=2)
    header = io.StringIO()
    column_names = map(_escape_formula, table.layout.column_names)
    csv.writer(header, lineterminator="\n").writerow(column_names)
    arrays = [table.X, *(column[:, None] for column in table.non_feature_columns.values())]
    field_formats = [
        number_format
        for array in arrays
        for number_format in [encoding.get_number_format(array.dtype)] * array.shape[1]
    ]

    def write_sidecar(text: str) -> None:
        with open_atomic_writer(sidecar_path, durable=Path(path).exists()) as file:
            file.write(text.encode())

    check_writable_path(sidecar_path)
    with open_atomic_writer(path) as file:
        file.write(header.getvalue().encode())
        for rows in encoding.format_rows(",".join(field_formats) + "\n", *arrays):
            file.write(rows.encode())
        # Two files cannot be renamed at once, so the sidecar temporarily describes both datasets.
        transitional_text = _build_transitional_sidecar(path, sidecar)
        write_sidecar(transitional_text or sidecar_text)
    if transitional_text:
        write_sidecar(sidecar_text)


def _escape_formula(name: str) -> str:
    """Prefix `name` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name


def _build_transitional_sidecar(path: PathLike, new_sidecar: dict[str, Any]) -> str | None:
    """Return the text of the CSV file's current sidecar with `new_sidecar` added as pending.

    Return None if there is no CSV file at `path`, or it has no readable sidecar.
    """
    try:
        old_sidecar = read_metadata(_get_sidecar_path(path))
        pending = [*old_sidecar.get(_PENDING_KEY, []), new_sidecar]
    except OSError, ValueError, TypeError:
        return None
    if not Path(path).exists():
        return None
    return encoding.dump_json({**old_sidecar, _PENDING_KEY: pending})


def read_metadata(sidecar_path: PathLike) -> dict[str, Any]:
    """Read a sidecar file: the metadata, including the content record and any pending entries."""
    metadata = encoding.parse_json_object(encoding.read_text(sidecar_path), sidecar_path)
    return encoding.check_format_version(metadata, sidecar_path)


def read_dataset(path: PathLike) -> tuple[Table, dict[str, Any]]:
    """Return the table and metadata of a CSV file that this package or synthbench wrote.

    Another program may have saved the file again, provided that it changed no value or row order.
    """
    text = encoding.read_text(path)
    sidecar_path = _get_sidecar_path(path)
    if not sidecar_path.is_file():
        raise FileNotFoundError(
            f"The sidecar metadata file {sidecar_path} is missing. It must be in the same "
            f"directory as {path}."
        )
    metadata = read_metadata(sidecar_path)
    pending = validation.check_list(
        f"{sidecar_path}: {_PENDING_KEY}", metadata.pop(_PENDING_KEY, [])
    )
    for candidate in reversed(pending):
        with contextlib.suppress(ValueError):
            return _parse_and_verify(text, path, encoding.check_format_version(candidate, path))
    return _parse_and_verify(text, path, metadata)


def _parse_and_verify(
    text: str, path: PathLike, metadata: dict[str, Any]
) -> tuple[Table, dict[str, Any]]:
    """Parse CSV `text`, and raise ValueError unless `metadata` describes it.

    Return the table, and `metadata` with its content record removed.
    """
    sidecar_path, record_key = _get_sidecar_path(path), content_record.METADATA_KEY
    if record_key in metadata:
        record = content_record.validate_record(metadata.pop(record_key), sidecar_path)
        layout, expected_row_count = ColumnLayout.from_record(record), record["shape"][0]
    elif "format_version" in metadata:  # Only synthbench writes no record, and it has no version.
        raise validation.UnknownKeyError(f"{sidecar_path} has no {record_key!r}.")
    else:
        record, layout, expected_row_count = None, None, encoding.get_recorded_row_count(metadata)
    try:
        values = _parse_values(text, path, layout)
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file: {error}.") from None
    content_record.check_row_count(len(values), expected_row_count, path)
    has_final_newline = text.endswith("\n")
    if record is None:
        # synthbench writes "%.18e", so a last number in that format is complete.
        if not has_final_newline and not re.search(r"\.\d{18}e[+-]\d\d$", text):
            raise ValueError(f"{path} may be truncated: its last line has no line ending.")
        return Table(values[:, :-1].copy(), {TARGET_COLUMN: values[:, -1].copy()}), metadata

    feature_count = record["shape"][1]
    X, other_values = values[:, :feature_count], list(values.T[feature_count:])
    table = content_record.restore_table(X, other_values, record, path)
    if changed_name := content_record.find_changed_column(table, record):
        causes = "rounded, edited or sorted"
        if not has_final_newline:
            causes = f"truncated, {causes}"
        raise ValueError(
            f"{path}: column {changed_name!r} differs from what {sidecar_path.name} describes. The "
            f"file was {causes} since it was saved. To read it unverified, use pandas.read_csv."
        )
    return table, metadata


def _parse_values(text: str, path: PathLike, layout: ColumnLayout | None) -> np.ndarray:
    """Parse CSV `text` into a float64 array whose columns are in the order of `layout`.

    If `layout` is None, it is inferred from the header. Columns outside it are ignored.
    """
    lines = text.split("\n")
    if len(lines) == 1:
        raise ValueError(f"{path} is empty or truncated: it has no rows.")
    header_index = _find_header_index(lines, layout)
    expected_names = layout.column_names if layout else [TARGET_COLUMN]
    names_by_spelling = {name.strip().lower(): name for name in expected_names}
    names_by_spelling |= {_escape_formula(name): name for name in expected_names}
    delimiter = _detect_delimiter(lines, header_index, names_by_spelling)
    reader = _create_reader(lines, header_index, delimiter)
    header = _read_header(reader, names_by_spelling)
    column_indices = (layout or ColumnLayout.from_header(header)).find_column_indices(header, path)

    first_row_index = header_index + reader.line_num
    data_lines = [line for line in lines[first_row_index:] if line.strip(f' "{delimiter}')]
    if not data_lines:
        raise ValueError(f"{path} is truncated: it has a header and no rows.")
    with contextlib.suppress(ValueError):  # The fast path requires every field to be a number.
        values = np.loadtxt(data_lines, delimiter=delimiter, quotechar='"', comments=None, ndmin=2)
        if values.shape[1] == len(header):
            return values[:, column_indices]

    rows = [
        (header_index + reader.line_num, fields) for fields in reader if "".join(fields).strip()
    ]
    return _parse_fields(rows, header, column_indices, path, len(lines))


def _find_header_index(lines: list[str], layout: ColumnLayout | None) -> int:
    """Return the index of the header line, which may follow title lines. The default is 0."""
    if layout and layout.custom_names:
        first_name_prefix = re.split('["\r\n]', layout.custom_names[0].strip().lower())[0]
    else:
        first_name_prefix = FEATURE_PREFIX
    candidates = [
        index
        for index, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES])
        if first_name_prefix in line.lower()
    ]
    for index in candidates:
        # An odd number of quotes means that a quoted name continues on another line.
        if TARGET_COLUMN in lines[index].lower() and lines[index].count('"') % 2 == 0:
            return index
    return candidates[0] if candidates else 0


def _create_reader(lines: list[str], start: int, delimiter: str) -> Any:
    """Return a `csv.reader` over `lines`, which have no line endings, from the index `start`."""
    terminated_lines = (f"{line}\n" for line in itertools.islice(lines, start, None))
    return csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True)


def _read_header(reader: Any, names_by_spelling: dict[str, str]) -> list[str]:
    """Read one row as column names, ignoring case, surrounding whitespace and a "# " prefix."""
    header = []
    for field in next(reader, []):
        normalized = field.strip().removeprefix("# ").lower()
        header.append(
            names_by_spelling.get(field) or names_by_spelling.get(normalized) or normalized
        )
    return header


def _detect_delimiter(
    lines: list[str], header_index: int, names_by_spelling: dict[str, str]
) -> str:
    """Return the delimiter that splits the header into the most expected column names."""
    expected_names = set(names_by_spelling.values())

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        try:
            reader = _create_reader(lines, header_index, delimiter)
            header = _read_header(reader, names_by_spelling)
        except csv.Error:
            return 0, False
        match_count = sum(
            name in expected_names or name.startswith(FEATURE_PREFIX) for name in header
        )
        return match_count, delimiter in lines[header_index]

    return max(_DELIMITERS, key=score_delimiter)


def _parse_fields(
    rows: list[tuple[int, list[str]]],
    header: list[str],
    column_indices: list[int],
    path: PathLike,
    line_count: int,
) -> np.ndarray:
    """Convert the fields at `column_indices` to float64, one at a time.

    Each of `rows` is a line number and that line's fields. Unlike `np.loadtxt`, this accepts
    missing-value markers, decimal commas and text in other columns.
    """
    values = np.empty((len(rows), len(column_indices)))
    for row_index, (line_number, fields) in enumerate(rows):
        has_extra_fields = any(field.strip() for field in fields[len(header) :])
        if len(fields) <= max(column_indices) or has_extra_fields:
            problem = "has fields without a header" if has_extra_fields else "is truncated"
            raise ValueError(
                f"{path} {problem}: line {line_number} has {len(fields)} fields, not {len(header)}."
            )
        for output_index, column_index in enumerate(column_indices):
            field = fields[column_index].strip()
            try:
                values[row_index, output_index] = (
                    np.nan if field in _MISSING_VALUE_MARKERS else float(field.replace(",", "."))
                )
            except ValueError:
                hint = " The file may be truncated." if line_number == line_count else ""
                raise ValueError(
                    f"{path}, line {line_number}, column {header[column_index]!r}: "
                    f"{validation.format_value(field)} is not a number.{hint}"
                ) from None
    return values
