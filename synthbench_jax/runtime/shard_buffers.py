"""Assemble one device's shard of a batch from chunks, on the host or on the device."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.runtime import buffer_pool


def crop_replicates(array: Any, replicate_shape: Sequence[int]) -> Any:
    """Return `array` with each item of its leading axis cropped to `replicate_shape`."""
    return array[(slice(None), *map(slice, replicate_shape))]


class HostShardBuffer:
    """NumPy arrays for one device's `replicate_count` replicates, from `first_replicate` on."""

    def __init__(
        self, device: jax.Device, first_replicate: int, replicate_count: int, replicate_shapes: Any
    ) -> None:
        self.device = device
        self.first_replicate, self.replicate_count = first_replicate, replicate_count
        self.arrays = jax.tree.map(
            lambda x: buffer_pool.allocate_array((replicate_count, *x.shape), x.dtype),
            replicate_shapes,
        )
        self._leaves = jax.tree.leaves(self.arrays)

    def write_chunk(self, offset: int, count: int, chunk: Any) -> None:
        """Copy the first `count` replicates of `chunk`, without padding, to index `offset`."""
        for output, array in zip(self._leaves, jax.tree.leaves(chunk), strict=True):
            replicates = np.asarray(array)[:count]
            output[offset : offset + count] = crop_replicates(replicates, output.shape[1:])


class DeviceShardBuffer:
    """Arrays on an accelerator for its `replicate_count` replicates, from `first_replicate` on."""

    def __init__(
        self, device: jax.Device, first_replicate: int, replicate_count: int, replicate_shapes: Any
    ) -> None:
        self.device = device
        self.first_replicate, self.replicate_count = first_replicate, replicate_count
        leaves, structure = jax.tree.flatten(replicate_shapes)
        with jax.default_device(device):
            zeros = _allocate_zeros(replicate_count, tuple(leaves))
        self.arrays = jax.tree.unflatten(structure, zeros)

    def write_chunk(self, offset: int, count: int, chunk: Any) -> None:
        """Copy the first `count` replicates of `chunk`, without padding, to index `offset`."""
        jax.block_until_ready(self.arrays)  # At most two chunks then exist at once.
        self.arrays = _write_chunk_in_place(self.arrays, chunk, offset, count)


type ShardBuffer = HostShardBuffer | DeviceShardBuffer


@functools.partial(jax.jit, static_argnums=(0, 1))
def _allocate_zeros(replicate_count: int, shapes: Sequence[Any]) -> list[Array]:
    """Return an array of zeros for each shape, with a new leading axis of `replicate_count`."""
    return [jnp.zeros((replicate_count, *x.shape), x.dtype) for x in shapes]


@functools.partial(jax.jit, donate_argnums=0)
def _write_chunk_in_place(outputs: Any, chunk: Any, offset: Array, count: Array) -> Any:
    """Return `outputs` with the first `count` replicates of `chunk` at index `offset`.

    It updates a window of fixed length under a mask, so one program serves any `count`.
    """

    def write_array(output: Array, array: Array) -> Array:
        length, array = min(len(array), len(output)), crop_replicates(array, output.shape[1:])
        start = jnp.minimum(offset, len(output) - length)
        indices = jnp.arange(length) - (offset - start)
        is_new = ((indices >= 0) & (indices < count)).reshape(-1, *[1] * (output.ndim - 1))
        window = jnp.where(is_new, array[indices], lax.dynamic_slice_in_dim(output, start, length))
        return lax.dynamic_update_slice_in_dim(output, window, start, axis=0)

    return jax.tree.map(write_array, outputs, chunk)
