"""Read a checkpoint of format 1.

In that format, each segment file holds the results of all methods on some replicates of one cell.
"""

import hashlib
import sys
import types
from collections.abc import Mapping
from typing import Any

from synthbench_jax.metadata.legacy_configs import upgrade_format_1
from synthbench_jax.studies.design.manifest import Design, Entry, extract_condition_config
from synthbench_jax.studies.results import result_encoding
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey
from synthbench_jax.studies.results.result_encoding import ResultRecord

SEGMENT_PREFIX = "segment-"


def _hash_text(text: str) -> str:
    """Return the SHA-256 digest of `text` in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def read_design(document: Mapping[str, Any]) -> Design:
    """Convert the parsed `design.json` of format 1 to a current design.

    The entries' ids are derived from `document`, so an interrupted migration can be repeated.
    """
    salt = _hash_text(repr(document))

    def build_entry(name: str, config: dict[str, Any]) -> Entry:
        return Entry(config, _hash_text(salt + name)[:16])

    first_metadata = next(iter(document["conditions"].values()))
    methods = {
        name: build_entry(name, {"kind": kind}) for name, kind in document["methods"].items()
    }
    for name, (python_tag, digest) in document.get("code", {}).items():
        methods[name].programs[_format_digest_label(python_tag)] = digest
    conditions = {
        name: build_entry(name, extract_condition_config(upgrade_format_1(metadata)))
        for name, metadata in document["conditions"].items()
    }
    return Design(
        first_metadata["dgp_params"]["random_state"],
        conditions,
        list(document["n_samples"]),
        methods,
        first_metadata["stream_version"],
    )


def read_segment(design: Design, file_name: str, data: bytes) -> list[ResultRecord]:
    """Return the records in the segment file `file_name`, whose contents are `data`.

    The name is `segment-<hash of the condition's name>-<n_samples>-<first replicate>.npz`.
    """
    name_hash, n_samples, start = (
        file_name.removeprefix(SEGMENT_PREFIX).removesuffix(".npz").split("-")
    )
    conditions = [name for name in design.conditions if _hash_text(name).startswith(name_hash)]
    headers, arrays = result_encoding.read_index_and_arrays(data)
    records = []
    for condition in conditions:
        for method, header in headers.items():
            replicates = range(int(start), int(start) + header["count"])
            results = {
                name: arrays[f"arr_{array_index}"].reshape(len(replicates), -1)
                for name, array_index in header["results"].items()
            }
            errors = {}
            for row, failure in header["failures"].items():
                replicate = replicates[int(row)]
                # Only an exception has a traceback. Other failures show in the results' values.
                message, separator, traceback_text = failure.partition("\0")
                if separator:
                    errors[replicate] = message, traceback_text
            storage_key = design.to_storage_key(SeriesKey(condition, int(n_samples), method))
            records.append((storage_key, ResultBlock(replicates, results, errors=errors)))
    return records


def _format_digest_label(python_tag: str | None) -> str:
    """Return the key in `Entry.programs` of a format 1 digest from that version of Python."""
    return f"format 1, {python_tag}"


def has_changed_bytecode(entry: Entry, function: Any) -> bool:
    """Return whether format 1 recorded other bytecode for `function` under this Python version."""
    stored_digest = entry.programs.get(_format_digest_label(sys.implementation.cache_tag))
    code = getattr(getattr(function, "func", function), "__code__", None)
    description = type(function).__name__ if code is None else repr(_describe_bytecode(code))
    return entry.code is None and stored_digest not in (None, _hash_text(description))


def _describe_bytecode(code: types.CodeType) -> list[Any]:
    """Return the instructions, names and constants of `code`, whose repr format 1 hashed."""

    def normalize_constant(value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return _describe_bytecode(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value

    return [code.co_code, code.co_names, *map(normalize_constant, code.co_consts)]
