"""Shard a batch of any number of replicates over devices, slice it, and copy it to the host."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.platform_config import get_platform_config

_MAX_WHOLE_COPY_BYTES = 2**20  # Up to this size, an array is indexed after its copy to the host.


def make_replicate_sharding(devices: list[jax.Device]) -> NamedSharding:
    """Return the sharding that puts an equal number of replicates on each device."""
    return NamedSharding(Mesh(devices, ("replicates",)), PartitionSpec("replicates"))


def _select_sharding(devices: list[jax.Device], shape: tuple[int, ...]) -> NamedSharding:
    """Return a sharding that splits an array of `shape` over as many of the devices as possible.

    JAX splits an axis only into equal shards. If the device count does not divide the leading
    axis, later axes are split too, and any remaining devices hold copies.
    """
    if shape[0] % len(devices) == 0:
        return make_replicate_sharding(devices)
    shard_counts: list[int] = []
    for length in shape:
        shard_counts.append(math.gcd(length, len(devices) // math.prod(shard_counts)))
    axis_names = [f"axis{index}" for index in range(len(shape))]
    mesh = Mesh(np.reshape(np.array(devices), (*shard_counts, -1)), (*axis_names, "copies"))
    return NamedSharding(mesh, PartitionSpec(*axis_names))


@functools.lru_cache(maxsize=64)
def _make_slicer(count: int, shardings: tuple[NamedSharding, ...]) -> Any:
    """Return a jitted `slice_leaves(leaves, start)` that takes `count` items, with `shardings`."""

    def slice_leaves(leaves: tuple[Array, ...], start: Array) -> tuple[Array, ...]:
        return tuple(lax.dynamic_slice_in_dim(leaf, start, count) for leaf in leaves)

    return jax.jit(slice_leaves, out_shardings=shardings)


@mesh_control_flow.reset_jax_context()
def slice_replicates(tree: Any, indices: range) -> Any:
    """Return the `indices` of the leading axis of a pytree of arrays, on the same devices."""
    leaves, structure = jax.tree.flatten(tree)
    sharding = leaves[0].sharding
    start, stop, count = indices.start, indices.stop, len(indices)
    with jax.enable_x64(True):  # Otherwise float64 values would be rounded.
        if len(sharding.device_set) > 1:
            devices = list(sharding.mesh.devices.flat)
            shardings = tuple(_select_sharding(devices, (count, *x.shape[1:])) for x in leaves)
            slice_leaves = _make_slicer(count, shardings)
            return jax.tree.unflatten(structure, slice_leaves(tuple(leaves), np.int32(start)))
        if _is_in_host_memory(leaves[0]):  # Slicing with NumPy needs no compilation.
            return jax.tree.map(
                lambda x: jax.device_put(
                    np.asarray(x)[start:stop].copy(), *x.devices() if x.committed else ()
                ),
                tree,
            )
        return jax.tree.map(lambda x: x[start:stop], tree)


def _is_in_host_memory(array: Array) -> bool:
    """Return whether NumPy can read a JAX array without a copy."""
    devices: Any = array.sharding.device_set
    return len(devices) == 1 and get_platform_config(*devices).shares_host_memory


def to_numpy(array: Array, index: int | slice = slice(None)) -> np.ndarray:
    """Return `array[index]` as a read-only NumPy array.

    If `array` is sharded over several processes, all of them must make this call.
    """
    if _is_in_host_memory(array) or (
        array.is_fully_addressable and array.nbytes <= _MAX_WHOLE_COPY_BYTES
    ):
        return np.asarray(array)[index, ...]
    sharding: Any = array.sharding
    with jax.enable_x64(array.dtype.itemsize == 8), mesh_control_flow.reset_jax_context():
        selection = array if index == slice(None) else array[index]
        if not selection.is_fully_addressable:
            selection = jax.device_put(selection, NamedSharding(sharding.mesh, PartitionSpec()))
        return np.asarray(selection)
