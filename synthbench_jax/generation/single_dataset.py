"""Compile and run the programs that generate one dataset.

One program samples the clean data and another applies the corruptors. So a grid of m DGPs and k
corruptors compiles m + k programs, not m × k.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax

from synthbench_jax.data.dataset import Dataset
from synthbench_jax.data.params import Params
from synthbench_jax.data.reshaping import resize_rows
from synthbench_jax.dgps.dataset_size import DatasetSize
from synthbench_jax.generation.chain import Chain
from synthbench_jax.generation.corruption import CorruptionProgram, remove_dgp
from synthbench_jax.generation.padding import (
    PaddedSampler,
    get_padding_mode,
    remove_padding,
    resize_row_axis,
    select_padded_shape,
)
from synthbench_jax.jax_utils import devices, mesh_control_flow
from synthbench_jax.jax_utils.pytrees import replace_fields
from synthbench_jax.runtime import size_buckets
from synthbench_jax.runtime.programs import ReplicateProgram, Signature, get_signature, poll_result


class PendingDataset(NamedTuple):
    """Padded arrays that may still be computing: the clean data, and what corruptors changed."""

    clean: Dataset
    changed: Dataset | None


@dataclasses.dataclass(frozen=True)
class _ProgramKey:
    """A cache key that is equal for chains that need the same programs, whatever their values."""

    signature: Signature
    size: DatasetSize
    device: jax.Device
    chain: Chain = dataclasses.field(compare=False)
    sampler_args: tuple[Chain, Params | None] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=64)
def _build_programs(
    key: _ProgramKey,
) -> tuple[DatasetSize, ReplicateProgram, CorruptionProgram | None]:
    """Return a dataset's padded size, its sampling program, and its corruption program if any."""
    chain, padding_mode = key.chain, get_padding_mode(key.chain)
    if padding_mode == "skipped":
        select_bucket = size_buckets.select_tiled_bucket
    else:
        select_bucket = size_buckets.select_masked_bucket
    sampler = PaddedSampler(select_padded_shape(select_bucket, key.size, bool(padding_mode)))
    element_count = sampler.estimate_working_elements(chain.dgp)
    sampling = ReplicateProgram(sampler, key.sampler_args, element_count)
    corruption = None
    if chain.corruptors or chain.label_corruptors:
        corruption = CorruptionProgram(chain, sampling.output_shapes, key.size)
    return sampler.padded_shape.capacity, sampling, corruption


class SingleDatasetRunner:
    """Generates single datasets of one size, from a canonical chain and its shared params."""

    def __init__(self, chain: Chain, shared: Params | None, size: DatasetSize) -> None:
        self._size, self._corruptor_chain = size, remove_dgp(chain)
        self._sampler_args = replace_fields(chain, corruptors=(), label_corruptors=()), shared
        key = _ProgramKey(
            get_signature((chain, shared)),
            size,
            devices.list_local_devices()[0],
            chain,
            self._sampler_args,
        )
        self._padded_size, self._sampling, self._corruption = _build_programs(key)

    def trace_stats_program(self) -> None:
        """Trace the program of `compute_corruption_stats` now, before user code can change."""
        if self._corruption:
            self._corruption.get_program(with_stats=True)

    def start_compilation(self) -> Self:
        """Start to load or compile the programs on other threads, and return `self`."""
        self._sampling.start_compilation()
        if self._corruption:
            self._corruption.get_program(with_stats=False).start_compilation()
        return self

    @mesh_control_flow.reset_jax_context()
    def dispatch_dataset(self, seed: int, replicate: int) -> PendingDataset:
        """Start to sample and corrupt one replicate, and return without waiting for it."""
        row_counts = self._size.n, self._size.n_test
        clean = self._sampling(self._sampler_args, seed, replicate, row_counts)
        if self._corruption is None:
            return PendingDataset(clean, None)
        output = self._corruption.dispatch_corruption(
            self._corruptor_chain, clean, seed, replicate, with_stats=False
        )
        return PendingDataset(clean, output.changed)

    def collect_dataset(self, pending: PendingDataset) -> Dataset:
        """Wait for a dispatched dataset, and return it on the host without padding."""
        clean, changed = pending
        poll_result(tuple(changed or clean))
        # The corruptors finish last, so reading their output first means waiting only once.
        changed = changed and remove_padding(changed, self._size)
        clean = remove_padding(clean, self._size)
        return _merge_changes(clean, changed) if changed else clean

    def compute_corruption_stats(self, clean: Dataset, seed: int, replicate: int) -> list[Any]:
        """Corrupt an unpadded clean dataset again, and return the statistic of each corruptor.

        `CorruptionProgram.corrupt_with_stats` describes the statistics.
        """
        assert self._corruption is not None
        padded = resize_rows(clean, resize_row_axis, self._padded_size.n, self._padded_size.n_test)
        _, stats = self._corruption.corrupt_with_stats(
            self._corruptor_chain, padded, seed, replicate
        )
        return stats


def _merge_changes(clean: Dataset, changed: Dataset) -> Dataset:
    """Return `clean` with the `X`, `y` and column names of `changed`, wherever those are set."""
    arrays = {name: x for name, x in (("X", changed.X), ("y", changed.y)) if x is not None}
    test = clean.test and changed.test and _merge_changes(clean.test, changed.test)
    return clean.replace(**arrays, test=test, feature_names=changed.feature_names)
