"""Compile a pure function of a replicate's key, for one replicate or for a chunk of them.

A chunk is computed in cache-sized blocks. The seed and the replicate count are arguments of the
program, so changing them compiles nothing.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from synthbench_jax.jax_utils import devices, mesh_control_flow
from synthbench_jax.jax_utils.batching import (
    compute_block_size,
    resize_leading_axis,
    round_down_to_power_of_two,
    write_blocks,
)
from synthbench_jax.jax_utils.jax_settings import Settings, get_settings
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.runtime import compiler, resource_limits
from synthbench_jax.runtime.compiler import Program
from synthbench_jax.sampling.keys import Seed, replicate_key

type ReplicateFunction = Callable[[Any, Array, Array], Any]
"""`compute(args, key, dynamic_ints)` for one replicate: a function, or a frozen dataclass.

`dynamic_ints` are three int32 values that can change without recompilation, such as a row count.
"""

type Signature = tuple[Any, tuple[tuple[Any, ...], ...], Settings]
"""The pytree structure of a program's inputs, the type of each leaf, and the JAX settings."""

LARGE_ELEMENT_COUNT = 2**21
"""From this many array elements, one replicate is worth splitting among the cores."""

CALL_ARGUMENTS_SHAPE = jax.ShapeDtypeStruct((7,), np.uint32)
"""The shape and dtype of the result of `pack_call_arguments`."""

_MIN_REPLICATE_ELEMENTS = 2**9
_POLL_SECONDS = 2e-4


def get_signature(inputs: object) -> Signature:
    """Return the signature of `inputs`. Inputs with equal signatures can share a program."""
    leaves, structure = jax.tree.flatten(inputs)
    return structure, tuple(map(_get_leaf_type, leaves)), get_settings()


def _get_leaf_type(leaf: Any) -> tuple[Any, ...]:
    """Return a leaf's shape, dtype and weak-type flag, several times faster than `jax.typeof`."""
    if type(leaf) in (float, int):
        return (), type(leaf), True
    array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return array.shape, array.dtype, getattr(array, "weak_type", False)


def make_placeholders(signature: Signature) -> Any:
    """Return a pytree of `ShapeDtypeStruct` that has the given signature, for tracing."""
    structure, leaf_types, _ = signature
    return structure.unflatten(
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype, True), weak_type=is_weak)
        for shape, dtype, is_weak in leaf_types
    )


def pack_call_arguments(
    seed: int, first_replicate: int, replicate_count: int, dynamic_ints: Sequence[int]
) -> np.ndarray:
    """Pack the integers that vary between calls into one array, since each argument costs time.

    Elements 0 and 1 are the seed's high and low words, 2 is `first_replicate`, 3 is
    `replicate_count`, and 4 to 6 are `dynamic_ints`, padded with zeros.
    """
    words = [*divmod(seed, 2**32), first_replicate % 2**32, replicate_count, *dynamic_ints, 0, 0, 0]
    return np.array(words[:7], np.uint32)


def unpack_replicate_key(call_arguments: Array, offset: Array | int) -> Array:
    """Return the key of the replicate that is `offset` after the first in `call_arguments`."""
    seed = Seed.tree_unflatten(None, [call_arguments[:2]])
    return replicate_key(seed, call_arguments[2] + offset)


def _compute_replicate(
    compute: ReplicateFunction, args: Any, call_arguments: Array, offset: Array | int
) -> Any:
    """Call `compute` for the replicate that is `offset` after the first in `call_arguments`."""
    return compute(
        args, unpack_replicate_key(call_arguments, offset), call_arguments[4:].astype(jnp.int32)
    )


@dataclasses.dataclass(frozen=True)
class ReplicateSpec:
    """The spec of `program(args, call_arguments)`, which returns one replicate."""

    compute: ReplicateFunction
    signature: Signature
    serial: bool

    def trace(self) -> jax.stages.Traced:
        """Trace the program on placeholders with the spec's signature."""

        def compute_replicate(args: Any, call_arguments: Array) -> Any:
            return _compute_replicate(self.compute, args, call_arguments, 0)

        jitted = jax.jit(compute_replicate, keep_unused=True)
        return jitted.trace(make_placeholders(self.signature), CALL_ARGUMENTS_SHAPE)


class ReplicateProgram:
    """A `ReplicateFunction`, compiled for one replicate on the first local device.

    Args:
        compute: The function. Construction traces it, unless its program is cached.
        example_args: Arguments with the signature that every call will have.
        element_count: The approximate number of array elements that it works on.
    """

    def __init__(self, compute: ReplicateFunction, example_args: Any, element_count: int) -> None:
        serial = element_count < LARGE_ELEMENT_COUNT // 8
        spec = ReplicateSpec(compute, get_signature(example_args), serial)
        self._program = compiler.get_program(spec, devices.list_local_devices()[0])
        self.output_shapes = self._program.output_shapes

    def start_compilation(self) -> None:
        """Start to load or compile the program on another thread."""
        self._program.start_compilation()

    def __call__(
        self, args: Any, seed: int, replicate: int, dynamic_ints: Sequence[int] = ()
    ) -> Any:
        """Dispatch the computation of one replicate, and return its result without waiting."""
        resource_limits.check_memory_available(
            self._program.wait_until_compiled(), "Computing one dataset"
        )
        return self._program(args, pack_call_arguments(seed, replicate, 1, dynamic_ints))


@mesh_control_flow.reset_jax_context()
def run_once(
    compute: ReplicateFunction, args: Any, element_count: int = LARGE_ELEMENT_COUNT
) -> Any:
    """Compile and run a function that ignores its key, on about `element_count` array elements."""
    return poll_result(ReplicateProgram(compute, args, element_count)(args, 0, 0))


def poll_result[T](result: T) -> T:
    """Busy-wait up to `_POLL_SECONDS` for a pytree of arrays to be ready, and return it.

    A blocking wait puts the thread to sleep, and waking it takes as long as a small program.
    """
    deadline = time.perf_counter() + _POLL_SECONDS
    for array in jax.tree.leaves(result)[:1]:
        while not array.is_ready() and time.perf_counter() < deadline:
            pass
    return result


def compute_replicates_per_block(element_count: int) -> int:
    """Return how many replicates of `element_count` array elements to compute in one block."""
    budget = get_platform_config().replicate_block_elements
    return compute_block_size(max(element_count, _MIN_REPLICATE_ELEMENTS), budget)


@dataclasses.dataclass(frozen=True)
class ChunkSpec:
    """The spec of `program(args, call_arguments, chunk)`, which returns a chunk of replicates.

    The program overwrites the donated `chunk`, which avoids the page faults of new memory.
    """

    compute: ReplicateFunction
    signature: Signature
    serial: bool
    block_size: int
    block_count: int

    @classmethod
    def from_function(
        cls, compute: ReplicateFunction, args: Any, element_count: int, replicate_count: int | None
    ) -> Self:
        """Choose the block and chunk sizes for replicates of `element_count` array elements.

        `replicate_count` is about how many are requested at a time. Pass None where no bit of the
        result may depend on that.
        """
        config = get_platform_config()
        block_length = compute_replicates_per_block(element_count)
        chunk_length = compute_block_size(element_count, config.chunk_elements)
        if replicate_count and config.block_size_buckets:
            buckets = [size for size in config.block_size_buckets if size >= replicate_count]
            block_length = chunk_length = min([block_length, *buckets])
        elif not replicate_count and config.max_study_block_size:
            block_length = min(block_length, config.max_study_block_size)
        block_count = max(1, chunk_length // block_length)
        return cls(
            compute, get_signature(args), is_serial(element_count), block_length, block_count
        )

    def trace(self) -> jax.stages.Traced:
        """Trace the program on placeholders with the spec's signature."""

        @jax.jit
        def compute_block(args: Any, call_arguments: Array, start: Array) -> Any:
            offsets = start + jnp.arange(self.block_size, dtype=jnp.uint32)
            return jax.vmap(
                lambda offset: _compute_replicate(self.compute, args, call_arguments, offset)
            )(offsets)

        def overwrite_chunk(args: Any, call_arguments: Array, chunk: Any) -> Any:
            return write_blocks(
                lambda start: compute_block(args, call_arguments, start.astype(jnp.uint32)),
                chunk,
                self.block_size,
                call_arguments[3].astype(jnp.int32),
            )

        args = make_placeholders(self.signature)
        block_shapes = compute_block.eval_shape(args, CALL_ARGUMENTS_SHAPE, np.uint32(0))
        jitted = jax.jit(overwrite_chunk, donate_argnums=2, keep_unused=True)
        return jitted.trace(
            args,
            CALL_ARGUMENTS_SHAPE,
            resize_leading_axis(block_shapes, self.block_size * self.block_count),
        )


class BlockedSpec(compiler.ProgramSpec, Protocol):
    """The spec of a program that computes replicates in blocks."""

    @property
    def block_size(self) -> int:
        """The number of replicates per block."""


def compile_within_budget[S: BlockedSpec](
    spec: S, device: jax.Device, description: str
) -> tuple[S, Program]:
    """Compile a spec, and reduce its block size until XLA's memory estimate is within budget.

    Returns:
        The final spec and its program.

    Raises:
        MemoryError: If the device cannot run one replicate. `description` starts the message.
    """
    compiled, budget = compiler.get_program(spec, device), resource_limits.compute_block_budget()
    while spec.block_size > 1 and compiled.wait_until_compiled() > budget:
        block_length = round_down_to_power_of_two(
            int(spec.block_size * budget / compiled.wait_until_compiled())
        )
        spec = dataclasses.replace(spec, block_size=block_length)  # type: ignore[type-var]
        compiled = compiler.get_program(spec, device)
    resource_limits.check_memory_available(compiled.wait_until_compiled(), description)
    return spec, compiled


def is_serial(element_count: int) -> bool:
    """Return whether replicates of `element_count` elements run fastest as one program per core."""
    return (
        get_platform_config().runs_program_per_core
        and element_count < LARGE_ELEMENT_COUNT
        and resource_limits.count_visible_cores() > 1
    )


def select_thread_count(spec: compiler.ProgramSpec) -> int:
    """Return how many threads should run copies of a spec's program at the same time."""
    return resource_limits.count_usable_cores() if spec.serial else 1
