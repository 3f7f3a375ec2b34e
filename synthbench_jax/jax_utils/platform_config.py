"""Every setting that differs between a CPU and an accelerator.

Other modules read these fields, and never test a device's platform. Block sizes decide how
arithmetic is vectorised, so changing one can change the last bits of a result.
"""

import dataclasses
import math
from collections.abc import Mapping

import jax

from synthbench_jax.jax_utils import devices


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlatformConfig:
    """How to size, schedule and compile work on one kind of device.

    A block is the replicates or rows of one vectorised step. A chunk is the replicates of one
    call of a compiled program.

    Attributes:
        block_elements: Array elements per block, where no field below applies.
        row_block_elements: Array elements per block of one dataset's rows.
        vmap_block_elements: Array elements per block of datasets under a caller's `vmap`.
        shapley_block_elements: Array elements per block of rows that get Shapley values.
        replicate_block_elements: Array elements per block of replicates.
        chunk_elements: Array elements per chunk.
        block_size_buckets: Increasing block sizes for batches. If there are any, a batch takes
            the smallest that holds all its replicates, and a chunk is one block.
        max_study_block_size: The maximum replicates per block of a study's data, whose block size
            must not depend on the replicate count. None sets no maximum.
        method_block_work: Estimated operations per block of a study's method. A block cannot be
            interrupted or checkpointed, so it must be short.
        method_result_elements: Result elements per call of a study's method.
        limits_method_block_size: Whether a method's block size is at most that of its data.
            Otherwise it is at most the chunk size.
        tiles_by_group: Whether `batch_by_group` vectorises over tiles of one group's items.
            Otherwise it computes one item at a time.
        runs_program_per_core: Whether each core runs a single-core copy of a program. Otherwise
            one thread per device dispatches chunks asynchronously.
        shares_host_memory: Whether device arrays are in host memory, so that NumPy reads them
            without a copy and a process's devices have one memory limit between them.
        gathers_on_device: Whether a batch that is large, or requested often, is assembled on the
            device. Otherwise it is assembled in NumPy arrays.
        max_whole_copy_replicates: The largest chunk that is transferred to the host whole. A
            larger one is first sliced on the device, which compiles once for each length.
        chunk_pool_bytes: The total size of the idle chunks that are retained for reuse.
        max_block_bytes: An upper bound on the working memory of one call of a program.
        wide_vector_options: XLA options that select the widest vector instructions.
        serial_options: XLA options that restrict a program to one core.
    """

    block_elements: int
    row_block_elements: int
    vmap_block_elements: int
    shapley_block_elements: int
    replicate_block_elements: int
    chunk_elements: int
    block_size_buckets: tuple[int, ...]
    max_study_block_size: int | None
    method_block_work: int
    method_result_elements: int
    limits_method_block_size: bool
    tiles_by_group: bool
    runs_program_per_core: bool
    shares_host_memory: bool
    gathers_on_device: bool
    max_whole_copy_replicates: float
    chunk_pool_bytes: int
    max_block_bytes: float
    wide_vector_options: Mapping[str, object]
    serial_options: Mapping[str, object]


CPU_CONFIG = PlatformConfig(
    # Blocks are small enough to stay in the processor's cache.
    block_elements=2**16,
    row_block_elements=2**20,
    vmap_block_elements=2**20,
    shapley_block_elements=2**17,
    replicate_block_elements=2**17,
    chunk_elements=2**21,
    block_size_buckets=(),
    max_study_block_size=None,
    method_block_work=2**26,
    method_result_elements=2**18,
    limits_method_block_size=False,
    tiles_by_group=False,
    runs_program_per_core=True,
    shares_host_memory=True,
    gathers_on_device=False,
    max_whole_copy_replicates=math.inf,
    chunk_pool_bytes=2**27,
    max_block_bytes=2**30,
    wide_vector_options=frozendict(xla_cpu_prefer_vector_width=512),
    serial_options=frozendict(
        xla_disable_hlo_passes="cpu-parallel-task-assigner",
        xla_cpu_multi_thread_eigen=False,
        xla_cpu_scheduler_type="CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    ),
)

ACCELERATOR_CONFIG = PlatformConfig(
    block_elements=2**26,
    row_block_elements=2**26,
    vmap_block_elements=2**26,
    shapley_block_elements=2**26,
    replicate_block_elements=2**26,
    chunk_elements=2**26,
    # A full block is thousands of replicates, which a small request should not compute.
    block_size_buckets=(32, 512),
    max_study_block_size=128,
    method_block_work=2**32,
    method_result_elements=2**26,
    limits_method_block_size=True,
    tiles_by_group=True,
    runs_program_per_core=False,
    shares_host_memory=False,
    gathers_on_device=True,
    max_whole_copy_replicates=32,
    chunk_pool_bytes=2**29,
    max_block_bytes=math.inf,
    wide_vector_options=frozendict(),
    serial_options=frozendict(),
)


def get_platform_config(device: jax.Device | None = None) -> PlatformConfig:
    """Return the config for `device`, or by default for the devices that a call runs on."""
    if device is None:
        device = devices.list_devices()[0]
    return CPU_CONFIG if device.platform == "cpu" else ACCELERATOR_CONFIG
