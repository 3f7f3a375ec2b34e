"""Compute long axes block by block, so that work stays in cache and memory stays bounded."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.platform_config import get_platform_config

_MIN_BLOCK_ROWS = 512

type _SelectArgs = Callable[[Callable[[Array], Array]], tuple[Any, Any]]
"""Applies a function to each batched argument. Returns all arguments and their `vmap` axes."""


def round_down_to_power_of_two(number: int) -> int:
    """Return the greatest power of two that is at most `number`, or 1 if there is none."""
    return 1 << max(0, number.bit_length() - 1)


def compute_block_size(item_cost: int, budget: int | None = None) -> int:
    """Return how many items of `item_cost` fit in `budget`, as a power of two of at least 1.

    Both count array elements by default, with the platform's `block_elements` as the budget.
    """
    if budget is None:
        budget = get_platform_config().block_elements
    return round_down_to_power_of_two(budget // item_cost)


def compute_rows_per_block(elements_per_row: int) -> int:
    """Return how many rows of one dataset to compute in one block."""
    budget = get_platform_config().row_block_elements
    return max(_MIN_BLOCK_ROWS, compute_block_size(elements_per_row, budget))


def write_blocks[T](
    compute_block: Callable[[Array], T], output: T, block_length: int, item_count: int | Array
) -> T:
    """Return `output` with its first `item_count` items overwritten, block by block.

    `compute_block(start)` returns the `block_length` items from index `start`. A block that would
    pass the end of `output` starts earlier instead, so one program serves any `item_count`.
    """
    last_start = len(jax.tree.leaves(output)[0]) - block_length

    def write_block(block_index: Array, output: T) -> T:
        start = jnp.minimum(block_index * block_length, last_start)
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, output, compute_block(start))

    block_count = (item_count + block_length - 1) // block_length
    return mesh_control_flow.fori_loop(0, block_count, write_block, output)


def resize_leading_axis(shapes: Any, length: int) -> Any:
    """Return a pytree of shapes in which every leading axis has the given `length`."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape[1:]), x.dtype), shapes)


def concatenate_blocks[T](
    compute_block: Callable[[Array], T],
    length: int,
    block_length: int,
    item_count: Array | None = None,
) -> T:
    """Return `length` items, computed block by block.

    `compute_block(start)` returns the `block_length` items from index `start`. With `item_count`,
    blocks that hold only later items are skipped and stay zero.
    """
    if length == block_length:
        return compute_block(jnp.int32(0))
    compute_block = jax.jit(compute_block)
    shapes = resize_leading_axis(jax.eval_shape(compute_block, jnp.int32(0)), length)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return write_blocks(
        compute_block, zeros, block_length, length if item_count is None else item_count
    )


def map_rows[T](compute: Callable[[Array], T], X: Array, elements_per_row: int) -> T:
    """Return `compute(X)` in blocks of rows. `X` is (n, p), and `compute` must be row-wise."""
    block_length = compute_rows_per_block(elements_per_row)
    if len(X) <= 2 * block_length:
        return compute(X)
    columns = X.T

    def compute_block(start: Array) -> T:
        return compute(lax.dynamic_slice_in_dim(columns, start, block_length, axis=1).T)

    return concatenate_blocks(compute_block, len(X), block_length)


def _attach_vmap_rule[T](
    compute: Callable[..., T], compute_batch: Callable[[int, _SelectArgs], T]
) -> Callable[..., T]:
    """Wrap `compute` so that a caller's `vmap` calls `compute_batch(batch_size, select_args)`."""
    batched = jax.custom_batching.custom_vmap(compute)

    @batched.def_vmap
    def vmap_rule(batch_size: int, batched_flags: Any, *args: Any) -> tuple[T, Any]:
        def select_args(select: Callable[[Array], Array]) -> tuple[Any, Any]:
            selected_args = jax.tree.map(
                lambda x, is_batched: select(x) if is_batched else x, args, tuple(batched_flags)
            )
            axes = [0 if is_batched else None for is_batched in jax.tree.leaves(batched_flags)]
            return selected_args, axes

        result = compute_batch(batch_size, select_args)
        return result, jax.tree.map(lambda _: True, result)

    # A custom batching rule cannot be transposed, so derivatives use the unwrapped function.
    differentiable = jax.custom_jvp(lambda *args: batched(*args))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(compute, primals, tangents))
    return differentiable


def _apply_vmap[T](
    compute: Callable[..., T], batch_size: int, args: Any, axes: list[int | None]
) -> T:
    """Return `compute(*args)` under `vmap`, where `axes` has one entry for each leaf of `args`."""
    leaves, structure = jax.tree.flatten(args)
    vectorized = jax.vmap(
        lambda *leaves: compute(*jax.tree.unflatten(structure, leaves)), axes, axis_size=batch_size
    )
    return vectorized(*leaves)


def batch_in_blocks[T](compute: Callable[..., T], block_length: int) -> Callable[..., T]:
    """Wrap `compute` so that a caller's `vmap` runs it on `block_length` items at a time."""
    if mesh_control_flow.is_in_mesh():  # Blocks would undo the sharding of the caller's batch.
        return compute

    def compute_batch(batch_size: int, select_args: _SelectArgs) -> T:
        def compute_block(start: Array) -> T:
            slice_block = functools.partial(
                lax.dynamic_slice_in_dim, start_index=start, slice_size=block_length
            )
            return _apply_vmap(compute, block_length, *select_args(slice_block))

        if batch_size <= block_length:
            return _apply_vmap(compute, batch_size, *select_args(lambda x: x))
        return concatenate_blocks(compute_block, batch_size, block_length)

    return _attach_vmap_rule(compute, compute_batch)


def batch_by_group[T](compute: Callable[..., T], group_count: int) -> Callable[..., T]:
    """Wrap `compute(group, ...)` so that a caller's `vmap` runs it on one group at a time.

    A `switch` on the group index then runs one branch, where an ordinary `vmap` runs them all.
    """
    if get_platform_config().tiles_by_group:
        compute_batch = functools.partial(_compute_group_tiles, compute, group_count)
    else:
        compute_batch = functools.partial(_compute_sequentially, compute)
    return _attach_vmap_rule(compute, compute_batch)


def _compute_sequentially[T](
    compute: Callable[..., T], batch_size: int, select_args: _SelectArgs
) -> T:
    """Apply `compute` to each item of a batch in a loop, and stack the results."""

    def compute_item(index: Array) -> T:
        args, _ = select_args(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False))
        return jax.tree.map(lambda x: x[None], compute(*args))

    return concatenate_blocks(compute_item, batch_size, 1)


def _compute_group_tiles[T](
    compute: Callable[..., T], group_count: int, batch_size: int, select_args: _SelectArgs
) -> T:
    """Apply `compute(group, ...)` to a batch, vectorised over tiles of items of one group.

    A group's last tile is padded with repeats of its last item. Results are in the batch's order.
    """
    tile_size = -(-batch_size // (2 * group_count))  # Padding then adds at most half the work.
    (groups, *_), _ = select_args(lambda x: x)
    groups = jnp.broadcast_to(groups, (batch_size,))
    sorted_indices = jnp.argsort(groups)
    item_counts = jnp.bincount(groups, length=group_count).astype(jnp.int32)
    tile_counts = (item_counts + tile_size - 1) // tile_size
    tile_ends = jnp.cumsum(tile_counts, dtype=jnp.int32)
    item_ends = jnp.cumsum(item_counts, dtype=jnp.int32)

    @jax.jit
    def compute_tile(tile_index: Array) -> tuple[Array, T]:
        group = (tile_index >= tile_ends).sum(dtype=jnp.int32)
        group_start = (item_ends - item_counts)[group]
        start = group_start + (tile_index - (tile_ends - tile_counts)[group]) * tile_size
        positions = start + jnp.arange(tile_size, dtype=jnp.int32)
        indices = sorted_indices[jnp.minimum(positions, item_ends[group] - 1)]
        (_, *args), (_, *axes) = select_args(lambda x: jnp.asarray(x)[indices])
        return indices, _apply_vmap(functools.partial(compute, group), tile_size, args, axes)

    def write_tile(tile_index: Array, output: T) -> T:
        indices, results = compute_tile(tile_index)
        return jax.tree.map(lambda x, result: x.at[indices].set(result), output, results)

    shapes = resize_leading_axis(compute_tile.eval_shape(jnp.int32(0))[1], batch_size)
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    return mesh_control_flow.fori_loop(0, tile_ends[-1], write_tile, zeros)
