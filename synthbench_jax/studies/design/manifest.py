"""Describe a study's seed, conditions and methods in the form that `design.json` stores.

The field names of `Entry` and `Design` are the keys of that file.
"""

import dataclasses
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

lazy import msgspec

from synthbench_jax.data.checksums import Checksums
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.introspection.code_fingerprint import Fingerprint
from synthbench_jax.metadata import replay_config
from synthbench_jax.sampling.keys import STREAM_VERSION
from synthbench_jax.studies.design.grid import Factors, parse_stored_factors
from synthbench_jax.studies.methods.base import HostMethod, Method
from synthbench_jax.studies.results.result_block import SeriesKey
from synthbench_jax.validation import format_value

STUDY_FORMAT_VERSION = 2


@dataclasses.dataclass
class Entry:
    """The stored description of one condition or one method.

    Attributes:
        recipe: The config: a condition's components and options, or a method's kind.
        id: The random identifier under which its results are stored. It changes whenever they are
            discarded, so that results can never be attributed to another design.
        code: The fingerprint of its user-defined code, if that was recorded.
        programs: A JAX method's program digests, by software versions, platform and cell.
        factors: A condition's level of each factor.
        rerunning: Whether a call that discarded its results has yet to finish.
        checksums: For a condition with user-defined code, checksums of its data by `n_samples`.
        kept_counts: For a method, the number of leading replicates in each cell that are known to
            differ from its current results. `keep` accepted them, so they are not compared again.
        stream_version: The `STREAM_VERSION` under which a condition's results were last checked.
    """

    recipe: dict[str, Any]
    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    code: Fingerprint | None = None
    programs: dict[str, str] = dataclasses.field(default_factory=dict)
    factors: dict[str, Any] = dataclasses.field(default_factory=dict)
    rerunning: bool = False
    checksums: dict[int, Checksums] = dataclasses.field(default_factory=dict)
    kept_counts: dict[str, int] = dataclasses.field(default_factory=dict)
    stream_version: int = 1


@dataclasses.dataclass
class Design:
    """A study's seed, and its conditions, sample sizes and methods in order."""

    random_state: int
    conditions: dict[str, Entry]
    n_samples: list[int]
    methods: dict[str, Entry]
    stream_version: int = STREAM_VERSION

    @classmethod
    def from_requests(
        cls,
        condition_requests: Mapping[str, DatasetRequest],
        factors: Mapping[str, Factors],
        sample_sizes: list[int],
        methods: Mapping[str, Method],
    ) -> Self:
        """Return the design of one call, given each condition's request and factor levels."""
        random_state = int(next(iter(condition_requests.values())).seed)
        condition_entries = {
            name: Entry(
                _build_condition_config(request),
                factors=factors[name],
                stream_version=STREAM_VERSION,
            )
            for name, request in condition_requests.items()
        }
        method_entries = {
            name: Entry({"kind": "host" if isinstance(method, HostMethod) else "jax"})
            for name, method in methods.items()
        }
        return cls(random_state, condition_entries, sample_sizes, method_entries)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Validate the parsed contents of `design.json`, and return them as a design."""
        design = msgspec.convert(document, cls, str_keys=True)
        # "id" and "stream_version" are read from `document` so that a missing one raises KeyError
        # instead of taking its default.
        for group in ("conditions", "methods"):
            if len({entry["id"] for entry in document[group].values()}) < len(document[group]):
                raise ValueError(f"Two {group} have the same id.")
        for entry in design.conditions.values():
            entry.factors = parse_stored_factors(entry.factors)
            entry.recipe.pop("code_digests", None)  # Release 0.2 stored them here as well.
        return dataclasses.replace(design, stream_version=document["stream_version"])

    def to_json(self) -> bytes:
        """Return the contents of `design.json`."""
        document = {"format_version": STUDY_FORMAT_VERSION, **vars(self)}
        # msgspec would write an option that is NaN or infinite as null.
        return json.dumps(document, default=vars).encode()

    def iterate_keys(self) -> Iterator[SeriesKey]:
        """Yield the key of every combination of condition, sample size and method, in order."""
        for condition in self.conditions:
            for n in self.n_samples:
                yield from (SeriesKey(condition, n, method) for method in self.methods)

    def to_storage_key(self, key: SeriesKey) -> SeriesKey:
        """Return `key` as files store it, with ids instead of condition and method names."""
        return SeriesKey(
            self.conditions[key.condition].id, key.n_samples, self.methods[key.method].id
        )


def _build_condition_config(request: DatasetRequest) -> dict[str, Any]:
    """Return the config that identifies the condition of `request` in a stored design."""
    metadata = replay_config.build_config(request, 0)
    return extract_condition_config(
        metadata, include_defaulted_options=request.dgp.has_unstandardized_columns
    )


def extract_condition_config(
    metadata: Mapping[str, Any], *, include_defaulted_options: bool = False
) -> dict[str, Any]:
    """Return the entries of a dataset's metadata that all datasets of its condition share.

    Code digests are omitted, because `Entry.code` can be compared across Python versions.

    Args:
        metadata: The metadata of one dataset.
        include_defaulted_options: Whether to keep the "left_out" lists, which name the options
            that came from a preset. They affect the data only if columns are not standardised.
    """
    omitted_keys = {"digests"} if include_defaulted_options else {"digests", "left_out"}

    def remove_omitted_keys(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: remove_omitted_keys(item)
                for key, item in value.items()
                if key not in omitted_keys
            }
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [remove_omitted_keys(item) for item in value]
        return value

    config = remove_omitted_keys(
        {key: metadata[key] for key in replay_config.CONFIGURATION_KEYS if key in metadata}
    )
    for name in ("n_samples", "random_state", "replicate"):
        config["dgp_params"].pop(name, None)
    return config


def describe_config_change(stored: Any, requested: Any, name: str = "") -> str | None:
    """Describe the first value that differs between two configs, or return None if none does.

    `name` is the key under which the two values were found, in a recursive call.
    """
    if stored == requested:
        return None
    children: Iterable[tuple[Any, Any, str]] = ()
    if isinstance(stored, dict) and isinstance(requested, dict):
        children = ((stored.get(key), requested.get(key), key) for key in stored | requested)
    elif isinstance(stored, list) and isinstance(requested, list) and len(stored) == len(requested):
        children = ((stored[i], requested[i], f"{name}[{i}]") for i in range(len(stored)))
    elif json.dumps(stored) != json.dumps(requested):  # As text, NaN equals NaN.
        return f"its {name} was {format_value(stored)} and is now {format_value(requested)}"
    return next(filter(None, (describe_config_change(*child) for child in children)), None)
