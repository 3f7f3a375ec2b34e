"""Select the programs for a chain and a size, and cache the work that all seeds share."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from synthbench_jax.components import static_function
from synthbench_jax.components.user_code import has_user_code, is_user_defined
from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.reshaping import resize_rows, transpose_features
from synthbench_jax.dgps.base import DGP
from synthbench_jax.dgps.dataset_size import DatasetSize, estimate_dataset_elements
from synthbench_jax.dist.base import Distribution
from synthbench_jax.generation.chain import Chain, canonicalize_chain
from synthbench_jax.generation.padding import (
    BucketSelector,
    PaddedSampler,
    can_pad_rows,
    describe_size,
    resize_row_axis,
    select_padded_shape,
)
from synthbench_jax.generation.single_dataset import SingleDatasetRunner
from synthbench_jax.jax_utils import devices
from synthbench_jax.jax_utils.jax_settings import Settings
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.outcomes import Outcome
from synthbench_jax.runtime import compiler, resource_limits, size_buckets
from synthbench_jax.runtime.programs import ChunkSpec, run_once

TRACED_CALL_MESSAGE = (
    "run, replicates and batches cannot be traced. "
    "Under jit, vmap or grad, call pipeline(key, n_samples, n_features)."
)


@dataclasses.dataclass(frozen=True)
class _SharedParamsFunction:
    """The `ReplicateFunction` that computes the params that all datasets of a DGP share."""

    n_features: int

    def __call__(self, dgp: DGP, *_: Array) -> Params | None:
        params = dgp.init_shared_params(self.n_features)
        resource_limits.check_memory_available(
            resource_limits.count_bytes(params), f"A function of {self.n_features:,} features"
        )
        return params


@functools.lru_cache(maxsize=16)
def compute_shared_params(dgp: DGP, n_features: int, settings: Settings) -> Params:
    """Return the params that all datasets of `dgp` share. `settings` is only a cache key."""
    return run_once(_SharedParamsFunction(n_features), dgp)


def _needs_table(node: object) -> bool:
    """Return whether a pytree node is a distribution or outcome whose table is not yet computed."""
    return isinstance(node, Distribution | Outcome) and not node.is_precomputed


def _needs_preparation(node: object) -> bool:
    """Return whether a pytree node is user-defined or needs a table. Most chains have neither."""
    return is_user_defined(node) or _needs_table(node)


def _precompute_tables(chain: Chain) -> Chain:
    """Return `chain` with every quantile table computed, so that no block has to compute it."""
    return jax.tree.map(
        lambda node: _precompute_table(node, jax.enable_x64.value) if _needs_table(node) else node,
        chain,
        is_leaf=_needs_table,
    )


@functools.lru_cache(maxsize=64)
def _precompute_table(component: Any, x64: bool) -> Any:
    """Return a distribution or outcome with its table, on the host. `x64` is only a cache key."""
    return jax.device_get(run_once(_compute_table, component, 1))


def _compute_table(component: Any, *_: Array) -> Any:
    """Return `component` with its table. This is a `ReplicateFunction` that ignores its key."""
    return component.precompute_table()


class PreparedChain(NamedTuple):
    """What all requests for one chain and size have in common, whatever their seeds.

    Attributes:
        canonical_chain: The chain in the form that is compiled.
        element_count: The approximate number of array elements in one dataset.
        sharing_dgp: The DGP from which to compute the params that all datasets share, or None if
            they share none.
        has_user_code: Whether the chain holds a user-defined class or function.
    """

    canonical_chain: Chain
    element_count: int
    sharing_dgp: DGP | None
    has_user_code: bool


class _IdentityKey:
    """A cache key that compares its value by identity, which is faster than comparing leaves."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and self.value is other.value


def prepare_chain(chain: Chain, size: DatasetSize) -> PreparedChain:
    """Canonicalise a chain and precompute its tables, without caching the result.

    Raises:
        TypeError: If the chain holds a traced value.
        MemoryError: If one dataset of `size` cannot fit in memory.
    """
    dgp, nodes = chain.dgp, jax.tree.leaves(chain, is_leaf=_needs_preparation)
    needs_preparation = any(map(_needs_preparation, nodes))
    canonical_chain = canonicalize_chain(chain, size.p)
    leaves = static_function.list_leaves_and_functions(chain) if needs_preparation else nodes
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) or (
        needs_preparation and static_function.has_captured_tracers(chain)
    ):
        raise TypeError(TRACED_CALL_MESSAGE)
    min_bytes = 4 * (size.n + size.n_test) * size.p
    resource_limits.check_memory_available(min_bytes, describe_size(size))
    if needs_preparation:
        canonical_chain = _precompute_tables(canonical_chain)
    sharing_dgp = canonical_chain.dgp if dgp.shares_params else None
    if dgp.random_state is not None and dgp.ignores_function_seed:
        sharing_dgp = replace_fields(canonical_chain.dgp, random_state=None)
    contains_user_code = needs_preparation and has_user_code(chain)
    return PreparedChain(
        canonical_chain, estimate_dataset_elements(dgp, size), sharing_dgp, contains_user_code
    )


def get_prepared_chain(chain: Chain, size: DatasetSize) -> PreparedChain:
    """Return `prepare_chain(chain, size)`, cached by the identity of `chain`."""
    return _prepare_chain_cached(_IdentityKey(chain), size)


@functools.lru_cache(maxsize=16)
def _prepare_chain_cached(chain_key: _IdentityKey, size: DatasetSize) -> PreparedChain:
    return prepare_chain(chain_key.value, size)


def get_single_runner(
    canonical_chain: Chain, sharing_dgp: DGP | None, size: DatasetSize, settings: Settings
) -> SingleDatasetRunner:
    """Return the cached runner for single datasets of a prepared chain, on the current device."""
    sharing_key = None if sharing_dgp is None else _IdentityKey(sharing_dgp)
    device = devices.list_devices()[0]
    return _build_single_runner(_IdentityKey(canonical_chain), sharing_key, size, device, settings)


# A request does not hold its runner, since every result would then keep programs in memory.
@functools.lru_cache(maxsize=16)
def _build_single_runner(
    chain_key: _IdentityKey,
    sharing_key: _IdentityKey | None,
    size: DatasetSize,
    device: jax.Device,
    settings: Settings,
) -> SingleDatasetRunner:
    """Build the runner for `get_single_runner`. `device` is only a cache key."""
    shared = compute_shared_params(sharing_key.value, size.p, settings) if sharing_key else None
    return SingleDatasetRunner(chain_key.value, shared, size)


def select_chunk_spec(
    dgp: DGP,
    sampler_args: tuple[Chain, Params | None],
    size: DatasetSize,
    replicate_count: int | None,
    transpose: bool,
    select_bucket: BucketSelector | None,
) -> ChunkSpec:
    """Return the spec of the program that samples chunks of a chain's replicates.

    Args:
        dgp: The chain's DGP, which estimates the elements per dataset.
        sampler_args: The canonical chain and its shared params.
        size: The size of one dataset.
        replicate_count: About how many replicates are requested at a time, or None if no bit of
            the result may depend on that.
        transpose: Whether features stay (p, n), for a study's methods. The size bucket then does
            not depend on `replicate_count`.
        select_bucket: The rule for the size bucket, or None for `select_batch_bucket`.
    """
    if select_bucket is None:
        select_bucket = functools.partial(
            size_buckets.select_batch_bucket, replicate_count=None if transpose else replicate_count
        )
    canonical_chain, _ = sampler_args
    padded_shape = select_padded_shape(select_bucket, size, can_pad_rows(canonical_chain))
    element_count = estimate_dataset_elements(dgp, padded_shape.capacity)
    return ChunkSpec.from_function(
        PaddedSampler(padded_shape, transpose), sampler_args, element_count, replicate_count
    )


def infer_replicate_shapes(spec: ChunkSpec, size: DatasetSize, is_transposed: bool) -> Dataset:
    """Return the shapes of one unpadded replicate, with (n, p) features, without compiling `spec`.

    `is_transposed` is whether the spec's program returns features as (p, n).
    """
    chunk_shapes = compiler.get_program(spec, devices.list_local_devices()[0]).output_shapes
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), chunk_shapes)
    return resize_rows(
        transpose_features(shapes) if is_transposed else shapes,
        resize_row_axis,
        size.n,
        size.n_test,
    )
