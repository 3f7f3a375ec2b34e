"""Write and read the replay config: the metadata entries from which data is generated again."""

import platform
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from synthbench_jax import validation
from synthbench_jax._version import __version__
from synthbench_jax.components import serialization
from synthbench_jax.components.user_code import collect_code_digests
from synthbench_jax.corruptors import BaseCorruptor, BaseLabelCorruptor
from synthbench_jax.data.checksums import compute_checksums, find_changed_field
from synthbench_jax.data.column_names import check_feature_names
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.dgps.base import DGP
from synthbench_jax.generation.chain import Chain, find_skipped_columns, list_output_names
from synthbench_jax.generation.request import DatasetRequest, check_replicate_range
from synthbench_jax.io.encoding import FORMAT_VERSION
from synthbench_jax.metadata.legacy_configs import (
    drop_unused_pivots,
    restore_default_columns,
    upgrade_format_1,
)
from synthbench_jax.metadata.stream_changes import describe_stream_change
from synthbench_jax.sampling.keys import STREAM_VERSION

RUN_PARAMS = ("n_samples", "n_features", "dgp_key", "function_seed", "replicate")
"""The keys of `dgp_params` that are not DGP options. An option with such a name gets a prefix."""
SPEC_KEYS = ("dgp_kwargs", "corruptors", "label_corruptors", "test_features")
"""The optional keys of a spec that describe its pipeline."""
CONFIGURATION_KEYS = (
    "dgp_class",
    "dgp_params",
    "corruptor_params",
    "label_corruptor_params",
    "n_test",
    "test_features",
    "skipped_columns",
)
"""The keys of metadata that describe a pipeline, a size and a seed."""
REPLAY_KEYS = (*CONFIGURATION_KEYS, "code_digests", "data_checksums")
"""The keys of metadata that are inputs to a replay."""

_SUITE_ENTRY_KEYS = ("label", "n_samples", "n_features", "n_test", "random_state")
_PREFIXED_NAMES = {name: f"option {name}" for name in RUN_PARAMS}
_CHECKSUM_ROWS = 1024


def serialize_component(component: serialization.Serializable) -> dict[str, Any]:
    """Return a component's class name, key and options, as a JSON-compatible dict."""
    return {"class": type(component).__name__, **serialization.to_spec(component)}


def build_config(request: DatasetRequest, replicate: int) -> dict[str, Any]:
    """Return the replay config of one replicate of `request`, with the software versions."""
    dgp, chain = request.dgp, request.chain
    options = serialization.to_spec(dgp)["params"]
    schema = dgp.get_column_schema(request.n_features)
    has_implicit_class_count = dgp.label_mechanism and options.get("n_classes") != dgp.class_count
    optional_entries = {
        "n_test": request.size.n_test,
        "n_classes": dgp.class_count if has_implicit_class_count else None,
        "has_missing_cells": dgp.has_missing_values,
        "test_features": serialize_component(chain.test_features) if chain.test_features else None,
        "feature_names": list_output_names(chain) if dgp.feature_names else None,
        "target_name": dgp.target_name,
        "column_schema": schema.to_json() if schema else None,
        "skipped_columns": find_skipped_columns(chain, request.n_features),
        "code_digests": dict(sorted(collect_code_digests(chain).items()))
        if request.has_user_code
        else None,
    }
    return {
        "dgp_class": type(dgp).__name__,
        "dgp_params": {
            **{_PREFIXED_NAMES.get(name, name): value for name, value in options.items()},
            "random_state": int(request.seed),
            "n_samples": request.n_samples,
            "n_features": request.n_features,
            "dgp_key": dgp.key,
            "function_seed": options["random_state"],
            "replicate": replicate,
        },
        **{name: value for name, value in optional_entries.items() if value},
        "label_mechanism": dgp.label_mechanism,
        "corruptor_order": [type(c).__name__ for c in chain.corruptors],
        "corruptor_params": [serialize_component(c) for c in chain.corruptors],
        "label_corruptor_order": [type(c).__name__ for c in chain.label_corruptors],
        "label_corruptor_params": [serialize_component(c) for c in chain.label_corruptors],
        "synthbench_version": __version__,
        "jax_version": jax.__version__,
        "numpy_version": np.__version__,
        "python_version": platform.python_version(),
        "format_version": FORMAT_VERSION,
        "stream_version": STREAM_VERSION,
    }


def build_batch_config(request: DatasetRequest, start: int, count: int) -> dict[str, Any]:
    """Return the replay config of `count` replicates of `request`, from index `start`."""
    return {**build_config(request, start), "n_replicates": count}


def build_checksum_entry(request: DatasetRequest, replicate: int, data: Dataset) -> dict[str, Any]:
    """Return the entry by which a replay detects that user-defined code generates other data.

    The result is empty if `request` has no user-defined code.
    """
    if not request.has_user_code:
        return {}
    checksums = compute_checksums(data, _CHECKSUM_ROWS)
    return {"data_checksums": {"replicate": replicate, "fields": checksums}}


def _verify_checksums(request: DatasetRequest, stored: Any) -> None:
    """Generate the replicate in `stored`, a "data_checksums" entry, and raise if it differs."""
    stored = validation.check_required_keys(
        "metadata['data_checksums']", stored, ["replicate", "fields"]
    )
    _, replicate = check_replicate_range(1, stored["replicate"])
    current = compute_checksums(request.generate_dataset(replicate), _CHECKSUM_ROWS)
    expected = validation.check_required_keys(
        "metadata['data_checksums']['fields']", stored["fields"], []
    )
    if field_name := find_changed_field(expected, current):
        raise ValueError(
            f"The replay gives another {field_name:.80}. Your code, or a file, environment "
            "variable or library that it reads, has changed since this data was generated. Restore "
            "it. To run the code as it is now, delete 'data_checksums' from the metadata."
        )


def check_batch_metadata(metadata: dict[str, Any], path: object) -> dict[str, Any]:
    """Validate the entries that are needed to load a batch from `path`, and return `metadata`."""
    label = f"The metadata of {path}"
    required_keys = ["n_replicates", "dgp_class", "dgp_params", "label_mechanism"]
    validation.check_required_keys(
        label, metadata, [*required_keys, "corruptor_order", "label_corruptor_order"]
    )
    dgp_params = validation.check_required_keys(
        f"{label}: dgp_params", metadata["dgp_params"], ["n_samples", "n_features", "replicate"]
    )
    check_replicate_range(metadata["n_replicates"], dgp_params["replicate"])
    validation.check_integer(f"{label}: n_samples", dgp_params["n_samples"])
    validation.check_integer(f"{label}: n_features", dgp_params["n_features"], 0)
    validation.check_integer(f"{label}: n_test", metadata.get("n_test", 0), 0)
    if metadata["label_mechanism"]:
        validation.check_integer(f"{label}: n_classes", get_class_count(metadata))
    check_feature_names(metadata.get("feature_names", []))
    return metadata


def read_target_name(metadata: Mapping[str, Any]) -> str | None:
    """Return the name of y that `metadata` records, or None."""
    name = metadata.get("target_name")
    return None if name is None else check_feature_names([name])[0]


def get_class_count(metadata: Mapping[str, Any]) -> int | None:
    """Return the number of classes that `metadata` records, or None if targets are not labels."""
    class_count = metadata.get("n_classes") or metadata["dgp_params"].get("n_classes")
    return class_count if metadata["label_mechanism"] else None


def build_chain_from_spec[C: Chain](cls: type[C], spec: Any, label: str) -> C:
    """Build a `cls` from a suite entry or a spec file's dict. `label` names it in errors."""
    spec = validation.check_record(label, spec, ["dgp_key"], [*SPEC_KEYS, *_SUITE_ENTRY_KEYS])

    def build_components(name: str, base_class: type[serialization.Serializable]) -> list[Any]:
        component_specs = validation.check_list(f"{label}: {name}", spec.get(name) or [])
        return [
            serialization.from_spec(component_spec, base_class, f"{label}: {name}[{index}]")
            for index, component_spec in enumerate(component_specs)
        ]

    dgp_spec = {"key": spec["dgp_key"], "params": spec.get("dgp_kwargs")}
    return cls(
        serialization.from_spec(dgp_spec, DGP, "dgp_key"),
        build_components("corruptors", BaseCorruptor),
        build_components("label_corruptors", BaseLabelCorruptor),
        test_features=spec.get("test_features"),
    )


def build_chain_from_metadata[C: Chain](cls: type[C], metadata: Any) -> C:
    """Build the `cls` that generated a dataset. Raise if it would now generate other data."""
    _check_replayable(metadata)
    if metadata.get("format_version") == 1:
        metadata = upgrade_format_1(metadata)
    dgp_params = metadata["dgp_params"]
    option_names = {prefixed: name for name, prefixed in _PREFIXED_NAMES.items()}
    options = {
        option_names.get(name, name): value
        for name, value in dgp_params.items()
        if name not in RUN_PARAMS
    }
    spec = {
        "dgp_key": dgp_params["dgp_key"],
        "dgp_kwargs": {**options, "random_state": dgp_params["function_seed"]},
        "corruptors": drop_unused_pivots(metadata["corruptor_params"]),
        "label_corruptors": metadata["label_corruptor_params"],
        "test_features": metadata.get("test_features"),
    }
    chain = restore_default_columns(build_chain_from_spec(cls, spec, "metadata"), metadata)
    _verify_code_digests(metadata.get("code_digests", {}), collect_code_digests(chain))
    version = metadata["stream_version"]
    if version < STREAM_VERSION and (
        change := describe_stream_change(_make_request(chain, metadata))
    ):
        raise ValueError(
            f"This metadata has stream_version {version}, and its seed now "
            f"gives other data: {change}. Use the stored values, or replay it with synthbench_jax "
            f"{metadata.get('synthbench_version')!s:.40}."
        )
    return chain


def _check_replayable(metadata: Any) -> None:
    """Raise unless `metadata` is a complete replay config of a supported stream version."""
    if not isinstance(metadata, Mapping):
        raise TypeError(
            f"metadata must be a result's metadata dict, got {type(metadata).__name__}."
        )
    if "dgp_params" not in metadata:
        raise validation.UnknownKeyError(
            "metadata has no 'dgp_params', so it describes no dataset."
        )
    if "stream_version" not in metadata:
        raise ValueError(
            "This metadata has no stream_version: synthbench wrote it, from NumPy's random "
            "streams, which JAX cannot reproduce. Use the stored values, or replay with synthbench."
        )
    if metadata["stream_version"] not in range(1, STREAM_VERSION + 1):
        version = validation.format_value(metadata["stream_version"])
        raise ValueError(
            f"This metadata has stream_version {version}, and this release supports 1 to "
            f"{STREAM_VERSION}, so the data would differ. Replay it with "
            f"synthbench_jax {metadata.get('synthbench_version')!s:.40}."
        )
    if metadata.get("applied_afterwards"):
        steps = validation.check_list("applied_afterwards", metadata["applied_afterwards"])
        names = validation.format_value(
            [x.get("class") if isinstance(x, Mapping) else x for x in steps]
        )
        raise ValueError(
            f"{names} were applied to this dataset outside its pipeline, so it cannot be replayed. "
            "Replay the original metadata and repeat the calls in 'applied_afterwards'."
        )
    validation.check_required_keys(
        "metadata", metadata, ["corruptor_params", "label_corruptor_params"]
    )
    dgp_params = validation.check_required_keys(
        "metadata['dgp_params']", metadata["dgp_params"], [*RUN_PARAMS, "random_state"]
    )
    if dgp_params["dgp_key"] is None:
        raise ValueError(f"{metadata.get('dgp_class')} has no key='name', which replay needs.")


def _verify_code_digests(stored: Any, current: Mapping[str, list[str]]) -> None:
    """Raise `ValueError` unless each class in `stored` has a digest in common with `current`."""
    for key, digests in validation.check_required_keys(
        "metadata['code_digests']", stored, []
    ).items():
        digests = validation.check_list("Each of code_digests", digests)
        if not any(digest in current.get(key, ()) for digest in digests):
            raise ValueError(
                f"Your class with key={validation.format_value(key)}, or a value that it "
                "reads, has changed since this data was generated, so a replay could differ. "
                "Restore it. If the change cannot affect the data, delete 'code_digests' from the "
                "metadata."
            )


def _make_request(chain: Chain, metadata: Mapping[str, Any]) -> DatasetRequest:
    """Return the request for `chain` with the size and the seed that `metadata` records."""
    dgp_params = metadata["dgp_params"]
    n_samples, n_features = dgp_params["n_samples"], dgp_params["n_features"]
    return DatasetRequest(
        chain, n_samples, n_features, dgp_params["random_state"], metadata.get("n_test")
    )


def restore_request(chain: Chain, metadata: Mapping[str, Any]) -> tuple[DatasetRequest, int]:
    """Return the request that `metadata` records, and the index of its first replicate.

    If the metadata has data checksums, one replicate is generated to verify them.
    """
    request = _make_request(chain, metadata)
    if "data_checksums" in metadata:
        _verify_checksums(request, metadata["data_checksums"])
    _, start = check_replicate_range(1, metadata["dgp_params"]["replicate"])
    return request, start
