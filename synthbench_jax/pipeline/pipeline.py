"""`BenchPipeline` and `replay`, which generate datasets from an integer seed."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax

from synthbench_jax import validation
from synthbench_jax.components import serialization
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.dgps import DGP
from synthbench_jax.generation.chain import Chain
from synthbench_jax.generation.request import DatasetRequest, check_replicate_range
from synthbench_jax.jax_utils import devices
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.metadata import replay_config
from synthbench_jax.metadata.ground_truth import compute_metadata, trace_metadata_programs
from synthbench_jax.pipeline.replicates import Replicates
from synthbench_jax.pipeline.result import BenchResult, make_lazy_result
from synthbench_jax.runtime import resource_limits
from synthbench_jax.runtime.runner import Runner
from synthbench_jax.runtime.sharding import to_numpy
from synthbench_jax.sampling.keys import MAX_REPLICATES, FunctionSeed

_DEFAULT_BATCH_BYTES = 2**26
_MAX_CONCURRENT_REQUESTS = 32


class BenchPipeline(Chain):
    """A DGP, followed by its label corruptors and then its feature corruptors.

    `pipeline(key, n_samples, n_features)` is a pure function of a JAX key. `run`, `replicates` and
    `batches` take an integer seed instead, and cannot be traced. Replicate i depends only on the
    pipeline, the size, the seed and i.

    Args:
        dgp: The data-generating process.
        corruptors: The feature corruptors, by default none. Built-in ones always run in
            `CANONICAL_ORDER`, with a warning if that changes their order. User-defined ones stay
            at their indices.
        label_corruptors: The label corruptors, by default none. They run first, in the given order.
        test_features: The feature distribution of the test rows, which have the same P(y | x) as
            the training rows. By default it is the DGP's. Keyword-only.

    Examples:
        ```python
        pipeline = sb.BenchPipeline(sb.LinearDGP(), [sb.MissingDataCorruptor()])
        X, y = pipeline.run(n_samples=500, n_features=10, random_state=42)
        ```
    """

    def run(
        self,
        n_samples: int,
        n_features: int | None = None,
        random_state: int = 0,
        replicate: int = 0,
        *,
        n_test: int | None = None,
    ) -> BenchResult:
        """Generate one dataset as NumPy arrays.

        Args:
            n_samples: The number of rows, n.
            n_features: The number of features, p. By default the number that the DGP fixes, or 10.
            random_state: The seed, by default 0.
            replicate: The index of the replicate, from 0 (the default) to 2**32 - 1.
            n_test: The number of test rows to sample from the same function, as `result.test`.
                They do not change the training rows. By default none.

        Returns:
            A result with `X` of shape (n, p), plus any columns that a corruptor appends, and `y`
            of shape (n,).

        Raises:
            ValueError: If an argument is out of range, or a calibration target is not met.
            MemoryError: If the dataset cannot fit in memory.
        """
        request = DatasetRequest(self, n_samples, n_features, random_state, n_test)
        replicate = validation.check_integer("replicate", replicate, 0, MAX_REPLICATES - 1)
        return generate_result(request, replicate)

    def replicates(
        self,
        n_replicates: int,
        n_samples: int,
        n_features: int | None = None,
        random_state: int = 0,
        start: int = 0,
        *,
        n_test: int | None = None,
    ) -> Replicates:
        """Generate consecutive replicates at once, as JAX arrays sharded over all devices.

        Args:
            n_replicates: The number of replicates, R.
            n_samples: The number of rows in each, n.
            n_features: The number of features, p. By default the number that the DGP fixes, or 10.
            random_state: The seed, by default 0.
            start: The index of the first replicate, by default 0.
            n_test: The number of test rows for each replicate, as `batch.test`. By default none.

        Returns:
            A batch with `X` of shape (R, n, p), plus any columns that a corruptor appends, and `y`
            of shape (R, n).

        Raises:
            ValueError: If an argument is out of range, or a replicate does not meet a calibration
                target.
            MemoryError: If the batch cannot fit in memory. `batches` uses constant memory.
        """
        request = DatasetRequest(self, n_samples, n_features, random_state, n_test)
        return _generate_replicates(request, n_replicates, start)

    def batches(
        self,
        n_replicates: int,
        n_samples: int,
        n_features: int | None = None,
        random_state: int = 0,
        start: int = 0,
        *,
        batch_size: int | None = None,
        n_test: int | None = None,
    ) -> Iterator[Replicates]:
        """Generate consecutive replicates one batch at a time, in constant memory.

        Args:
            n_replicates: The total number of replicates.
            n_samples: The number of rows in each, n.
            n_features: The number of features, p. By default the number that the DGP fixes, or 10.
            random_state: The seed, by default 0.
            start: The index of the first replicate, by default 0.
            batch_size: The replicates per batch. By default a batch takes about 64 MB per device.
            n_test: The number of test rows for each replicate, as `batch.test`. By default none.

        Returns:
            An iterator over the data that `replicates` would return. Each batch has `X` of shape
            (batch_size, n, p) and `y` of shape (batch_size, n). The last may be shorter.

        Raises:
            ValueError: If an argument is out of range, or, during iteration, if a replicate does
                not meet a calibration target.
            MemoryError: If one batch cannot fit in memory.
        """
        request = DatasetRequest(self, n_samples, n_features, random_state, n_test)
        return generate_batches(request, n_replicates, start, batch_size)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Rebuild the pipeline that generated a dataset. `replay` returns the dataset itself.

        Args:
            metadata: The `metadata` of a `BenchResult` or of `Replicates`.

        Returns:
            A pipeline with the same DGP, corruptors and `test_features`.

        Raises:
            ValueError: If this release, or the current user-defined code, would generate other
                data from it.
        """
        return replay_config.build_chain_from_metadata(cls, metadata)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        """Build a pipeline from a JSON-compatible dict, such as one entry of a `BenchSuite`.

        Args:
            spec: A dict with `dgp_key`, and optionally `dgp_kwargs`, `corruptors`,
                `label_corruptors` and `test_features`. Each corruptor is a dict with `key` and
                optionally `params`. A suite entry's `label`, sizes and seed are ignored.

        Returns:
            The pipeline that `spec` describes.
        """
        return replay_config.build_chain_from_spec(cls, spec, "The spec")


def generate_result(request: DatasetRequest, replicate: int) -> BenchResult:
    """Generate the replicate of `request` that has the given index."""
    return _make_result(request, request.generate_dataset(replicate), replicate)


def generate_results[K](requests: Mapping[K, DatasetRequest]) -> dict[K, BenchResult]:
    """Generate replicate 0 of each request, under the same keys.

    Several programs compile concurrently, and each dataset is dispatched before the previous one
    is collected.
    """
    results = {}
    for keys in itertools.batched(requests, _MAX_CONCURRENT_REQUESTS, strict=False):
        runners = {key: requests[key].get_single_runner().start_compilation() for key in keys}
        dispatched = (runners[key].dispatch_dataset(requests[key].seed, 0) for key in keys)
        upcoming = next(dispatched)
        for key in keys:
            pending, upcoming = upcoming, next(dispatched, upcoming)
            data = requests[key].collect_dataset(runners[key], pending, 0)
            results[key] = _make_result(requests[key], data, 0)
    return results


def _make_result(request: DatasetRequest, data: Dataset, replicate: int) -> BenchResult:
    """Wrap one replicate of `request` in a `BenchResult` that computes its metadata lazily."""
    if request.has_user_code:
        trace_metadata_programs(request, data.params)
    get_metadata = functools.partial(compute_metadata, request, replicate, data)
    return make_lazy_result(request.attach_dgps(data), get_metadata)


def generate_batches(
    request: DatasetRequest, count: int, start: int, batch_size: int | None = None
) -> Iterator[Replicates]:
    """Return an iterator over `count` replicates from index `start`, `batch_size` at a time.

    The arguments are validated and the program is compiled before iteration starts.
    """
    count, start = check_replicate_range(count, start)
    if batch_size is not None:
        batch_size = validation.check_integer("batch_size", batch_size)
    runner = request.build_runner(_count_per_device(min(count, batch_size or count)))
    step, stop = batch_size or runner.count_replicates_within(_DEFAULT_BATCH_BYTES), start + count
    return (
        _generate_batch(request, runner, first, min(step, stop - first))
        for first in range(start, stop, step)
    )


def _generate_replicates(request: DatasetRequest, count: int, start: int) -> Replicates:
    """Validate `count` and `start`, then generate those replicates as one batch."""
    # The float32 size of X and y is a lower bound that needs no compilation.
    min_replicate_bytes = 4 * (request.n_samples + request.size.n_test) * (request.n_features + 1)
    _check_batch_memory(
        request, validation.check_integer("n_replicates", count), min_replicate_bytes
    )
    count, start = check_replicate_range(count, start)
    return _generate_batch(request, request.build_runner(_count_per_device(count)), start, count)


def _count_per_device(replicate_count: int) -> int:
    """Return `replicate_count` divided by the number of devices, rounded up."""
    return -(-replicate_count // len(devices.list_devices()))


def _check_batch_memory(request: DatasetRequest, count: int, replicate_bytes: int) -> None:
    """Raise `MemoryError` unless the devices can hold `count` replicates of `replicate_bytes`."""
    n, p = request.n_samples, request.n_features
    resource_limits.check_memory_available(
        count * replicate_bytes, f"{count:,} replicates of {n:,} × {p:,}", sharded=True
    )


def _generate_batch(request: DatasetRequest, runner: Runner, start: int, count: int) -> Replicates:
    """Run `count` replicates from index `start`, check their calibration, and add metadata."""
    _check_batch_memory(request, count, runner.replicate_bytes)
    data = runner.compute_batch(start, count)
    request.check_calibration(to_numpy(data.params.met), start)
    metadata = replay_config.build_batch_config(request, start, count)
    if request.has_user_code:
        first_dataset = jax.tree.map(lambda leaf: to_numpy(leaf, 0), data)
        trace_metadata_programs(request, first_dataset.params)
        metadata |= replay_config.build_checksum_entry(request, start, first_dataset)
    return Replicates(data, metadata, request)


def generate_from_dgp(dgp: DGP, n_samples: int, n_features: int | None) -> BenchResult:
    """Generate one dataset with the DGP's `random_state`, or 0, as both function seed and seed."""
    function_seed = FunctionSeed.from_value(0) if dgp.random_state is None else dgp.random_state
    pipeline = BenchPipeline(replace_fields(dgp, random_state=function_seed))
    return pipeline.run(n_samples, n_features, int(function_seed))


def replay(metadata: Mapping[str, Any], *, table: Any = None) -> Any:
    """Generate the data that `metadata` describes again, in any process.

    Args:
        metadata: The `metadata` of a `BenchResult` or of `Replicates`.
        table: The table of a `Resampled` feature distribution, which metadata does not store. If
            the test rows had their own table, pass a tuple of both. By default none.

    Returns:
        A `BenchResult`, or `Replicates` if the metadata is that of a batch.

    Raises:
        ValueError: If the data cannot be reproduced: its random streams or its user-defined code
            have changed, `synthbench` generated it, or it was corrupted outside its pipeline.
    """
    tables = table if isinstance(table, tuple) else (table,)
    with serialization.provide_tables(() if table is None else tables):
        request, start = replay_config.restore_request(
            BenchPipeline.from_metadata(metadata), metadata
        )
    if "n_replicates" in metadata:
        return _generate_replicates(request, metadata["n_replicates"], start)
    return generate_result(request, start)
