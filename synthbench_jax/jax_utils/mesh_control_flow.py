"""Control flow that also works under `jax.shard_map` and an explicit mesh.

Under `shard_map`, an array's type lists the mesh axes over which it varies. A loop's carry must
have the same type in every iteration, and all branches must return the same type. The functions
here cast their operands accordingly, then call their namesakes in `jax.lax`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import get_abstract_mesh

from synthbench_jax.jax_utils import devices


def is_in_mesh() -> bool:
    """Return whether the caller is inside `shard_map` or `set_mesh`."""
    return not get_abstract_mesh().empty


def is_sharding_possible() -> bool:
    """Return whether the compiler may shard a caller's batch over several devices."""
    mesh = get_abstract_mesh()
    return len(devices.list_devices()) > 1 if mesh.empty else not mesh.are_all_axes_manual


@contextlib.contextmanager
def reset_jax_context() -> Iterator[None]:
    """Suspend the caller's mesh and `disable_jit`, for code that compiles and shards by itself."""
    if not is_in_mesh() and not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        yield
        return
    with jax.set_mesh(None), jax.disable_jit(False):
        yield


def _get_varying_axes(array: Any) -> frozenset[str]:
    """Return the names of the mesh axes over which an array or a `ShapeDtypeStruct` varies."""
    array_type = array if isinstance(array, jax.ShapeDtypeStruct) else jax.typeof(array)
    axis_type = array_type.manual_axis_type
    return frozenset() if axis_type is None else axis_type.varying


def match_varying_axes[T](tree: T, *references: object) -> T:
    """Return `tree`, cast to vary over every mesh axis that any array in `references` does."""
    if not get_abstract_mesh().manual_axes:
        return tree
    required_axes = frozenset().union(*map(_get_varying_axes, jax.tree.leaves(references)))

    def cast_leaf(leaf: Array) -> Array:
        missing_axes = tuple(sorted(required_axes - _get_varying_axes(leaf)))
        return lax.pcast(jnp.asarray(leaf), missing_axes, to="varying") if missing_axes else leaf

    return jax.tree.map(cast_leaf, tree)


def cast_carry[T](carry: T, update: Callable[[T], object]) -> T:
    """Return a loop's initial `carry`, cast to vary over the axes that it or its update does."""
    if not get_abstract_mesh().manual_axes:
        return carry
    return match_varying_axes(carry, carry, jax.eval_shape(update, carry))


def while_loop[T](condition: Callable[[T], Array], update: Callable[[T], T], initial: T) -> T:
    """Run `lax.while_loop`, with the carry cast as `shard_map` requires."""
    initial = cast_carry(initial, lambda carry: (condition(carry), update(carry)))
    return lax.while_loop(condition, update, initial)


def fori_loop[T](lower: int, upper: int | Array, update: Callable[[Array, T], T], initial: T) -> T:
    """Run `lax.fori_loop` with an int32 index, and the carry cast as `shard_map` requires."""

    def update_carry(index: Array, carry: T) -> T:
        return update(jnp.int32(index), carry)

    initial = cast_carry(initial, functools.partial(update_carry, jnp.int32(lower)))
    return lax.fori_loop(lower, upper, update_carry, initial)


def switch[T](index: Array, branches: Sequence[Callable[..., T]], *args: object) -> T:
    """Run `lax.switch`, with operands and results cast as `shard_map` requires."""

    def wrap_branch(branch: Callable[..., T]) -> Callable[..., T]:
        return lambda *args: match_varying_axes(branch(*args), index, args)

    return lax.switch(index, list(map(wrap_branch, branches)), *match_varying_axes(args, index))


def fold_items[T](update: Callable[[T, Array], T], initial: T, items: Array, unroll: int) -> T:
    """Return the carry after `update(carry, item)` for each item, by `lax.scan` with `unroll`."""
    initial = match_varying_axes(cast_carry(initial, lambda carry: update(carry, items[0])), items)
    final, _ = lax.scan(
        lambda carry, item: (update(carry, item), None), initial, items, unroll=unroll
    )
    return final
