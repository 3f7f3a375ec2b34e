"""Compile a traced JAX method, and run it on chunks of replicates.

Each method is a separate program from the one that generates the data. Its results are therefore
bitwise the same whichever other methods run, and conditions with the same shapes share it.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.reshaping import transpose_features
from synthbench_jax.generation.request import DatasetRequest
from synthbench_jax.jax_utils.batching import compute_block_size, resize_leading_axis, write_blocks
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.jax_utils.xla_workarounds import call_without_fusion
from synthbench_jax.runtime import compiler, programs
from synthbench_jax.runtime.runner import Chunk, Runner
from synthbench_jax.studies.methods.base import derive_method_key, hash_method_name
from synthbench_jax.studies.methods.jax_tracing import TracedMethod
from synthbench_jax.studies.results.result_block import ResultBlock


class CompiledMethod:
    """A traced method, compiled for each local device to read the chunks that `runner` generates.

    Attributes:
        spec: The specification of the compiled program.
        block: The number of replicates in one vectorised step. It never depends on timing, so
            results are bitwise reproducible.
        thread_count: The number of threads that should run the program concurrently.
    """

    def __init__(
        self, name: str, method: TracedMethod, runner: Runner, request: DatasetRequest
    ) -> None:
        self._labels = method.labels
        self._seed = request.seed
        self._name_hash = hash_method_name(name)
        self._dgps = request.dgps if method.dgp_shapes else ()
        self._enable_x64 = method.enable_x64
        with jax.enable_x64(method.enable_x64):
            spec = MethodProgramSpec.from_method(method, runner.chunk_shapes, runner.block_size)
            spec, program = programs.compile_within_budget(
                spec, runner.local_devices[0], f"One call of method {name!r}"
            )
            self._programs = {
                device: compiler.get_program(spec, device) for device in runner.local_devices
            }
        for device_program in self._programs.values():
            device_program.wait_until_compiled()
        self.spec = spec
        self.block = spec.block_size
        self.thread_count = programs.select_thread_count(spec)
        self._output_capacity = len(jax.tree.leaves(program.output_shapes)[0])

    def run_chunk(self, chunk: Chunk) -> Iterator[ResultBlock]:
        """Yield the method's results on the replicates of `chunk`, in order."""
        remaining = chunk.replicates
        while remaining:
            # A call starts at a multiple of `block`, so that a replicate always has the same index
            # in its block, and thus the same rounding.
            leading_count = remaining.start % self.block
            replicates = remaining[: self._output_capacity - leading_count]
            first_row = replicates.start - leading_count - chunk.first_replicate
            row_count = leading_count + len(replicates)
            call_arguments = programs.pack_call_arguments(
                self._seed, chunk.first_replicate, row_count, (int(self._name_hash), first_row)
            )
            with jax.enable_x64(self._enable_x64):
                outputs = self._programs[chunk.device](chunk.data, call_arguments, self._dgps)
            rows = slice(leading_count, row_count)
            results = {name: np.asarray(values)[rows].copy() for name, values in outputs.items()}
            yield ResultBlock(replicates, results, self._labels)
            remaining = remaining[len(replicates) :]


@dataclasses.dataclass(frozen=True)
class MethodProgramSpec:
    """The specification of a program that applies a method to consecutive replicates of a chunk.

    The compiled program is called as `program(chunk, call_arguments, dgps)`.

    Attributes:
        method: The traced method.
        signature: The shapes and dtypes of a chunk.
        serial: Whether the program is compiled for a single core.
        block_size: The number of replicates in one vectorised step.
    """

    method: TracedMethod
    signature: programs.Signature
    serial: bool
    block_size: int

    @classmethod
    def from_method(cls, method: TracedMethod, chunk_shapes: Dataset, data_block_size: int) -> Self:
        """Return the specification with the largest block that time and memory allow.

        `data_block_size` is the block size of the program that generates the chunks.
        """
        config = get_platform_config()
        time_limit = compute_block_size(max(1, method.operation_count), config.method_block_work)
        data_limit = data_block_size if config.limits_method_block_size else len(chunk_shapes.X)
        memory_limit = programs.compute_replicates_per_block(method.max_array_size)
        return cls(
            method,
            programs.get_signature(chunk_shapes),
            programs.is_serial(method.max_array_size),
            min(data_limit, time_limit, memory_limit),
        )

    def trace(self) -> jax.stages.Traced:
        """Trace the program for the compiler."""
        block, replicate_shapes = self.block_size, transpose_features(self.method.data_shapes)

        def slice_block(chunk: Dataset, first_row: Array) -> Dataset:
            """Return `block` replicates of `chunk` from `first_row` on, without their padding."""

            def slice_leaf(leaf: Array, unpadded: Any) -> Array:
                rows = lax.dynamic_slice_in_dim(leaf, first_row, block)
                return rows[:, *map(slice, unpadded.shape)]

            return jax.tree.map(slice_leaf, chunk, replicate_shapes)

        def run_method(chunk: Dataset, call_arguments: Array, dgps: tuple[Any, ...]) -> Any:
            """Return the method's results on the rows of `chunk` that `call_arguments` selects."""
            row_count, name_hash, first_row = (call_arguments[index] for index in (3, 4, 5))

            def build_arguments(row: Array, data: Dataset) -> tuple[object, ...]:
                key = derive_method_key(
                    programs.unpack_replicate_key(call_arguments, row), name_hash
                )
                return key, transpose_features(data), dgps

            first_data = jax.tree.map(lambda leaf: leaf[0], slice_block(chunk, first_row))
            invariants = self.method.compute_invariants(*build_arguments(first_row, first_data))

            def run_replicate(row: Array, data: Dataset) -> Any:
                return self.method.compute_results(invariants, *build_arguments(row, data))

            @jax.jit
            def run_block(offset: Array) -> Any:
                row = first_row + offset.astype(jnp.uint32)
                data = call_without_fusion(slice_block, chunk, row)
                if block > 1:
                    return jax.vmap(run_replicate)(row + jnp.arange(block, dtype=jnp.uint32), data)
                results = run_replicate(row, jax.tree.map(lambda leaf: leaf[0], data))
                return jax.tree.map(lambda leaf: leaf[None], results)

            block_shapes = run_block.eval_shape(jnp.int32(0))
            result_size = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(block_shapes))
            max_rows = compute_block_size(result_size, get_platform_config().method_result_elements)
            capacity = min(len(chunk.X), max(block, max_rows))
            zeros = jax.tree.map(jnp.zeros_like, resize_leading_axis(block_shapes, capacity))
            return write_blocks(run_block, zeros, block, row_count.astype(jnp.int32))

        return jax.jit(run_method, keep_unused=True).trace(
            programs.make_placeholders(self.signature),
            programs.CALL_ARGUMENTS_SHAPE,
            self.method.dgp_shapes,
        )
