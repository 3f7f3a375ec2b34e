"""Assemble a dataset from a DGP's methods, and batch it under a caller's `vmap`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jax import Array

from synthbench_jax.components.jit import component_jit
from synthbench_jax.components.static_function import has_captured_tracers
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.dgps.dataset_size import DatasetSize, PaddedShape, estimate_dataset_elements
from synthbench_jax.dgps.params_checks import check_options
from synthbench_jax.dgps.traced_options import mask_dataset
from synthbench_jax.jax_utils import mesh_control_flow
from synthbench_jax.jax_utils.batching import batch_in_blocks, compute_block_size
from synthbench_jax.jax_utils.platform_config import get_platform_config
from synthbench_jax.sampling.keys import derive_stream_key, get_key_words

if TYPE_CHECKING:
    from synthbench_jax.dgps.base import DGP

type DatasetSampler = Callable[[Any, Array, Params | None, PaddedShape], Dataset]
"""A function `sample(source, key, shared_params, shape)`, where `source` is a DGP or a chain."""


def derive_test_key(key: Array) -> Array:
    """Return the key from which the test rows of a dataset are drawn and corrupted."""
    return get_key_words(derive_stream_key(key, "test"))


def sample_clean_dataset(
    dgp: DGP,
    key: Array,
    shared_params: Params | None,
    shape: PaddedShape,
    test_dgp: DGP | None = None,
) -> Dataset:
    """Draw one uncorrupted dataset. Its test rows come from `test_dgp`, or else from `dgp`."""
    params = dgp.init_dataset_params(key, shared_params, shape.rows, shape.p)
    data = dgp.sample_padded(key, params, shape.rows)
    return data if shape.test_rows is None else (test_dgp or dgp).add_test_rows(key, data, shape)


def draw_dataset(
    sample: DatasetSampler, source: object, dgp: DGP, key: Array, size: DatasetSize
) -> Dataset:
    """Run `sample` for a pure call of `source`, which is `dgp` or a chain that contains it.

    The call is compiled, runs in blocks under a caller's `vmap`, and checks traced options.
    """
    data = _draw_dataset(sample, source, dgp, get_key_words(key), size)
    return mask_dataset(data, check_options(dgp, size.p, source))


@component_jit(0, 4)
def _draw_dataset(
    sample: DatasetSampler, source: object, dgp: Any, key: Array, size: DatasetSize
) -> Dataset:
    """Compute the shared parameters once, and the dataset for each key of a caller's `vmap`."""

    def sample_one(source: object, key: Array, shared_params: Params | None) -> Dataset:
        return sample(source, key, shared_params, PaddedShape.from_size(size))

    sample_blocks = limit_vmap_batch(sample_one, source, estimate_dataset_elements(dgp, size))
    return sample_blocks(source, key, dgp.init_shared_params(size.p))


def can_rebatch(source: object) -> bool:
    """Return whether a caller's `vmap` over a DGP or chain may be split into blocks.

    Splitting would undo the sharding of the caller's keys, and its batching rule cannot receive
    tracers that a user's function has captured.
    """
    return not (mesh_control_flow.is_sharding_possible() or has_captured_tracers(source))


def limit_vmap_batch[T](
    compute: Callable[..., T], source: object, element_count: int
) -> Callable[..., T]:
    """Wrap `compute` so that a caller's `vmap` runs it in blocks that fit the cache.

    Args:
        compute: The function of one replicate.
        source: The DGP or chain among its arguments.
        element_count: About how many array elements one call of `compute` needs.
    """
    if not can_rebatch(source):
        return compute
    budget = get_platform_config().vmap_block_elements
    return batch_in_blocks(compute, compute_block_size(element_count, budget))
