"""Workarounds and compiler options that make XLA generate fast and accurate code.

None of them changes a result beyond rounding. `python -m benchmarks baseline` measures them.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synthbench_jax.jax_utils.mesh_control_flow import match_varying_axes
from synthbench_jax.jax_utils.platform_config import PlatformConfig

# With AVX-512 vectors, XLA has computed wrong arctangents, which these operations all use.
_ARCTANGENT_PATTERN = r"hlo\.a(tan|sin|cos)|complex<"


def call_without_fusion[T](compute: Callable[..., T], *args: Any) -> T:
    """Return `compute(*args)`, which XLA cannot fuse with the operations that read it.

    A loop that is fused into a reshape or a transposition is not vectorised. A branch whose
    condition XLA cannot evaluate prevents the fusion. An optimisation barrier by itself does not.
    """
    compute = jax.jit(compute)
    shapes = jax.eval_shape(compute, *args)

    def make_zeros(*_: Any) -> T:
        return jax.tree.map(lambda x: match_varying_axes(jnp.zeros(x.shape, x.dtype), x), shapes)

    return lax.cond(lax.optimization_barrier(True), compute, make_zeros, *args)


def store_in_memory(values: Array) -> Array:
    """Return `values`, which XLA then computes once, and not in each kernel that reads it."""
    return lax.optimization_barrier(values)


def call_as_shared_kernel[T](compute: Callable[..., T], *args: Any) -> T:
    """Return `compute(*args)`, from a kernel that does not depend on the operations around it.

    XLA compiles identical kernels once, so further calls on the same shapes compile nothing.
    """
    return lax.optimization_barrier(compute(*map(lax.optimization_barrier, args)))


def copy_to_row_major(X: Array) -> Array:
    """Copy a transposed array to row-major order, three times as fast as a fused copy."""
    return call_without_fusion(jnp.ravel, lax.optimization_barrier(X)).reshape(X.shape)


def count_true_elements(masks: Sequence[Array]) -> list[Array]:
    """Count the true elements along the last axis of each mask, in one pass.

    XLA vectorises a reduction of two or more operands, and is six times slower on a single one.
    """

    def add_counts(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [a + b for a, b in zip(left, right, strict=True)]

    operands = [mask.astype(jnp.int32) for mask in masks]
    return lax.reduce(operands, [np.int32(0)] * len(masks), add_counts, (masks[0].ndim - 1,))


def use_full_precision() -> contextlib.AbstractContextManager[None]:
    """Return a context in which a GPU does not round matrix products to TF32.

    A precision that the user has set takes priority.
    """
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


@functools.cache
def _is_option_supported(name: str, value: Any) -> bool:
    """Return whether this version of XLA accepts a compiler option. They vary between versions."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def select_compiler_options(
    lowered_text: str, config: PlatformConfig, *, serial: bool
) -> dict[str, Any]:
    """Return the XLA options for a lowered program. With `serial`, they restrict it to one core."""
    options: dict[str, Any] = {}
    if config.wide_vector_options and not re.search(_ARCTANGENT_PATTERN, lowered_text):
        options.update(config.wide_vector_options)
    if serial:
        options.update(config.serial_options)
    return {name: value for name, value in options.items() if _is_option_supported(name, value)}
