"""Find the memory and cores that this process may use, and reject work that cannot fit."""

import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
lazy import joblib
lazy import psutil

from synthbench_jax.jax_utils import devices
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.validation import truncate_text

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_MIN_CHECKED_BYTES = 2**20


def count_bytes(tree: object) -> int:
    """Return the total bytes of a pytree of arrays or of `ShapeDtypeStruct`."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def count_visible_cores() -> int:
    """Count the cores in this process's CPU affinity, which are those that XLA uses."""
    return os.process_cpu_count() or 1


@functools.cache
def count_usable_cores() -> int:
    """Count the cores that this process can keep busy, within any container or SLURM quota."""
    return min(joblib.cpu_count(), _count_task_cpus() or count_visible_cores())


def _read_slurm_integer(name: str) -> int:
    """Return the environment variable `SLURM_<name>`, or 0 if it is unset or not an integer."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _count_node_tasks() -> int:
    """Count the tasks of this SLURM step on this node. Outside `srun` there is one."""
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # For example "4(x2),3".
    node_index = _read_slurm_integer("NODEID")
    for task_count, node_count in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        node_index -= int(node_count or 1)
        if node_index < 0:
            return max(1, int(task_count))
    return 1


def _count_task_cpus() -> int:
    """Count the CPUs that SLURM allocates to this task, or return 0 outside SLURM."""
    if cpu_count := _read_slurm_integer("CPUS_PER_TASK"):
        return cpu_count
    return math.ceil(_read_slurm_integer("CPUS_ON_NODE") / _count_node_tasks())


def _get_slurm_node_bytes() -> float:
    """Return the memory that SLURM allocates to the job on this node, or infinity if none."""
    cpu_count = _read_slurm_integer("CPUS_ON_NODE")
    if not cpu_count:
        cpu_count = _count_node_tasks() * (_read_slurm_integer("CPUS_PER_TASK") or 1)
    mebibytes = (
        _read_slurm_integer("MEM_PER_NODE") or _read_slurm_integer("MEM_PER_CPU") * cpu_count
    )
    return 2**20 * mebibytes or math.inf


def _iterate_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's cgroups (v1 or v2) and their parents."""
    for line in _PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            group_path = Path(group.lstrip("/"))
            for directory in (group_path, *group_path.parents):
                with contextlib.suppress(OSError, ValueError):  # The file is absent, or says "max".
                    yield int((_CGROUP_ROOT / controllers / directory / file_name).read_text())


def _get_physical_bytes() -> int:
    """Return the size of the machine's physical memory."""
    if sys.platform == "win32":  # Elsewhere psutil is not worth its import time.
        return psutil.virtual_memory().total
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@functools.cache
def get_host_bytes() -> float:
    """Return this process's host memory limit. SLURM tasks on one node divide it equally."""
    limits = [_get_slurm_node_bytes(), _get_physical_bytes()]
    with contextlib.suppress(OSError, ValueError):  # Only Linux has cgroups.
        limits.extend(_iterate_cgroup_limits())
    return min(limits) / _count_node_tasks()


@functools.cache
def get_device_bytes(device: jax.Device) -> float:
    """Return a device's memory limit, or the host's if the device has no separate one."""
    stats = None if get_platform_config(device).shares_host_memory else device.memory_stats()
    return (stats or {}).get("bytes_limit") or get_host_bytes()


def compute_block_budget() -> float:
    """Return the bytes that one call of a program may use, leaving most of memory for results."""
    config = get_platform_config()
    concurrent_calls = count_usable_cores() if config.runs_program_per_core else 1
    return min(
        config.max_block_bytes,
        get_device_bytes(devices.list_local_devices()[0]) / 4 / concurrent_calls,
    )


def check_memory_available(required_bytes: int, description: str, *, sharded: bool = False) -> None:
    """Raise `MemoryError` if `required_bytes` exceeds 90% of one device's memory.

    With `sharded`, the bytes are a batch of replicates, and all devices' memory counts.
    `description` is the subject of the message.
    """
    if required_bytes < _MIN_CHECKED_BYTES:
        return
    limit = 0.9 * get_device_bytes(devices.list_local_devices()[0])
    if sharded:
        all_devices = devices.list_devices()
        if get_platform_config().shares_host_memory:
            limit *= len({device.process_index for device in all_devices})
        else:
            limit *= len(all_devices)
    if required_bytes <= limit:
        return
    gigabytes = f"{required_bytes / 1e9:,.1f}" if required_bytes < 1e21 else "over a trillion"
    if sharded:
        advice = "Reduce n_replicates, or iterate over them with pipeline.batches(...)."
    else:
        advice = "Reduce n_samples, n_features or the size of the model."
    raise MemoryError(
        f"{truncate_text(description, 80)} would take {gigabytes} GB, but the memory limit is "
        f"{limit / 1e9:,.1f} GB. {advice}"
    )
