"""Run methods on the replicates of one cell, which is one condition at one sample size.

The replicates are processed in segments of about a second, so that their results can be stored
and reported while the cell runs.
"""

import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import jax
import numpy as np

from synthbench_jax.data.dataset import Dataset, OnDemand, attach_dgps
from synthbench_jax.data.reshaping import transpose_features
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.runtime.runner import Chunk, Runner
from synthbench_jax.studies.execution import multiprocess
from synthbench_jax.studies.execution.worker_pool import WorkerPool
from synthbench_jax.studies.methods.base import compute_host_seeds
from synthbench_jax.studies.methods.bayes_prediction import add_bayes_predictions
from synthbench_jax.studies.methods.host_runner import HostMethodRunner
from synthbench_jax.studies.methods.jax_program import CompiledMethod
from synthbench_jax.studies.methods.jax_tracing import JaxMethod
from synthbench_jax.studies.methods.lazy_pickle import LazyPickle
from synthbench_jax.studies.methods.precision import needs_float64
from synthbench_jax.studies.results import result_encoding
from synthbench_jax.studies.results.result_block import ResultBlock, SeriesKey

type Methods = Mapping[str, JaxMethod | HostMethodRunner]
type TimedRecord = tuple[SeriesKey, ResultBlock, float]
"""The key of a result series, a block of its results, and the seconds that they took."""

_TARGET_SEGMENT_SECONDS = 1.0
_MAX_SEGMENT_GROWTH = 32  # The largest ratio of a segment's length to that of the previous one.
_MAX_HOST_BATCH_BYTES = 2**26
_MIN_ELAPSED_SECONDS = 1e-4  # This avoids division by zero.


class CellRunner:
    """Generates one cell's data and runs methods on it. It holds buffers, so it is short-lived.

    Args:
        condition: The condition's name.
        request: The cell's dataset request.
        worker_pool: The workers that run host methods.
        on_host_call: Called with the key and the replicate before each call of a host method that
            runs in this process.
        throughputs: The measured replicates per second, by the programs that ran. Cells share this
            dict, so that one with the same programs can start with a longer segment.
    """

    def __init__(
        self,
        condition: str,
        request: DatasetRequest,
        worker_pool: WorkerPool,
        on_host_call: Callable[[SeriesKey, int], None] | None = None,
        throughputs: dict[object, float] | None = None,
    ) -> None:
        self._condition = condition
        self._request = request
        self._worker_pool = worker_pool
        self._on_host_call = on_host_call
        self._throughputs = {} if throughputs is None else throughputs
        self._compiled_methods: dict[str, CompiledMethod] = {}
        # How long the last segment ran before it could yield a result to store.
        self._seconds_to_first_result = 0.0

    @functools.cached_property
    def _jax_data_runner(self) -> Runner:
        """The runner that generates the data of JAX methods."""
        return self._request.build_runner(None, transpose=True)

    @functools.cached_property
    def _host_data_runner(self) -> Runner:
        """The runner that generates the data of host methods.

        On an accelerator its chunks are small, because each is copied to the host in full.
        """
        return self._request.build_runner(1, transpose=True)

    @functools.cached_property
    def _lazy_dgps(self) -> list[OnDemand]:
        """The training and test DGPs, which a worker unpickles only if a method reads them."""
        return [OnDemand(LazyPickle(jax.device_get(dgp), "data.dgp")) for dgp in self._request.dgps]

    def _compile_method(self, method: JaxMethod) -> CompiledMethod:
        """Return `method` compiled for this cell's data, compiling it on the first call."""
        name, request = method.name, self._request
        if name not in self._compiled_methods:
            traced_method = method.trace_for_request(request, float64=needs_float64(request))
            self._compiled_methods[name] = CompiledMethod(
                name, traced_method, self._jax_data_runner, request
            )
        return self._compiled_methods[name]

    def _build_key(self, method_name: str) -> SeriesKey:
        """Return the key of a method's result series in this cell."""
        return SeriesKey(self._condition, self._request.n_samples, method_name)

    def run_methods(self, methods: Methods, replicates: range) -> Generator[TimedRecord]:
        """Yield each method's results on `replicates`, which all JAX processes compute together."""
        jax_methods = {
            name: method for name, method in methods.items() if isinstance(method, JaxMethod)
        }
        host_methods = {name: method for name, method in methods.items() if name not in jax_methods}
        if jax_methods:
            compiled_methods = [self._compile_method(method) for method in jax_methods.values()]
            min_length = min(method.block * method.thread_count for method in compiled_methods)
            specs = (self._jax_data_runner.spec, *(method.spec for method in compiled_methods))
            start_time = time.monotonic()
            throughput = self._throughputs.get(specs, 0)
            initial_length = int(throughput * _TARGET_SEGMENT_SECONDS / _MAX_SEGMENT_GROWTH)
            yield from self._run_in_segments(
                jax_methods, replicates, min_length, len(replicates), initial_length
            )
            elapsed_seconds = max(time.monotonic() - start_time, _MIN_ELAPSED_SECONDS)
            self._throughputs[specs] = len(replicates) / elapsed_seconds
        if host_methods:
            # One process stores results as they finish, but several must wait for the segment.
            replicates_per_worker = 4 if jax.process_count() == 1 else 1
            min_length = self._worker_pool.worker_count * replicates_per_worker
            max_length = self._host_data_runner.count_replicates_within(_MAX_HOST_BATCH_BYTES)
            yield from self._run_in_segments(host_methods, replicates, min_length, max_length)

    def _run_in_segments(
        self,
        methods: Methods,
        replicates: range,
        min_length: int,
        max_length: int,
        initial_length: int = 0,
    ) -> Iterator[TimedRecord]:
        """Yield results in segments whose length adapts to take `_TARGET_SEGMENT_SECONDS` each.

        `min_length` is the number of replicates that keeps one process busy.
        """
        process_count = jax.process_count()
        min_length = multiprocess.compute_global_min(min_length) * process_count
        length = multiprocess.compute_global_min(max(min_length, initial_length))
        while replicates:
            segment, replicates = replicates[:length], replicates[length:]
            if process_count == 1:
                yield from self.run_locally(methods, segment)
                seconds = self._seconds_to_first_result
            else:
                start_time = time.monotonic()
                yield from self._run_on_all_processes(methods, segment)
                seconds = time.monotonic() - start_time
            ideal_growth = _TARGET_SEGMENT_SECONDS / max(seconds, _MIN_ELAPSED_SECONDS)
            length = int(length * min(_MAX_SEGMENT_GROWTH, ideal_growth))
            length = multiprocess.compute_global_min(min(max(length, min_length), max_length))

    def _run_on_all_processes(self, methods: Methods, replicates: range) -> Iterator[TimedRecord]:
        """Run this process's shard of `replicates`, and yield the results of every process."""
        start_time, rank = time.monotonic(), jax.process_index()
        boundaries = np.linspace(0, len(replicates), jax.process_count() + 1).astype(int)
        local_records = []
        if shard := replicates[boundaries[rank] : boundaries[rank + 1]]:
            local_records = [(key, block) for key, block, _ in self.run_locally(methods, shard)]
        payloads = multiprocess.gather_bytes(result_encoding.encode_records(local_records))
        records = [
            record for payload in payloads for record in result_encoding.decode_records(payload)
        ]
        for position, (key, result_block) in enumerate(records, 1):
            # Only the last record carries the time, so that a checkpoint writes them in one file.
            is_last = position == len(records)
            yield key, result_block, time.monotonic() - start_time if is_last else 0.0

    def run_locally(self, methods: Methods, replicates: range) -> Iterator[TimedRecord]:
        """Yield the results on `replicates`, computed by this process or its workers.

        `methods` must be all JAX methods or all host methods.
        """
        compiled_methods = {
            name: self._compile_method(method)
            for name, method in methods.items()
            if isinstance(method, JaxMethod)
        }
        if compiled_methods:
            yield from self._run_jax_methods(compiled_methods, replicates)
            return
        batch = self._generate_host_batch(replicates)
        get_scoring_batch = functools.cache(lambda: add_bayes_predictions(batch, self._request))
        for name, method in methods.items():
            assert isinstance(method, HostMethodRunner)
            method_batch = get_scoring_batch() if method.needs_bayes_predictions else batch
            key = self._build_key(name)
            seeds = compute_host_seeds(self._request.seed, name, replicates)
            on_replicate_start = self._on_host_call and functools.partial(self._on_host_call, key)
            for result_block, seconds in self._worker_pool.run_method(
                method, replicates, seeds, method_batch, on_replicate_start
            ):
                yield key, result_block, seconds

    def _run_jax_methods(
        self, methods: Mapping[str, CompiledMethod], replicates: range
    ) -> Iterator[TimedRecord]:
        """Generate `replicates` chunk by chunk, and yield one result block for each method."""

        def run_all_methods(chunk: Chunk) -> list[list[ResultBlock]]:
            return [list(method.run_chunk(chunk)) for method in methods.values()]

        block_sizes = [method.block for method in methods.values()]
        thread_count = min(method.thread_count for method in methods.values())
        results_by_chunk = self._map_chunks(
            self._jax_data_runner, run_all_methods, replicates, block_sizes, thread_count
        )
        for name, method_results in zip(methods, zip(*results_by_chunk, strict=True), strict=True):
            result_block = ResultBlock.from_blocks(list(itertools.chain(*method_results)), name)
            yield self._build_key(name), result_block, self._seconds_to_first_result

    def _generate_host_batch(self, replicates: range) -> Dataset:
        """Return the data of `replicates` as NumPy arrays with a leading replicate axis."""
        data_runner = self._host_data_runner
        chunks = self._map_chunks(
            data_runner,
            data_runner.copy_to_host,
            replicates,
            [data_runner.block_size],
            data_runner.thread_count,
        )
        batch = transpose_features(jax.tree.map(lambda *leaves: np.concatenate(leaves), *chunks))
        return attach_dgps(batch, *self._lazy_dgps)

    def _map_chunks[T](
        self,
        data_runner: Runner,
        function: Callable[[Chunk], T],
        replicates: range,
        block_sizes: list[int],
        thread_count: int,
    ) -> Sequence[T]:
        """Generate `replicates`, and return `function(chunk)` for each chunk in order.

        Raises:
            ValueError: If the calibration of any replicate failed.
        """
        start_time = time.monotonic()

        def process_chunk(chunk: Chunk) -> tuple[T, np.ndarray]:
            return function(chunk), chunk.select_replicates(chunk.data.params.met).copy()

        outputs, calibration_flags = zip(
            *data_runner.map_chunks(replicates, process_chunk, block_sizes, thread_count),
            strict=True,
        )
        try:
            self._request.check_calibration(np.concatenate(calibration_flags), replicates.start)
        except ValueError as error:
            raise ValueError(f"Condition {self._condition!r}: {error}") from None
        self._seconds_to_first_result = time.monotonic() - start_time
        return outputs
