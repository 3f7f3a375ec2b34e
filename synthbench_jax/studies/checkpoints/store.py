"""Read and write a study's files: `design.json`, and result files whose keys use its ids.

A checkpoint is a directory of these files, and a saved study is a zip archive of them. Each file
is written atomically, and is deleted only once its valid results are in another, so the process
can be killed at any moment without losing stored results.
"""

import dataclasses
import secrets
import time
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

from synthbench_jax.io import encoding
from synthbench_jax.io.atomic_write import PathLike, open_atomic_writer, remove_file
from synthbench_jax.io.npz import ZIP_CORRUPTION_ERRORS
from synthbench_jax.studies.checkpoints import migrate_v1
from synthbench_jax.studies.design.manifest import STUDY_FORMAT_VERSION, Design
from synthbench_jax.studies.results import result_encoding
from synthbench_jax.studies.results.result_block import ResultBlock, ResultSeries, SeriesKey
from synthbench_jax.studies.results.result_encoding import ResultRecord

DESIGN_FILE_NAME = "design.json"
_RESULTS_PREFIX = "results-"
_SMALL_FILE_BYTES = 2**22
_MAX_SMALL_FILES = 32
_MAX_READ_RETRIES = 10


@dataclasses.dataclass
class Store:
    """An in-memory copy of a study's files, whose methods also update them on disk.

    Attributes:
        design: The contents of `design.json`.
        files: The records in each result file, by file name. Their keys are storage keys.
    """

    design: Design
    files: dict[str, list[ResultRecord]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, root: Path | zipfile.Path) -> Self | None:
        """Read the study in a directory or zip archive, or return None if there is none.

        Raises:
            ValueError: If a file is corrupt, or if there are results but no design.
        """
        file_names = sorted(path.name for path in root.iterdir())
        prefixes = _RESULTS_PREFIX, migrate_v1.SEGMENT_PREFIX
        result_names = [
            name for name in file_names if name.startswith(prefixes) and name.endswith(".npz")
        ]
        if DESIGN_FILE_NAME not in file_names:
            if result_names:
                raise ValueError(
                    f"{root} holds a study's results, but its {DESIGN_FILE_NAME} is missing."
                )
            return None
        design, is_format_1 = _read_design_file(root / DESIGN_FILE_NAME)
        store = cls(design)
        for name in result_names:
            data = (root / name).read_bytes()
            try:
                if name.startswith(_RESULTS_PREFIX):
                    store.files[name] = result_encoding.decode_records(data)
                elif is_format_1:  # Otherwise the segment has already been migrated.
                    store.files[name] = migrate_v1.read_segment(design, name, data)
            except result_encoding.DECODE_ERRORS as error:
                raise ValueError(
                    f"{root / name} is damaged ({error!r:.100}). Delete it, and resume the study "
                    "to recompute its replicates."
                ) from None
        return store

    def collect_series(self) -> dict[SeriesKey, ResultSeries]:
        """Return the stored results that belong to the design, by key, in the design's order."""
        series_by_storage_key = _group_records(
            record for records in self.files.values() for record in records
        )
        series_by_key = {}
        for key in self.design.iterate_keys():
            series = series_by_storage_key.get(self.design.to_storage_key(key))
            if series is not None:
                series.method = key.method  # Error messages need the name, not the id.
                series_by_key[key] = series
        return series_by_key

    def write_design(self, directory: Path) -> None:
        """Write `design.json` in `directory`."""
        with open_atomic_writer(directory / DESIGN_FILE_NAME, durable=True) as file:
            file.write(self.design.to_json())

    def append_records(self, directory: Path, new_records: Iterable[ResultRecord]) -> None:
        """Write `new_records` to a new file, and merge the small files if there are too many."""
        self._write_result_file(directory, new_records)
        small_names = [
            name
            for name, records in self.files.items()
            if _estimate_file_bytes(records) < _SMALL_FILE_BYTES
        ]
        if len(small_names) > _MAX_SMALL_FILES:
            self.remove_files(directory, self.merge_files(directory, small_names))

    def merge_files(self, directory: Path, file_names: list[str]) -> list[str]:
        """Copy the records of these files into one new file, and return the now redundant names."""
        records = (record for name in file_names for record in self.files[name])
        self._write_result_file(directory, records)
        return file_names

    def rewrite_records(
        self, directory: Path, transform: Callable[[ResultRecord], list[ResultRecord]]
    ) -> None:
        """Replace each record by those in `transform(record)`, rewriting the files that change."""
        for name, records in list(self.files.items()):
            new_records = [new_record for record in records for new_record in transform(record)]
            if new_records != records:
                self._write_result_file(directory, new_records)
                self.remove_files(directory, [name])

    def remove_files(self, directory: Path, file_names: Iterable[str]) -> None:
        """Delete these result files, whose valid records must already be stored in another."""
        for name in file_names:
            remove_file(directory / name)
            del self.files[name]

    def _write_result_file(self, directory: Path, records: Iterable[ResultRecord]) -> None:
        """Write `records`, if there are any, to a new file, with adjacent result blocks joined."""
        joined_records = [
            (storage_key, result_block)
            for storage_key, series in _group_records(records).items()
            for result_block in series.iterate_contiguous_blocks()
        ]
        if joined_records:
            name = f"{_RESULTS_PREFIX}{time.time_ns():x}-{secrets.token_hex(4)}.npz"
            with open_atomic_writer(directory / name, durable=True) as file:
                file.write(result_encoding.encode_records(joined_records))
            self.files[name] = joined_records


def _read_design_file(path: Path | zipfile.Path) -> tuple[Design, bool]:
    """Return the design in a `design.json` of any format, and whether that is format 1."""
    document = encoding.parse_json_object(path.read_bytes(), path)
    encoding.check_format_version(document, path, STUDY_FORMAT_VERSION)
    is_format_1 = document.get("format_version") == 1
    try:
        design = migrate_v1.read_design(document) if is_format_1 else Design.from_json(document)
    except (*result_encoding.DECODE_ERRORS, StopIteration) as error:
        raise ValueError(
            f"{path} is damaged, or is not a study's design ({error!s:.100})."
        ) from None
    return design, is_format_1


def _group_records(records: Iterable[ResultRecord]) -> dict[SeriesKey, ResultSeries]:
    """Return the result blocks of `records` grouped into one series for each key."""
    series_by_key: dict[SeriesKey, ResultSeries] = {}
    for key, result_block in records:
        series_by_key.setdefault(key, ResultSeries(key.method)).add_block(result_block)
    return series_by_key


def _estimate_file_bytes(records: Iterable[ResultRecord]) -> int:
    """Return the approximate size of a file that holds `records`."""
    byte_count = 0
    for _, result_block in records:
        header_bytes = 200 + 1000 * len(result_block.errors) + 200 * len(result_block.warnings)
        byte_count += header_bytes + sum(values.nbytes for values in result_block.results.values())
    return byte_count


def save_study(path: PathLike, design: Design, results: Mapping[SeriesKey, ResultBlock]) -> None:
    """Write a study's design and results to one zip archive at `path`."""
    with open_atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DESIGN_FILE_NAME, design.to_json())
        records = ((design.to_storage_key(key), block) for key, block in results.items())
        archive.writestr(f"{_RESULTS_PREFIX}all.npz", result_encoding.encode_records(records))


def load_study(path: PathLike) -> tuple[Design, dict[SeriesKey, ResultBlock]]:
    """Return the design and the results in a zip archive or a checkpoint directory.

    Each series is truncated at its first missing replicate, and is omitted if it lacks replicate 0.
    """
    store = _read_directory(Path(path)) if Path(path).is_dir() else _read_zip(path)
    if store is None:
        raise ValueError(
            f"{path} holds no {DESIGN_FILE_NAME}, so it is not a checkpoint or a saved study."
        )
    results = {}
    for key, series in store.collect_series().items():
        first_block = next(series.iterate_contiguous_blocks())
        if first_block.replicate_range.start == 0:
            results[key] = first_block
    if not results:
        raise ValueError(f"{path} holds no results yet.")
    return store.design, results


def _read_directory(directory: Path) -> Store | None:
    """Return the study in `directory`, or None. Retry if a running study merges its files."""
    for _ in range(_MAX_READ_RETRIES):
        try:
            return Store.read(directory)
        except FileNotFoundError:
            continue
        except PermissionError:  # Windows raises this for a file whose deletion is pending.
            time.sleep(0.02)
    return Store.read(directory)


def _read_zip(path: PathLike) -> Store | None:
    """Read a saved study, or a zipped checkpoint whose files may be in a subdirectory."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                design_paths = [
                    name for name in archive.namelist() if name.split("/")[-1] == DESIGN_FILE_NAME
                ]
                subdirectory = ""
                if len(design_paths) == 1:
                    subdirectory = design_paths[0].removesuffix(DESIGN_FILE_NAME)
                return Store.read(zipfile.Path(archive, subdirectory))
        except (*ZIP_CORRUPTION_ERRORS, OSError) as error:
            raise ValueError(
                f"{path} is not a saved study, or is truncated or damaged: {error}."
            ) from None
