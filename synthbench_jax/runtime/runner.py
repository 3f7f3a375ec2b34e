"""Run a compiled program over many replicates, on every core and device.

On a CPU, several threads each run a single-core program. That is faster than letting XLA split
every small operation among the cores.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from synthbench_jax.jax_utils import devices, mesh_control_flow
from synthbench_jax.jax_utils.batching import round_down_to_power_of_two
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.runtime import compiler, programs, resource_limits, sharding
from synthbench_jax.runtime.chunk_pool import get_chunk_pool
from synthbench_jax.runtime.programs import ChunkSpec
from synthbench_jax.runtime.shard_buffers import (
    DeviceShardBuffer,
    HostShardBuffer,
    ShardBuffer,
    crop_replicates,
)

# Transferring this much to the host and back takes about as long as one compilation.
_MAX_ROUND_TRIP_BYTES = 2**28
# Any smaller round trip takes as long as one of this size.
_MIN_ROUND_TRIP_BYTES = 2**22


class Chunk(NamedTuple):
    """The output of one call of a chunk program. Its memory is reused after it has been read.

    Attributes:
        device: The device that holds it.
        data: A pytree of arrays whose leading axis is the replicate.
        first_replicate: The index of the replicate at position 0.
        replicates: The replicates that were requested. Other positions may hold any values.
    """

    device: jax.Device
    data: Any
    first_replicate: int
    replicates: range

    def select_replicates(self, array: Array) -> np.ndarray:
        """Return a NumPy view of the requested replicates in one of the chunk's arrays."""
        return np.asarray(array)[
            self.replicates.start - self.first_replicate : self.replicates.stop
            - self.first_replicate
        ]


@functools.lru_cache(maxsize=128)
def _get_request_counter(replicate_shapes: tuple[Any, ...], shard_size: int) -> Iterator[int]:
    """Return the counter, from 1, of the requests for a shard of this size and these shapes."""
    return itertools.count(1)


class Runner:
    """Runs a chunk program over ranges of replicates. Construction waits for its compilation.

    Args:
        spec: The program's spec.
        args: The first argument of the spec's `ReplicateFunction`.
        seed: The seed of all replicates.
        dynamic_ints: The last argument of the spec's `ReplicateFunction`.
        replicate_shapes: The shapes of one replicate, without the program's padding.

    Attributes:
        spec: The spec that runs, with a smaller block size if memory requires it.
        chunk_shapes: The shapes of one chunk, with padding.
        block_size: The replicates per block.
        thread_count: The maximum number of threads that run the program.
        local_devices: The devices of this process.
        replicate_bytes: The size of one replicate, without padding.
    """

    @mesh_control_flow.reset_jax_context()
    def __init__(
        self,
        spec: ChunkSpec,
        args: Any,
        seed: int,
        dynamic_ints: Sequence[int],
        replicate_shapes: Any,
    ) -> None:
        self._devices, self.local_devices = devices.list_devices(), devices.list_local_devices()
        # Worker threads do not inherit the caller's JAX context, so it is read here.
        self._x64, self._config = bool(jax.enable_x64.value), get_platform_config()
        self._chunk_pool = get_chunk_pool(self._config)
        self._seed, self._dynamic_ints = seed, dynamic_ints
        self._replicate_shapes = replicate_shapes
        spec, first_program = programs.compile_within_budget(
            spec, self.local_devices[0], "Computing one dataset"
        )
        self._programs = {
            device: compiler.get_program(spec, device).start_compilation()
            for device in self.local_devices
        }
        for device_program in self._programs.values():
            device_program.wait_until_compiled()
        needs_transfer = not self._config.shares_host_memory or len(self._devices) > 1
        self._args = {
            device: jax.device_put(args, device) if needs_transfer else args
            for device in self.local_devices
        }
        self.spec, self.chunk_shapes, self.block_size = (
            spec,
            first_program.output_shapes,
            spec.block_size,
        )
        self._chunk_capacity = spec.block_size * spec.block_count
        self._chunk_bytes = resource_limits.count_bytes(self.chunk_shapes)
        if self._config.runs_program_per_core:
            self.thread_count = programs.select_thread_count(spec)
        else:
            self.thread_count = len(self.local_devices)
        self.replicate_bytes = resource_limits.count_bytes(replicate_shapes)

    def count_replicates_within(self, bytes_per_device: int) -> int:
        """Count the replicates that fit in `bytes_per_device`, at least one block per device."""
        return max(self.block_size, bytes_per_device // self.replicate_bytes) * len(self._devices)

    def map_chunks[T](
        self,
        replicates: range,
        read_chunk: Callable[[Chunk], T],
        block_sizes: Sequence[int],
        max_threads: int,
    ) -> list[T]:
        """Compute `replicates` on this process's devices, and read each chunk while it is cached.

        Args:
            replicates: The indices of the replicates.
            read_chunk: Called once for each chunk. Its result must not be a view of the chunk.
            block_sizes: The block sizes in which `read_chunk` works, each a power of two.
            max_threads: How many cores may run `read_chunk` at the same time.

        Returns:
            The results of `read_chunk`, in replicate order.
        """
        thread_count = self.thread_count
        if self._config.runs_program_per_core:
            thread_count = min(max_threads, thread_count)
        worker_count = max(thread_count, len(self.local_devices))
        replicates_per_worker = round_down_to_power_of_two(len(replicates) // worker_count)
        step = min(self._chunk_capacity, max(replicates_per_worker, min(block_sizes)))
        alignment = max(self.block_size, *block_sizes)

        def process_chunk(start: int) -> T:
            requested = range(max(start, replicates.start), min(start + step, replicates.stop))
            # A replicate has a fixed position in its block, so its bits do not depend on the range.
            first_replicate = requested.start - requested.start % alignment
            count = requested.stop - first_replicate
            device = self.local_devices[start // step % len(self.local_devices)]
            with self._compute_chunk(device, first_replicate, count) as data:
                return read_chunk(Chunk(device, data, first_replicate, requested))

        starts = range(replicates.start - replicates.start % step, replicates.stop, step)
        return self._run_tasks(process_chunk, starts, thread_count)

    def copy_to_host(self, chunk: Chunk) -> Any:
        """Copy a chunk's requested replicates, without padding, to new NumPy arrays."""
        data = chunk.data
        if self._chunk_capacity > self._config.max_whole_copy_replicates:
            stop = chunk.replicates.stop - chunk.first_replicate
            data = jax.tree.map(lambda array: array[:stop], data)
        return jax.tree.map(
            lambda array, unpadded: crop_replicates(
                chunk.select_replicates(array), unpadded.shape
            ).copy(),
            data,
            self._replicate_shapes,
        )

    @mesh_control_flow.reset_jax_context()
    def compute_batch(self, start: int, count: int) -> Any:
        """Return `count` replicates from index `start`, sharded over all processes' devices."""
        shard_size = -(-count // len(self._devices))
        is_on_device = self._config.gathers_on_device and self._record_round_trip(shard_size)
        make_buffer = DeviceShardBuffer if is_on_device else HostShardBuffer
        buffers = [
            make_buffer(
                device,
                start + self._devices.index(device) * shard_size,
                shard_size,
                self._replicate_shapes,
            )
            for device in self.local_devices
        ]
        self._fill_buffers(buffers)
        if len(self._devices) == 1:
            return jax.device_put(buffers[0].arrays, may_alias=True)

        def join_shards(*shards: Array) -> Array:
            shape = (shard_size * len(self._devices), *shards[0].shape[1:])
            return jax.make_array_from_single_device_arrays(
                shape, sharding.make_replicate_sharding(self._devices), list(shards)
            )

        shards = (jax.device_put(x.arrays, x.device, may_alias=True) for x in buffers)
        batch = jax.tree.map(join_shards, *shards)
        if count % len(self._devices):
            return sharding.slice_replicates(batch, range(count))
        return batch

    @contextlib.contextmanager
    def _compute_chunk(self, device: jax.Device, first_replicate: int, count: int) -> Iterator[Any]:
        """Yield a chunk that starts with `count` replicates, then return its memory to the pool."""
        device_program = self._programs[device]
        call_arguments = programs.pack_call_arguments(
            self._seed, first_replicate, count, self._dynamic_ints
        )
        with jax.enable_x64(self._x64):
            donated = self._chunk_pool.acquire_chunk(device_program, device)
            chunk = device_program(self._args[device], call_arguments, donated)
            yield chunk
            self._chunk_pool.release_chunk(device_program, chunk, self._chunk_bytes)

    def _fill_buffers(self, buffers: Sequence[ShardBuffer]) -> None:
        """Compute the replicates of each buffer chunk by chunk, and write them into it."""
        shard_size = buffers[0].replicate_count
        blocks_per_thread = -(-shard_size * len(buffers) // (self.block_size * self.thread_count))
        step = min(self._chunk_capacity, self.block_size * blocks_per_thread)

        def write_chunks(task: tuple[ShardBuffer, Sequence[int]]) -> None:
            buffer, offsets = task
            for offset in offsets:
                first_replicate = buffer.first_replicate + offset
                count = min(step, shard_size - offset)
                with self._compute_chunk(buffer.device, first_replicate, count) as chunk:
                    buffer.write_chunk(offset, count, chunk)

        offsets = range(0, shard_size, step)
        tasks: list[tuple[ShardBuffer, Sequence[int]]]
        if self._config.runs_program_per_core:
            tasks = [(buffer, [offset]) for offset in offsets for buffer in buffers]
        else:  # Dispatch is asynchronous, so one thread keeps a device busy.
            tasks = [(buffer, offsets) for buffer in buffers]
        self._run_tasks(write_chunks, tasks, self.thread_count)

    def _run_tasks[T](
        self, run_task: Callable[[Any], T], tasks: Sequence[Any], thread_count: int
    ) -> list[T]:
        """Return `run_task(task)` for each task in order, computed on `thread_count` threads."""
        try:
            if thread_count == 1 or len(tasks) == 1:
                return list(map(run_task, tasks))
            with ThreadPoolExecutor(thread_count) as executor:
                return list(executor.map(run_task, tasks))
        finally:
            self._chunk_pool.evict_oversized_chunks()

    def _record_round_trip(self, shard_size: int) -> bool:
        """Count one request for `shard_size`, and return whether to assemble it on the device.

        That needs a compilation for each shard size. So shards go through the host until those
        round trips have taken as long as compiling would.
        """
        shapes = tuple(jax.tree.leaves(self._replicate_shapes))
        request_count = next(_get_request_counter(shapes, shard_size))
        trip_bytes = max(shard_size * self.replicate_bytes, _MIN_ROUND_TRIP_BYTES)
        return request_count * trip_bytes > _MAX_ROUND_TRIP_BYTES
