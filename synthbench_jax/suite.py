"""Suites: named collections of datasets, specified in JSON."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from synthbench_jax import validation
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.io.atomic_write import PathLike
from synthbench_jax.io.encoding import parse_json_object, read_text
from synthbench_jax.metadata import replay_config
from synthbench_jax.pipeline import BenchPipeline, BenchResult
from synthbench_jax.pipeline.pipeline import generate_results

_BUNDLED_SUITE_DIRECTORY = Path(__file__).parent / "suites"
_REQUIRED_ENTRY_KEYS = ("label", "dgp_key", "n_samples", "random_state")


def check_test_rows(request: DatasetRequest) -> None:
    """Raise ValueError if a request's pipeline sets `test_features` but it has no test rows."""
    if request.chain.test_features is not None and not request.size.n_test:
        raise ValueError("test_features applies only to test rows, so it needs n_test or --test.")


class BenchSuite:
    """A named collection of datasets, each with a pipeline, a size and a seed.

    The constructor validates every entry before any data is generated.

    A spec has a list of `entries`, and optionally a `name` and a `description`. Each entry needs a
    unique `label`, a `dgp_key`, `n_samples` and `random_state`. It may also have `n_features`,
    `n_test` and any other key that `BenchPipeline.from_spec` reads, such as `dgp_kwargs`,
    `corruptors` and `label_corruptors`.

    Args:
        spec: The name of a bundled suite, the path of a JSON spec, or a spec as a dict.

    Attributes:
        name: The spec's `name`. The default is the file's stem, or "custom" for a dict.
        description: The spec's `description`. The default is an empty string.

    Raises:
        ValueError: If the suite does not exist, or its spec has an unknown or missing key, a
            duplicate label or an invalid value.
        TypeError: If `spec` or a value in it has the wrong type.
    """

    def __init__(self, spec: PathLike | Mapping[str, Any]) -> None:
        source, default_name = "The suite spec", "custom"
        if isinstance(spec, str | os.PathLike):
            is_bundled = spec in self.list_suites()
            path = _BUNDLED_SUITE_DIRECTORY / f"{spec}.json" if is_bundled else Path(spec)
            if not path.is_file():
                raise ValueError(
                    f"Unknown suite {str(spec)!r}: it is neither a file nor one of the bundled "
                    f"suites, {self.list_suites()}."
                )
            spec = parse_json_object(read_text(path), path)
            source, default_name = str(path), path.stem
        if not isinstance(spec, Mapping):
            raise TypeError(
                f"spec must be a dict, a suite name or a JSON file's path, "
                f"got {validation.format_value(spec)}."
            )
        validation.check_record(source, spec, ["entries"], ["name", "description"])
        self.name: str = spec.get("name", default_name)
        self.description: str = spec.get("description", "")
        entries = validation.check_list(f"{source}: entries", spec["entries"])
        if not entries:
            raise ValueError(f"{source} has an empty 'entries' list.")
        self._requests: dict[str, DatasetRequest] = {}
        for index, entry in enumerate(entries):
            self._add_entry(entry, f"{source}: entries[{index}]")

    def _add_entry(self, entry: Any, location: str) -> None:
        """Validate a spec's entry and store its request. `location` prefixes error messages."""
        optional_keys = ["n_features", "n_test", *replay_config.SPEC_KEYS]
        validation.check_record(location, entry, _REQUIRED_ENTRY_KEYS, optional_keys)
        label = entry["label"]
        if not isinstance(label, str):
            raise TypeError(
                f"{location}: label must be a string, got {validation.format_value(label)}."
            )
        if label in self._requests:
            raise ValueError(
                f"{location} has the duplicate label {label!r}. Labels must be unique."
            )
        try:
            pipeline = replay_config.build_chain_from_spec(BenchPipeline, entry, "The entry")
            request = DatasetRequest(
                pipeline,
                entry["n_samples"],
                entry.get("n_features"),
                entry["random_state"],
                entry.get("n_test"),
            )
            check_test_rows(request)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{location} ({validation.format_value(label)}): {error}") from None
        self._requests[label] = request

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> Self:
        """Build a suite from a dict.

        Args:
            spec: A mapping with `entries`, and optionally `name` and `description`.

        Returns:
            The validated suite.
        """
        return cls(validation.check_required_keys("spec", spec, ()))

    @classmethod
    def from_json(cls, path: PathLike) -> Self:
        """Load a suite from a JSON file.

        Args:
            path: The path of a UTF-8 file that contains a suite spec.

        Returns:
            The validated suite.

        Raises:
            FileNotFoundError: If `path` is not a file.
        """
        if not Path(path).is_file():
            raise FileNotFoundError(f"There is no suite spec at {path}.")
        return cls(Path(path))

    @staticmethod
    def list_suites() -> list[str]:
        """List the bundled suites.

        Returns:
            The names that the constructor accepts, in alphabetical order.
        """
        return sorted(path.stem for path in _BUNDLED_SUITE_DIRECTORY.glob("*.json"))

    def run(self) -> dict[str, BenchResult]:
        """Generate the dataset of each entry.

        Returns:
            One `BenchResult` for each entry, keyed by its label, in the order of the spec.
        """
        return generate_results(self._requests)

    def __repr__(self) -> str:
        return f"BenchSuite({self.name!r}, labels={list(self._requests)})"
