"""Validate the arguments of one `simulate` call, and list the datasets and methods to run."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from synthbench_jax import validation
from synthbench_jax.components.user_code import list_code_versions
from synthbench_jax.dgps import DGP
from synthbench_jax.generation.padding import BucketSelector
from synthbench_jax.generation.request import DatasetRequest, check_replicate_range
from synthbench_jax.jax_utils import devices
from synthbench_jax.pipeline import BenchPipeline
from synthbench_jax.runtime import compiler
from synthbench_jax.studies.design.grid import (
    SIZE_FACTORS,
    Condition,
    check_cell_count,
    count_levels,
)
from synthbench_jax.studies.design.manifest import Design
from synthbench_jax.studies.methods.base import HostMethod, Method
from synthbench_jax.studies.methods.host_runner import HostMethodRunner
from synthbench_jax.studies.methods.jax_program import MethodProgramSpec
from synthbench_jax.studies.methods.jax_tracing import JaxMethod
from synthbench_jax.studies.methods.lazy_pickle import LazyPickle
from synthbench_jax.studies.results.result_block import SeriesKey

type SingleCondition = Condition | BenchPipeline | DGP
type Conditions = SingleCondition | Mapping[str, SingleCondition]
type Cell = tuple[str, int]
"""A cell of the factorial design: a condition's name and an `n_samples`."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """The validated work of one call: every method on the replicates of every cell.

    Attributes:
        replicate_count: The number of replicates per cell, or its maximum under `target_mcse`.
        requests: The dataset request of each cell.
        condition_requests: For each condition, its request with the smallest `n_samples`. It
            represents the condition wherever the sample size does not matter.
        methods: The methods by name.
        design: The description of the study that is stored with its results.
    """

    replicate_count: int
    requests: dict[Cell, DatasetRequest]
    condition_requests: dict[str, DatasetRequest]
    methods: dict[str, JaxMethod | HostMethodRunner]
    design: Design

    @classmethod
    def from_arguments(
        cls,
        pipeline: Conditions,
        methods: Mapping[str, Method],
        n_replicates: int,
        n_samples: int | Sequence[int] | None,
        n_features: int | None,
        random_state: int,
        n_test: int | None,
        select_bucket: BucketSelector | None = None,
    ) -> Self:
        """Validate the arguments of `simulate`, and trace each JAX method for each shape of data.

        `select_bucket` replaces the default rule that assigns a size bucket to a row count.
        """
        replicate_count, _ = check_replicate_range(n_replicates, 0)
        methods = _validate_named_dict("methods", methods, example="{'ols': ols}")
        wrapped_methods = {name: _wrap_method(name, method) for name, method in methods.items()}
        conditions = _validate_conditions(pipeline)
        check_cell_count({"conditions": len(conditions), "n_samples": count_levels(n_samples)})
        size_arguments = dict(zip(SIZE_FACTORS, (n_samples, n_features, n_test), strict=True))
        _check_size_arguments(size_arguments, conditions)

        requests, condition_requests = {}, {}
        for name, condition in conditions.items():
            sizes = {**size_arguments, **condition.factors}
            requests_by_size = _build_requests(name, condition, sizes, random_state, select_bucket)
            requests.update({(name, n): request for n, request in requests_by_size.items()})
            condition_requests[name] = requests_by_size[min(requests_by_size)]
        _check_shared_variables(conditions, condition_requests)

        for request in requests.values():
            for method in wrapped_methods.values():
                if isinstance(method, JaxMethod):
                    method.trace_for_request(request)
        factors = {name: condition.factors for name, condition in conditions.items()}
        sample_sizes = list(dict.fromkeys(n for _, n in requests))
        design = Design.from_requests(condition_requests, factors, sample_sizes, methods)
        return cls(replicate_count, requests, condition_requests, wrapped_methods, design)

    def start_compilation(self, cell: Cell, method_names: Iterable[str]) -> None:
        """Start compiling, in the background, the programs that these methods need in `cell`."""
        request = self.requests[cell]
        chunk_shapes, data_block_size = request.start_study_compilation()
        for method in map(self.methods.get, method_names):
            if isinstance(method, JaxMethod):
                spec = MethodProgramSpec.from_method(
                    method.trace_for_request(request), chunk_shapes, data_block_size
                )
                compiler.get_program(spec, devices.list_local_devices()[0]).start_compilation()

    def list_keys(self) -> list[SeriesKey]:
        """Return the key of each result series, which is one method in one cell."""
        return [
            SeriesKey(*cell, method_name) for cell in self.requests for method_name in self.methods
        ]


def _validate_named_dict(parameter: str, value: Any, example: str) -> dict[str, Any]:
    """Return `value` as a dict, or raise unless it is a non-empty mapping with string keys."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(
            f"{parameter} must be a dict with string keys, such as {example}, "
            f"got {validation.format_value(value)}."
        )
    if not value:
        raise ValueError(f"{parameter} must not be empty.")
    return dict(value)


def _wrap_method(name: str, method: Method) -> JaxMethod | HostMethodRunner:
    """Return the object that runs a user's method, according to whether `host` has marked it."""
    if not callable(method):
        description = validation.format_value(method)
        hint = " For a scikit-learn model, use wrap_estimator." if hasattr(method, "fit") else ""
        raise TypeError(
            f"Method {name!r} must be a function of (key, data), got {description}.{hint}"
        )
    if isinstance(method, HostMethod):
        return HostMethodRunner(name, LazyPickle(method.function, f"Method {name!r}"))
    return JaxMethod(name, method)


def _validate_conditions(pipeline: Conditions) -> dict[str, Condition]:
    """Return the `pipeline` argument as conditions by name. A single one is named "default"."""
    pipelines = pipeline if isinstance(pipeline, Mapping) else {"default": pipeline}
    pipelines = _validate_named_dict("pipeline", pipelines, example="{'clean': pipeline}")
    return {
        name: Condition.from_value(value, "pipeline, or each value in a dict of them,")
        for name, value in pipelines.items()
    }


def _check_size_arguments(
    size_arguments: Mapping[str, Any], conditions: Mapping[str, Condition]
) -> None:
    """Raise if `n_features` or `n_test` is a list, or if every condition overrides a given size."""
    for name, value in size_arguments.items():
        if name != "n_samples" and np.ndim(value):
            raise TypeError(
                f"{name} must be one int. To use several values, make it a factor of a grid."
            )
        is_factor = all(name in condition.factors for condition in conditions.values())
        if value is not None and is_factor:
            raise ValueError(f"{name} is a factor of the grid, so omit {name}={value}.")


def _build_requests(
    name: str,
    condition: Condition,
    sizes: Mapping[str, Any],
    random_state: int,
    select_bucket: BucketSelector | None,
) -> dict[int, DatasetRequest]:
    """Return the dataset requests of the condition `name`, by `n_samples`.

    `sizes` holds "n_features", "n_test" and "n_samples", which is one int or a list of them.
    """
    n_samples, n_features, n_test = sizes["n_samples"], sizes["n_features"], sizes["n_test"]
    if n_samples is None:
        raise TypeError("simulate needs n_samples, unless that is a factor of the grid.")
    try:
        if np.ndim(n_samples):
            sample_sizes = validation.check_distinct_list("n_samples", n_samples)
        else:
            sample_sizes = [n_samples]
        requests = [
            DatasetRequest(condition.pipeline, n, n_features, random_state, n_test, select_bucket)
            for n in sample_sizes
        ]
    except ValueError as error:
        error.add_note(f"This is in the condition {name!r}.")
        raise
    return {request.n_samples: request for request in requests}


def _check_shared_variables(
    conditions: Mapping[str, Condition], condition_requests: Mapping[str, DatasetRequest]
) -> None:
    """Raise if two conditions' user-defined code differed at construction but is now identical.

    That happens when conditions are built in a loop and their functions share a loop variable.
    """
    # Maps current digests to the first condition that has them, and its digests at construction.
    first_uses: dict[tuple[str, ...], tuple[str, tuple[str, ...]]] = {}
    for name, request in condition_requests.items():
        if not request.has_user_code:
            continue
        original_versions = list_code_versions(conditions[name].pipeline)
        current_versions = list_code_versions(request.chain)
        for original, current in zip(original_versions, current_versions, strict=True):
            other_name, other_digests = first_uses.setdefault(
                current.digests, (name, original.digests)
            )
            if other_name != name and other_digests != original.digests:
                raise ValueError(
                    f"The conditions {other_name!r} and {name!r} share a variable that changed "
                    "between their construction, so both would now run with its last value. Give "
                    "each its own copy, as in `lambda X, beta=beta.copy(): X @ beta`, or build all "
                    "the conditions after the last change."
                )
